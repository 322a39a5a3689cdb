"""Each export, read by its own tool, has the totals of `report`."""

import json
import re
import shutil
from collections import Counter, defaultdict

import duckdb
import jsonschema
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from perfetto.protos.perfetto.trace import perfetto_trace_pb2 as theirs

from cardprof.formats import wire
from cardprof.formats.exports import speedscope
from cardprof.formats.exports.perfetto import _lanes
from cardprof.proto import perfetto_pb2 as ours
from cardprof.symbols.model import CUT_STACK
from support import needs, opencl, results
from support.binaries import tool
from support.product import Cardprof, Recording
from support.results import AWKWARD_CARD, AWKWARD_NAMES, export

FORMATS = ("pprof", "perfetto", "speedscope", "folded", "parquet")


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    return results.awkward(Cardprof(tmp_path_factory.mktemp("export")))


@pytest.fixture(scope="module")
def two_cards(awkward):
    return results.on_two_cards(awkward)


@pytest.fixture(scope="module")
def namesakes(awkward):
    result = results.namesakes(awkward.cardprof)
    assert [row["function"] for row in result.rows()].count("twin") == 4
    return result


@pytest.fixture(scope="module")
def traced(awkward):
    needs.opencl()
    cardprof = awkward.cardprof
    program = cardprof.folder / "opencl_work"
    tool("cc", "-D_GNU_SOURCE", needs.PROGRAMS / "opencl_work.c", "-o", program, "-lOpenCL")
    _, env = opencl.runtime("pocl", cardprof.folder / "pocl")
    return cardprof.record("--count", "page-faults", "--", program, env=env)


@pytest.fixture(params=["all", "filtered", "second event", "two cards", "namesakes"])
def case(request, awkward, two_cards, namesakes):
    """A result, and the arguments that both `report` and `export` get."""
    return {
        "all": (awkward,),
        "filtered": (awkward, "--time", "0.02:", "--module", "awkward", "--inline"),
        "second event": (awkward, "--event", "page-faults"),
        "two cards": (two_cards,),
        "namesakes": (namesakes,),
    }[request.param]


def spelt(function, where):
    return f"{function} [{where}]" if where else function


def reported(case, measure):
    """By module and name, since names recur: a program and its loader each have a `_start`."""
    rows = case[0].rows("report", *case[1:])
    return +Counter({(r["module"], spelt(r["function"], r["where"])): r[measure] for r in rows})


def by_name(amounts):
    sums = Counter()
    for (_, name), amount in amounts.items():
        sums[name] += amount
    return sums


def assert_totals(totals, whole, case):
    shares = {frame: total / whole for frame, total in totals.items() if frame[0] != CUT_STACK}
    assert shares == pytest.approx(dict(reported(case, "total_share")))


def assert_like_report(stacks, case, measure):
    """`stacks` has pairs of frames, outermost first, and an amount."""
    self_sums, totals = Counter(), Counter()
    for frames, amount in stacks:
        self_sums[frames[-1]] += amount
        totals.update(dict.fromkeys(frames, amount))
    assert self_sums and self_sums == reported(case, measure)
    if measure == "period":
        assert_totals(totals, self_sums.total(), case)


def test_folded_stacks(case):
    self_sums = Counter()
    for line in export(case[0], "folded", *case[1:]).read_text().splitlines():
        stack, count = line.rsplit(" ", 1)
        self_sums[stack.split(";")[-1].replace(r"\x3b", ";")] += int(count)
    assert self_sums and self_sums == by_name(reported(case, "samples"))


def test_awkward_names_stay_text(awkward):
    folded = awkward.cardprof.run("export", awkward.path, "--format", "folded", "-o", "-").stdout
    assert re.search(r"main;a\\x3bb;=cmd\(\) \d+\n", folded)
    assert re.search(r"other;<script> \d+\n", folded)
    page = export(awkward, "html").read_text()
    assert "\\u003cscript>" in page and "<script>" not in page
    compared = awkward.invoke("diff", awkward.path, "--format", "csv").stdout
    assert ",'=cmd()," in compared


@pytest.mark.runtimes
def test_pprof(case, namesakes):
    go, profile = needs.fetched("go") / "bin/go", export(case[0], "pprof", *case[1:])

    def top(*flags):
        flags = ("-top", "-nodefraction=0", "-nodecount=0", "-symbolize=none", "-unit=ns", *flags)
        text = tool(str(go), "tool", "pprof", *flags, profile)
        rows = re.findall(r"^ *(\d+)\w* +\S+% +\S+% +(\d+)\w* +\S+% +(.+)$", text, re.M)
        return [Counter({row[2]: int(row[n]) for row in rows if int(row[n])}) for n in (0, 1)]

    assert top("-sample_index=samples")[0] == by_name(reported(case, "samples"))
    self_sums, totals = top()[0], {}
    assert self_sums == by_name(reported(case, "period"))
    for module in {module for module, _ in reported(case, "total_share")}:  # pprof merges names.
        totals |= {(module, n): v for n, v in top(f"-show=^{re.escape(module)}$")[1].items()}
    assert_totals(totals, self_sums.total(), case)
    if len(case) == 1 and case[0] is not namesakes:
        assert "<script>" in (other := top('-tagfocus=thread=a "b"')[0]) and "a;b" not in other
        assert any(re.fullmatch(r"a;b .*awkward\.c:\d+", name) for name in top("-lines")[0])


def speedscope_stacks(path):
    content = json.loads(path.read_text())
    frames = [(frame["file"], frame["name"]) for frame in content["shared"]["frames"]]
    for profile in content["profiles"]:
        assert profile["endValue"] == sum(profile["weights"])
        for stack, weight in zip(profile["samples"], profile["weights"], strict=True):
            yield [frames[number] for number in stack], weight


def test_speedscope(case):
    assert_like_report(speedscope_stacks(export(case[0], "speedscope", *case[1:])), case, "period")


def test_speedscope_keeps_the_order_of_time_until_there_is_too_much(awkward, monkeypatch):
    order = [s[-1][1] for s, _ in speedscope_stacks(export(awkward, "speedscope"))]
    order = [name for name in order if name in ("a;b", "=cmd()")]
    assert order == sorted(order, reverse=True) and len(set(order)) == 2
    monkeypatch.setattr(speedscope, "MAX_ORDERED_SAMPLES", 10)
    merged = list(speedscope_stacks(export(awkward, "speedscope")))
    assert [stack[-1][1] for stack, _ in merged].count("a;b") == 1
    assert_like_report(merged, (awkward,), "period")


@pytest.mark.runtimes
def test_speedscope_follows_its_schema(two_cards):
    (schema,) = needs.fetched("speedscope").glob(
        "**/speedscope/dist/release/file-format-schema.json"
    )
    content = json.loads(export(two_cards, "speedscope").read_text())
    jsonschema.validate(content, json.loads(schema.read_text()))


class PerfettoTrace:
    """Reads a file with Perfetto's own messages, by the rules of its trace processor."""

    def __init__(self, path):
        trace = theirs.Trace.FromString(path.read_bytes())
        size = trace.ByteSize()
        trace.DiscardUnknownFields()
        assert trace.ByteSize() == size
        self.samples, self.slices, self.values, self.tracks, self.threads = [], [], [], {}, {}
        sequences, events = {}, []
        for packet in trace.packet:
            if packet.sequence_flags & packet.SEQ_INCREMENTAL_STATE_CLEARED:
                sequences[packet.trusted_packet_sequence_id] = defaultdict(dict)
            known = sequences[packet.trusted_packet_sequence_id]
            for field, entries in packet.interned_data.ListFields():
                known[field.name] |= {entry.iid: entry for entry in entries}
            if packet.HasField("track_descriptor"):
                track = self.tracks[packet.track_descriptor.uuid] = packet.track_descriptor
                assert not track.parent_uuid or track.parent_uuid in self.tracks
                self.threads[track.thread.pid, track.thread.tid] = track.thread.thread_name
            elif packet.HasField("perf_sample"):
                self._add_sample(packet.perf_sample, known)
            elif packet.HasField("track_event"):
                events.append((packet.timestamp, packet.track_event, known["event_names"]))
        self._replay(sorted(events, key=lambda event: event[0]))

    def _add_sample(self, sample, known):
        frames = [known["frames"][n] for n in known["callstacks"][sample.callstack_iid].frame_ids]
        parts = [known["mappings"][frame.mapping_id].path_string_ids[-1] for frame in frames]
        modules = [known["mapping_paths"][part].str.decode() for part in parts]
        names = [known["function_names"][frame.function_name_id].str.decode() for frame in frames]
        assert (sample.pid, sample.tid) in self.threads
        self.samples.append((list(zip(modules, names, strict=True)), sample))

    def _replay(self, events):
        begun = defaultdict(list)
        for time, event, names in events:
            track, stack = self.tracks[event.track_uuid].name, begun[event.track_uuid]
            if event.type == event.TYPE_COUNTER:
                self.values.append((track, time, event.double_counter_value))
                continue
            if event.type != event.TYPE_SLICE_END:
                arguments = {a.name: a.int_value for a in event.debug_annotations}
                stack.append({"track": track, "name": names[event.name_iid].name} | arguments)
                stack[-1]["start_ns"] = time
            if event.type != event.TYPE_SLICE_BEGIN:
                self.slices.append(stack.pop() | {"end_ns": time})
        assert not any(begun.values())

    def spans(self, track):
        return spans(row for row in self.slices if track in row["track"])


def spans(rows):
    return sorted((row["name"], row["start_ns"], row["end_ns"]) for row in rows)


def test_perfetto_samples(case):
    trace = PerfettoTrace(export(case[0], "perfetto", *case[1:]))
    assert_like_report([(frames, 1) for frames, _ in trace.samples], case, "samples")
    by_cpu = {(s.pid // 10**7, s.cpu): s.timebase_count for _, s in trace.samples}
    assert sum(by_cpu.values()) == reported(case, "period").total()


def test_perfetto_has_launches_calls_and_counters(traced):
    trace = PerfettoTrace(export(traced, "perfetto"))
    launches = [span for span in trace.spans("queue") if span[0] in ("heavy", "light")]
    assert len(launches) == 30 and launches == spans(traced.rows("kernels", "--instances"))
    calls = {row["name"]: row["count"] for row in traced.rows("kernels", "--api")}
    assert Counter(name for name, _, _ in trace.spans("API calls")) == calls
    moved = sum(row["bytes"] for row in traced.rows("kernels", "--transfers"))
    assert sum(row.get("bytes", 0) for row in trace.slices) == moved
    tracks = {name.partition(" on ")[0] for name, _, _ in trace.values}
    assert tracks == {"Busy cores", "page-faults a second", "Bytes in use"}


@pytest.mark.runtimes  # It packs LLVM.
def test_a_kernels_code_and_source_are_in_an_archive(traced):
    rows, sent = traced.rows("annotate", "heavy"), export(traced, "archive")
    assert any("CHURN" in (row["source"] or "") for row in rows)
    for folder in (traced.cardprof.folder / "pocl", traced.cardprof.home / "cache"):
        shutil.rmtree(folder)
    assert Recording(traced.cardprof, sent).rows("annotate", "heavy") == rows


def test_perfetto_has_tasks_and_frames(cardprof, tmp_path):
    stored = shutil.copytree(needs.ROOT / "tests/stored/1/result", tmp_path / "stored")
    result = Recording(cardprof, stored)
    trace = PerfettoTrace(export(result, "perfetto"))
    for track in ("tasks", "frames"):
        rows = result.rows("timeline", "--track", track)
        wanted = [(name, max(start, 0), max(end, 0)) for name, start, end in spans(rows)]
        assert wanted and trace.spans(track.title()) == wanted


@given(st.lists(st.tuples(st.integers(0, 20), st.integers(0, 20)), min_size=1, max_size=12))
def test_the_slices_of_a_lane_nest(drawn):
    ordered = sorted(
        ((start, start + length) for start, length in drawn), key=lambda s: (s[0], -s[1])
    )
    lanes = _lanes(*np.array(ordered).T)
    for n, (_, end) in enumerate(ordered):
        later = [span for m, span in enumerate(ordered) if m > n and lanes[m] == lanes[n]]
        assert all(start >= end or own_end <= end for start, own_end in later)


@given(st.lists(st.tuples(st.integers(0, 2**63 - 1), st.integers(-(2**63), 2**63 - 1)), min_size=1))
def test_columns_are_encoded_as_protobuf_would(drawn):
    times, values = np.array(drawn).T
    name = ours.DebugAnnotation(name="n" * 115)  # So that the length takes one byte, or two.
    annotation = wire.messages(ours.DebugAnnotation, name, int_value=values)
    event = wire.messages(ours.TrackEvent, debug_annotations=[annotation])
    packets = wire.messages(
        ours.TracePacket, timestamp=times, trusted_packet_sequence_id=300, track_event=event
    )
    read = ours.Trace.FromString(wire.messages(ours.Trace, packet=packets).joined()).packet
    annotations = [packet.track_event.debug_annotations[0] for packet in read]
    assert [(p.timestamp, a.int_value) for p, a in zip(read, annotations, strict=True)] == drawn
    assert {packet.trusted_packet_sequence_id for packet in read} == {300}
    assert {annotation.name for annotation in annotations} == {name.name}


def query(folder, sql):
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
        for table in folder.iterdir():
            files = database.read_parquet(f"{table}/*/*/*.parquet", hive_partitioning=True)
            files.create_view(table.name)
        return database.sql(sql).fetchall()


def test_parquet(case):
    event = "page-faults" if "--event" in case else "cpu-clock"
    rows = query(
        export(case[0], "parquet", *case[1:]),
        "SELECT list_zip(modules, functions, function_wheres), (module, function, function_where), "
        "samples, period FROM samples JOIN stacks USING (card, session, stack) "
        f"WHERE event LIKE '{event}%'",
    )
    assert all(row[0][-1] == row[1] for row in rows)
    stacks = [[(module, spelt(*name)) for module, *name in row[0]] for row in rows]
    for column, measure in ((2, "samples"), (3, "period")):
        assert_like_report(zip(stacks, (row[column] for row in rows), strict=True), case, measure)


def test_parquet_gathers_a_fleets_sessions(awkward, two_cards, traced, tmp_path):
    for result in (awkward, two_cards, traced, awkward):  # Again adds nothing.
        export(result, "parquet", to=tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {
        "sessions",
        "samples",
        "stacks",
        "commands",
        "calls",
    }
    sampled = sorted(
        (row["card"], row["event"], row["samples"])
        for result in (awkward, two_cards, traced)
        for row in result.rows("info")
        if row["mode"] == "sampled"
    )
    assert AWKWARD_CARD in {row[0] for row in sampled}
    by_session = "SELECT card, event, sum(samples) FROM {} GROUP BY card, session, event"
    for table in ("samples", "sessions"):
        assert sorted(query(tmp_path, by_session.format(table))) == sampled
    times = "SELECT name, sum(end_ns - start_ns) FROM commands WHERE purpose = 'kernel' GROUP BY 1"
    assert dict(query(tmp_path, times)) == pytest.approx(
        {row["name"]: row["total_ns"] for row in traced.rows("kernels")}, rel=1e-5
    )
    in_kernels = "SELECT kernel, sum(samples) FROM samples WHERE kernel NOTNULL GROUP BY 1"
    by_kernel = traced.by("kernel", measure="samples")
    assert dict(query(tmp_path, in_kernels)) == {k: n for k, n in by_kernel.items() if k}
    functions = {name for (name,) in query(tmp_path, "SELECT DISTINCT function FROM samples")}
    assert functions >= set(AWKWARD_NAMES.values())


def test_a_gpus_rows_stand_for_many_samples_and_have_no_cpu(cardprof, tmp_path):
    stored = shutil.copytree(needs.ROOT / "tests/data/gpu/known-hotspots", tmp_path / "gpu")
    result, event = Recording(cardprof, stored), ("--event", "gpu-cycles")
    test_folded_stacks((result, *event))
    test_speedscope((result, *event))
    test_perfetto_samples(
        (result, *event, "--function", result.rows("report", *event)[2]["function"])
    )
    stalls = "SELECT stall, sum(samples) FROM samples WHERE cpu ISNULL GROUP BY 1"
    by_stall = result.by("stall", *event, measure="samples")
    assert dict(query(export(result, "parquet"), stalls)) == +by_stall


def test_the_documented_parquet_schema_is_the_written_one(awkward):
    folder, page = export(awkward, "parquet"), (needs.ROOT / "docs/guide/export.md").read_text()
    for table in folder.iterdir():
        rows = re.findall(rf"^\| [^|]*\b{table.name}\b[^|]* \| (`[^|]+) \|", page, re.M)
        columns = {row[0] for row in query(folder, f"DESCRIBE {table.name}")} - {"card", "session"}
        assert set(re.findall(r"`(\w+)`", " ".join(rows))) == columns


@pytest.mark.parametrize("form", FORMATS)
def test_no_samples_make_an_empty_file_and_a_sentence(awkward, form, tmp_path):
    arguments = ("--format", form, "-o", tmp_path / "out", "--function", "absent\udcff")
    said = awkward.invoke("export", *arguments).stderr
    assert "No function matches absent" in said and "Exported 0 samples" in said
    assert (tmp_path / "out").exists()


def test_a_wrong_output_is_refused(awkward):
    def refusal(form, target, *more, status=1):
        words = ("export", awkward.path, "--format", form, "-o", target, *more)
        return awkward.cardprof.fails(*words, status=status)

    assert "is a folder" in refusal("folded", "home")
    assert "into a folder" in refusal("parquet", "awkward")
    assert "part of the result" in refusal("folded", awkward.path / "result.json", status=2)
    assert "takes no filters" in refusal("archive", "a.zip", "--time", "1:2", status=2)

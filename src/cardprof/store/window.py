"""Makes a window's tables from an index of its data."""

import json
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from cardprof.analysis.profile.frames import path_batches
from cardprof.analysis.select.thread_keys import label_of
from cardprof.common.labels import LABEL_KEYS
from cardprof.proto.daemon_pb2 import Window
from cardprof.proto.raw_pb2 import Header
from cardprof.results.index.derived import DerivedIndex
from cardprof.results.index.index import Index
from cardprof.results.index.summary import UNSAMPLED, EventSummary, Thread
from cardprof.results.names import Lines, Names
from cardprof.results.trace import device_time
from cardprof.results.trace.arrays import Array, within
from cardprof.store import frames, schema
from cardprof.store.parts import FRAMES, SAMPLES, SESSIONS, STACKS, Part
from cardprof.symbols.model import Explanation, Function, Kind, Module


class Unsampled(NamedTuple):
    """One period of time that a thread ran without a sample."""

    event: EventSummary
    thread: Thread
    period: int


@dataclass
class Facts:
    """What a window has that its index does not know."""

    part: Part
    created_ms: int  # When its session began.
    labels: Mapping[str, str]
    header: Header
    lost: Sequence[int | None]  # For each event, like the next.
    counted: Sequence[int | None]
    notes: list[str]
    is_last: bool = False
    cut_short: str = ""
    failure: str = ""  # How the launched program failed.
    lost_commands: int | None = 0
    unsampled: Sequence[Unsampled] = ()


def window_of(index: Index, names: Names, lines: Lines, facts: Facts) -> Window:
    events = _with_device_time(index)  # The last one's tree has the stacks of both.
    samples = pa.concat_tables([_summed(each) for each in events])
    nodes, places = np.unique(samples["node"].to_numpy(), return_inverse=True)
    hashes, stacks, frame_rows = _stacks(events[-1], names, lines, nodes)
    samples = samples.drop_columns("node").append_column("stack_hash", pa.array(hashes[places]))
    if facts.unsampled:
        frame_rows.append(mark := _unsampled_frame(facts.unsampled[0].event))
        path = np.array([mark["frame_hash"]], np.int64)
        stacks[stack_hash := frames.hash_of(path.tobytes())] = path
        added = _unsampled_rows(facts.unsampled, stack_hash).cast(samples.schema)
        samples = pa.concat_tables([samples, added])
    sessions, frame_table = (
        _sessions(index, samples, facts),
        schema.table_of_rows(FRAMES, frame_rows),
    )
    return assembled(frames.columns_of(samples), stacks, frame_table, sessions, facts)


def assembled(
    samples: dict[str, Any],
    stacks: Mapping[int, Array],
    frame_table: Any,
    sessions: list[dict[str, Any]],
    facts: Facts,
) -> Window:
    """Returns a window. `stacks` has the frames' hashes, by the hash of their stack."""
    part, size = facts.part, len(samples["stack_hash"])
    when = {"window_number": part.first, "window_start_ms": part.start_ms}
    when["window_end_ms"] = part.end_ms
    same = when | {"time_ns": (part.start_ms - facts.created_ms) * 10**6}
    samples = samples | {name: np.full(size, value, np.int64) for name, value in same.items()}
    known = np.array(sorted(stacks), np.int64)
    samples["stack"] = (part.first << 32) + np.searchsorted(known, samples["stack_hash"])
    paths = [stacks[each] for each in known.tolist()]
    listed = pa.ListArray.from_arrays(
        np.cumsum([0, *map(len, paths)]), np.concatenate([np.empty(0, np.int64), *paths])
    )
    numbers = (part.first << 32) + np.arange(len(known))
    tables = frames.with_names(
        schema.table_of(SAMPLES, samples),
        schema.table_of(STACKS, {"stack": numbers, "stack_hash": known, "frames": listed}),
        frame_table,
    )
    shared = when | {
        "created": facts.created_ms * 1000,
        "duration_ns": (part.end_ms - part.start_ms) * 10**6,
        "labels": sorted(facts.labels.items()),
        "is_last": facts.is_last,
        "cut_short": facts.cut_short or None,
        "failure": facts.failure or None,
        "notes": json.dumps(facts.notes),
        "header": _without_secrets(facts.header),
    }
    tables[FRAMES] = frame_table
    tables[SESSIONS] = schema.table_of_rows(SESSIONS, [shared | row for row in sessions])
    return Window(
        card=part.card,
        session=part.session,
        number=part.first,
        start_ms=part.start_ms,
        end_ms=part.end_ms,
        tables={name: schema.as_file(table) for name, table in tables.items()},
        samples=sum(row["samples"] for row in sessions if row["event"] != device_time.EVENT),
    )


def _with_device_time(index: Index) -> list[Index]:
    if any(event.name == device_time.EVENT for event in index.summary.derived):
        return [index, DerivedIndex.of(index, device_time.EVENT)]
    return [index]


def _summed(index: Index) -> Any:
    """Returns a row for each event, thread and node."""
    columns, summary = index.columns, index.summary
    is_measured = isinstance(index, DerivedIndex)
    times = np.minimum(columns["time"], summary.duration_ns - 1)
    is_kept = ~within([] if is_measured else summary.paused, times)
    is_kept &= ~np.array([event.is_gpu for event in summary.events], bool)[columns["event"]]
    kept = {n: columns[n][is_kept].astype(np.int64) for n in ("event", "thread", "node")}
    kept |= {n: columns[n][is_kept].astype(np.int64) for n in ("count", "period")}
    squares = {"squares": kept["period"].astype(np.float64) ** 2 * is_measured}
    amounts = [(name, "sum") for name in ("count", "period", "squares")]
    sums = pa.table(kept | squares).group_by(["event", "thread", "node"], False).aggregate(amounts)
    events = pa.array([event.name for event in summary.events], pa.string())
    return pa.table(
        {"event": events.take(sums["event"]), "node": sums["node"], "samples": sums["count_sum"]}
        | {"period": sums["period_sum"], "period_squares": sums["squares_sum"]}
        | {
            name: values.take(sums["thread"])
            for name, values in _described(summary.threads).items()
        }
    )


def _described(threads: Sequence[Thread]) -> dict[str, Any]:
    """Returns the columns that say which thread a row is of."""
    of_thread = {
        "process": pa.array([each.process for each in threads], pa.string()),
        "thread": pa.array([each.name for each in threads], pa.string()),
        "pid": pa.array([each.pid for each in threads], pa.int64()),
        "tid": pa.array([each.tid for each in threads], pa.int64()),
    }
    for key, label in LABEL_KEYS.items():
        kind = pa.int64() if label.is_integer else pa.string()
        of_thread[key] = pa.array([label_of(key, each) for each in threads], kind)
    return of_thread


def _unsampled_frame(event: EventSummary) -> frames.Row:
    reason = "not sampled: threads or processes ended before their next sample was due"
    if event.counts_more:
        reason += ". This includes their time in Linux"
    why = Explanation(UNSAMPLED, reason, "Sample more often, or record every process of the card.")
    mark = Module(Kind.MARK, UNSAMPLED.encode(), why=why)
    return frames.row_of(mark, 0, Function(UNSAMPLED, UNSAMPLED), why, ())


def _unsampled_rows(listed: Sequence[Unsampled], stack_hash: int) -> Any:
    size = len(listed)
    return pa.table(
        {"event": [each.event.name for each in listed], "samples": np.ones(size, np.int64)}
        | {"period": [each.period for each in listed], "period_squares": np.zeros(size)}
        | _described([each.thread for each in listed])
        | {"stack_hash": np.full(size, stack_hash)}
    )


def _stacks(
    index: Index, names: Names, lines: Lines, nodes: Array
) -> tuple[Array, dict[int, Array], list[frames.Row]]:
    """Returns each node's hash, the stacks by their hashes, and the rows of their frames."""
    batches = list(path_batches(index.nodes, nodes.astype(np.uint32)))
    used = np.unique(np.concatenate([np.empty(0, np.uint32), *(each for each, _ in batches)]))
    rows, hash_of_location = {}, np.zeros(len(index.locations), np.int64)
    for location in used.tolist():
        module, offset = (int(index.locations[name][location]) for name in ("module", "offset"))
        function = names.functions[names.function_of_location[location]]
        why = names.explanations[function.explanation] if function.explanation >= 0 else None
        chain = lines.chains[lines.chain_of_location[location]]
        row = frames.row_of(index.modules[module], offset, function, why, chain)
        rows[row["frame_hash"]], hash_of_location[location] = row, row["frame_hash"]
    paths = [
        path
        for locations, bounds in batches
        for path in np.split(hash_of_location[locations], bounds[1:-1])
    ]
    hashes = [frames.hash_of(path.tobytes()) for path in paths]
    return np.array(hashes, np.int64), dict(zip(hashes, paths, strict=True)), [*rows.values()]


def _sessions(index: Index, samples: Any, facts: Facts) -> list[dict[str, Any]]:
    summary = index.summary
    sums = samples.group_by("event", False).aggregate([("samples", "sum"), ([], "count_all")])
    amounts = {row["event"]: row for row in sums.to_pylist()}
    rows: list[dict[str, Any]] = [
        {"event": event.name, "unit": "ns" if event.is_time else None, "counted": counted}
        | {"lost": lost, "lost_at_least": event.lost_at_least if lost is None else lost}
        for event, lost, counted in zip(summary.events, facts.lost, facts.counted, strict=False)
    ]
    if device_time.EVENT in amounts or facts.lost_commands != 0:
        losses = {"lost": facts.lost_commands, "lost_at_least": facts.lost_commands or 0}
        rows.append({"event": device_time.EVENT, "unit": "ns"} | losses)
    shared = {key: getattr(summary, key) for key in ("hostname", "architecture", "linux_release")}
    shared["command"] = shlex.join(summary.command) or None
    return [
        shared
        | row
        | {"samples": amounts.get(row["event"], {}).get("samples_sum", 0)}
        | {"sample_rows": amounts.get(row["event"], {}).get("count_all", 0)}
        for row in rows or [{"event": None}]
    ]


def _without_secrets(header: Header) -> bytes:
    """Returns the little of a header that a query's result needs."""
    fields = "recorder architecture linux_release hostname cpus target command has_sparse_stacks"
    kept = Header(events=header.events, **{name: getattr(header, name) for name in fields.split()})
    for event in kept.events:
        event.ClearField("ids")
    return kept.SerializeToString()

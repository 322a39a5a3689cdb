"""Sums and trees, against a plain walk of each sample's stack."""

import random
import shutil
import sys
from collections import Counter

import pytest

from cardprof.analysis.profile import trees
from cardprof.analysis.profile.categories import category_of
from cardprof.analysis.profile.hotspots import hotspots
from cardprof.analysis.select import thread_rows
from cardprof.analysis.select.selection import Selection
from cardprof.analysis.sums import derived, rollup
from cardprof.results.result import Result
from cardprof.symbols.model import CUT_STACK
from support.product import Cardprof

BUSY = """
import json, re, threading, zlib
def work(n):
    for _ in range(12 * n):
        re.findall(rb"\\d+", zlib.decompress(zlib.compress(json.dumps([*range(9000)]).encode())))
threads = [threading.Thread(target=work, args=(n,)) for n in range(1, 5)]
[t.start() for t in threads], [t.join() for t in threads]
"""


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sums")
    events = "-e", "cpu-clock", "-e", "page-faults/period=20/", "--call-graph", "dwarf"
    recorded = Cardprof(folder).record(*events, "-F", 2000, "--", sys.executable, "-c", BUSY)
    return Result(recorded.path, folder / "cache")


def plain_samples(result):
    """Each one's time, period, values of the sample keys, and functions from the outermost."""
    card = result.cards[0]
    index, nodes = card.index, card.index.nodes.tolist()
    functions = [card.names.functions[n] for n in card.names.function_of_location]
    names = "time", "period", "node", "thread", "cpu", "event"
    for time, period, node, thread, cpu, event in zip(
        *(index.columns[name].tolist() for name in names), strict=True
    ):
        stack = []
        while node:
            node, location = nodes[node]
            stack.insert(0, functions[location])
        facts = {"tid": index.summary.threads[thread].tid, "cpu": cpu}
        yield time, period, facts | {"event": index.summary.events[event].name}, stack


def values(function):
    named = {"function": function.name, "module": function.module, "where": function.where}
    return named | {"category": category_of(function)}


KEYS = {"thread": ["tid"], "function": ["module", "function", "where"]}


@pytest.mark.parametrize("in_background", [False, True])
def test_every_question_gets_the_plain_answer(result, monkeypatch, in_background):
    if in_background:  # No build ends, unless a question has to wait for it.
        result.cards[0].forget()
        shutil.rmtree(result.cards[0].index.derived, ignore_errors=True)
        monkeypatch.setattr(rollup, "_in_background", {result})
        monkeypatch.setattr(rollup.Future, "done", lambda _: False)
        monkeypatch.setattr(rollup, "_MOST_NODES_A_ROW", 1000)  # However varied these stacks are.
    monkeypatch.setattr(rollup, "BLOCK_ROWS", 64)
    monkeypatch.setattr(rollup, "_BINS", 3)  # So that some threads and modules must share one.
    monkeypatch.setattr(rollup, "_CELLS", 27)
    monkeypatch.setattr(thread_rows, "_ROWS_AT_ONCE", 100)
    monkeypatch.setattr(derived, "_MOST_BYTES_IN_MEMORY", 0)
    samples, choose = list(plain_samples(result)), random.Random(1)
    assert len(samples) > 500
    for _ in range(60):
        _, _, facts, stack = choose.choice(samples)
        offered = {"thread": facts["tid"], "cpu": facts["cpu"]} | {
            key: values(stack[-1])[key] for key in ("module", "function", "category")
        }
        wanted = dict(choose.sample(sorted(offered.items()), choose.choice([0, 0, 1, 1, 2])))
        first, last = sorted(choose.choice(samples)[0] for _ in range(2))
        span = choose.choice([None, (first, last)])
        group_by = choose.sample(sorted(offered), choose.choice([1, 1, 2]))
        columns = [name for key in group_by for name in KEYS.get(key, [key])]

        counts, weights, totals = Counter(), Counter(), Counter()
        for time, period, its, frames in samples:
            leaf = its | values(frames[-1])
            if its["event"] != facts["event"] or (span and not span[0] <= time < span[1]):
                continue
            if all(leaf["tid" if key == "thread" else key] == v for key, v in wanted.items()):
                counts[row := tuple(leaf[name] for name in columns)] += 1
                weights[row] += period
                seen = [its | values(f) for f in frames if f.module != CUT_STACK]
                totals.update({tuple(frame[name] for name in columns): period for frame in seen})

        selection = Selection({k: [str(v)] for k, v in wanted.items()}, span, facts["event"])
        for with_totals in (False, True):
            rows = hotspots(result, selection, group_by, totals=with_totals).rows
            got = {tuple(row[name] for name in columns): row for row in rows}
            assert {key: r["samples"] for key, r in got.items() if r["samples"]} == counts
            assert {key: r["period"] for key, r in got.items() if r["period"]} == weights
        shares = {
            key: row["total_share"] * weights.total() for key, row in got.items() if key in totals
        }
        assert shares == pytest.approx(dict(totals))
    if in_background:
        return

    tids = {facts["tid"] for _, _, facts, _ in samples}
    selections = [Selection(), Selection({"cpu": [str(samples[0][2]["cpu"])]})]
    selections += [Selection({"thread": [str(tid)]}) for tid in tids]
    before = [hotspots(result, selection).rows for selection in selections]
    kept = list(result.cards[0].index.derived.iterdir())
    kinds = {tuple(path.name.split("-")[:2]) for path in kept}
    assert kinds == {("sums", "thread"), ("sums", "cpu"), ("rows", "thread")}
    for damage in (
        lambda data: data,
        lambda data: data[:-9],
        lambda data: data[:-64] + b"\xff" * 64,
    ):
        for path in kept:
            path.write_bytes(damage(path.read_bytes()))
        result.cards[0].remembered.clear()
        assert [hotspots(result, selection).rows for selection in selections] == before


def paths(table):
    path = []
    for row in table.rows:
        path[row["depth"] :] = [(row["module"], row["function"], row["where"])]
        yield tuple(path), row["total_share"]


def test_trees_have_every_path(result):
    stacks = Counter()
    for _, period, facts, stack in plain_samples(result):
        if facts["event"] == "cpu-clock":
            cut = (CUT_STACK, CUT_STACK, None)
            frames = [cut if f.module == CUT_STACK else (f.module, f.name, f.where) for f in stack]
            stacks[tuple(frames)] += period
    name = stacks.most_common(1)[0][0][-2][1]
    down, up = Counter(), Counter()
    for stack, period in stacks.items():
        down.update({stack[: n + 1]: period / stacks.total() for n in range(len(stack))})
        if calls := [n for n, frame in enumerate(stack) if frame[1] == name]:
            outwards = stack[calls[-1] :: -1]
            up.update({outwards[: n + 1]: period / stacks.total() for n in range(len(outwards))})
    for least in (0, 0.0501):
        for table, plain in (
            (trees.top_down(result, Selection(), least=least), down),
            (trees.callers(result, Selection(), name, least), up),
        ):
            large = {path: share for path, share in plain.items() if share >= least}
            assert dict(paths(table)) == pytest.approx(large)

    thinned = trees.top_down(result, Selection(), most_rows=400)
    assert "even selection" in thinned.notes[0]
    assert sum(row["samples"] for row in thinned.rows) < 500
    assert all(abs(share - down[path]) < 0.12 for path, share in paths(thinned))


def test_a_table_does_not_depend_on_earlier_questions(result):
    card = result.cards[0]
    card.remembered.clear()
    alone = hotspots(result, Selection()).rows
    card.remembered.clear()
    hotspots(result, Selection(event=card.index.summary.events[1].name))
    assert hotspots(result, Selection()).rows == alone

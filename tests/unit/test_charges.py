"""Elapsed time is charged exactly once, and without bias, in made-up runs whose truth is known."""

from collections import Counter
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cardprof.common.wait_causes import Cause
from cardprof.results.decode import native
from cardprof.results.gaps import gaps
from cardprof.results.trace import pieces
from cardprof.results.trace.pieces import Pieces
from cardprof.results.waits import intervals
from cardprof.results.waits.activity import NEVER_NS, READ, Activity, Recorded
from cardprof.results.waits.branches import Branches
from cardprof.results.waits.charges import Wanted, charge
from cardprof.results.waits.device_idle import device_idle
from cardprof.results.waits.intervals import NONE, Intervals
from cardprof.results.waits.marks import Mark
from cardprof.results.waits.samples import TimedSamples
from cardprof.results.waits.segments import LIFE, Birth

US, MS = 1000, 1_000_000
# Each is a stack of one frame, whose node and location are its place here.
FRAMES = ["", "first", "second", "launch", "sync", "spin", *(mark.frame for mark in Mark)]
TREE = np.array([(0, n) for n in range(len(FRAMES))], native.NODE)
TIDS = np.arange(4, dtype=np.uint32)  # A thread's number is its tid.


class Run:
    """Writes down what threads do, and records it as perf and the agent would."""

    def __init__(self):
        self.turns, self.samples, self.reads, self.calls, self.commands = [], [], [], [], []
        self.now, self.pids, self._ran = Counter(), {}, Counter()
        self._looks = np.cumsum(np.random.default_rng(1).integers(1 * MS, 7 * MS, 20_000))

    def compute(self, frame, ns, tid=1):
        first = self.now[tid] + MS - 1 - self._ran[tid] % MS
        self.now[tid] += ns
        self._ran[tid] += ns
        self.samples += [(tid, t, FRAMES.index(frame)) for t in range(first, self.now[tid], MS)]

    def wait(self, frame, ns, tid=1, cause=Cause.OTHER, times_out=False):
        start, end = self.now[tid], self.now[tid] + ns
        self.turns += [(start, tid, tid, native.BLOCKED), (end, tid, tid, native.BEGAN)]
        if (look := self._looks[np.searchsorted(self._looks, start)]) + US < end:
            deadline = end if times_out else NEVER_NS
            self.reads.append((look, look + US, deadline, tid, FRAMES.index(frame), cause))
        self.now[tid] = end

    def call(self, frame, ns, tid=1):
        self.calls.append((tid, self.now[tid], self.now[tid] + ns, FRAMES.index(frame)))
        self.compute("spin", ns, tid)

    def launch(self, latency_ns, kernel_ns, tid=1, device=0):
        start = self.now[tid] + latency_ns
        self.commands.append((self.now[tid], start, start + kernel_ns, tid, device))
        self.call("launch", latency_ns, tid)

    def _activity(self, rows_a_piece=1 << 30):
        end = max(self.now.values()) + 1
        lives = [(0, end, self.pids.get(tid, 1), tid, Birth.EXEC) for tid in sorted(self.now)]
        calls = as_table(self.calls, "thread", "start", "end", "node")
        samples = as_table(sorted(self.samples, key=lambda s: s[1]), "thread", "time", "node")
        recorded = Recorded(
            np.array(lives, LIFE),
            np.array(self.turns, native.TURN),
            TimedSamples(samples, TIDS),
            np.array(self.reads, READ),
            in_pieces(calls, rows_a_piece),
            TIDS,
            reading_since_ns=0,
        )
        return Activity(recorded), Branches(TREE, {m: FRAMES.index(m.frame) for m in Mark})

    def wall_time(self):
        activity, branches = self._activity()
        lives = np.arange(len(activity.axis.lives))
        unsampled = np.full(len(lives), branches.alone(Mark.UNSAMPLED))
        wanted = Wanted(activity.axis.places, lives, lives, unsampled)
        places, _, _, nodes, _, _ = joined(charge(activity, branches, lives, wanted, False))
        assert_cover(places, activity.axis.places)
        return shares(branches, nodes, places.lengths)

    def device_idle(self, rows_a_piece=1 << 30):
        table = as_table(self.commands, "enqueued", "start", "end", "thread", "device")
        table["follows_pause"] = np.zeros(len(self.commands), bool)
        table["node"] = np.full(len(self.commands), FRAMES.index("launch"), np.uint32)
        activity, branches = self._activity(rows_a_piece)
        with patch.object(pieces, "ROWS_AT_ONCE", rows_a_piece):
            parts = device_idle(activity, branches, in_pieces(table, rows_a_piece), TIDS, TIDS)
            (times, nodes, commands, _), expected = joined(parts, 4), gaps(table)
        for device in set(table["device"]):
            its = table["device"][expected.commands] == device
            assert_cover(
                times.take(table["device"][commands] == device),
                Intervals(expected.starts[its], expected.ends[its]),
            )
        return shares(branches, nodes, times.lengths)


def as_table(rows, *names):
    table = dict(zip(names, np.array(rows, np.int64).reshape(-1, len(names)).T, strict=True))
    return table | ({"node": table["node"].astype(np.uint32)} if "node" in table else {})


def in_pieces(table, size):
    firsts = np.arange(0, len(table["start"]), size)
    starts = np.minimum.reduceat(table["start"], firsts)
    ends = np.maximum.reduceat(table["end"], firsts)
    return Pieces(table, firsts, np.minimum(firsts + size, len(table["start"])), starts, ends)


def joined(parts, width=6):
    """Returns the intervals and the other columns of all parts."""
    rows = [[np.empty(0, np.int64)] * (width + 1), *((*part[0], *part[1:]) for part in parts)]
    starts, ends, *others = map(np.concatenate, zip(*rows, strict=True))
    return Intervals(starts, ends), *others


def assert_cover(pieces, wholes):
    """The pieces cover the wholes, no more, and nothing twice."""
    assert (pieces.lengths > 0).all()
    assert pieces.lengths.sum() == wholes.lengths.sum()
    disjoint, _ = intervals.made_disjoint(pieces)
    assert intervals.overlaps(disjoint, wholes)[0].lengths.sum() == wholes.lengths.sum()


def shares(branches, nodes, lengths):
    tree, found = np.concatenate([TREE, branches.added]).tolist(), Counter()
    for leaf, ns in enumerate(np.bincount(nodes, lengths)):
        stack, node = [], leaf
        while node:
            node, label = tree[node]
            stack.insert(0, FRAMES[label])
        found[" > ".join(stack)] += ns / max(lengths.sum(), 1)
    return +found


points = st.lists(st.tuples(st.integers(0, 3), st.integers(0, 30)), max_size=12)


@given(points, points)
def test_the_nearest_point_is_the_one_that_a_search_of_all_finds(asked, known):
    found = intervals.nearest(
        *np.array(asked, int).reshape(-1, 2).T, *np.array(known, int).reshape(-1, 2).T
    )
    for (group, point), row in zip(asked, found, strict=True):
        distances = [abs(other - point) for its_group, other in known if its_group == group]
        if distances:
            assert (known[row][0], abs(known[row][1] - point)) == (group, min(distances))
        else:
            assert row == NONE


spans = st.lists(st.tuples(st.integers(-50, 500), st.integers(1, 40)), max_size=20)


@given(spans, spans)
def test_the_quick_search_for_overlaps_misses_none(asked, known):
    some, others = (np.array(each, int).reshape(-1, 2).cumsum(axis=1).T for each in (asked, known))
    some, (disjoint, _) = Intervals(*some), intervals.made_disjoint(Intervals(*others))
    expected = [any(a < c + d and c < a + b for c, d in known) for a, b in asked]
    assert intervals.are_touched(some, disjoint).tolist() == expected
    assert intervals.may_touch(some, disjoint)[np.array(expected, bool)].all()


steps = st.tuples(
    st.sampled_from(["compute", "wait", "lock", "call", "launch", "preempt", "lose"]),
    st.integers(1, 3),
    st.sampled_from([0, 1, 50 * US, 3 * MS, 30 * MS]),
)


@given(st.lists(steps, min_size=1, max_size=30))
def test_every_nanosecond_is_charged_once_whatever_the_threads_do(steps):
    run = Run()
    for what, tid, ns in steps:
        match what:
            case "compute":
                run.compute("first", ns, tid)
            case "wait" | "lock":
                run.wait("second", ns, tid, Cause.LOCK if what == "lock" else Cause.OTHER)
            case "call":
                run.call("sync", ns, tid)
            case "launch":
                run.launch(ns % 7, ns, tid, device=ns % 2)
            case "preempt" | "lose":
                kind = native.PREEMPTED if what == "preempt" else native.LOST
                run.turns += [
                    (run.now[tid], tid, tid, kind),
                    (run.now[tid] + ns, tid, tid, native.BEGAN),
                ]
                run.now[tid] += ns
    assert "" not in run.wall_time()
    assert "" not in run.device_idle()
    assert run.device_idle(rows_a_piece=2) == run.device_idle()


@pytest.mark.parametrize(("first_us", "second_us"), [(2100, 3900), (300, 30_000), (300, 900)])
def test_waits_that_are_seldom_read_keep_their_share(first_us, second_us):
    run = Run()
    for _ in range(100):
        for _ in range(100 if second_us < 1000 else 15):
            run.wait("first", first_us * US)
            run.wait("second", second_us * US)
    expected = first_us / (first_us + second_us)
    assert run.wall_time()["first"] == pytest.approx(expected, rel=0.02)


def test_a_stack_that_was_read_as_its_wait_ended_is_not_used():
    run = Run()
    run.wait("first", 50 * MS)
    run.compute("spin", 50 * MS)
    run.reads = [(50 * MS - US, 50 * MS + US, NEVER_NS, 1, FRAMES.index("first"), Cause.OTHER)]
    assert run.wall_time() == pytest.approx({Mark.MISSED.frame: 0.5, "spin": 0.5})


def test_running_time_that_has_no_samples_is_not_given_to_its_neighbours():
    run = Run()
    run.compute("first", 100 * MS)
    run.now[1] += 300 * MS  # In Linux, where an ordinary user gets no samples.
    run.compute("first", 100 * MS)
    assert run.wall_time()[Mark.UNSAMPLED.frame] == pytest.approx(0.6, abs=0.01)


def test_gaps_of_microseconds_get_the_samples_that_fell_into_gaps():
    """Nearly all samples are of the spinning while the device works, and none of those counts."""
    run, random = Run(), np.random.default_rng(0)
    for kernel_ns in random.integers(100 * US, 300 * US, 50_000).tolist():
        run.compute("first", 30 * US)
        run.compute("second", 10 * US)
        run.launch(10 * US, kernel_ns)
        run.compute("spin", kernel_ns)
    expected = {"first": 0.6, "second": 0.2, f"launch > {Mark.LATENCY.frame}": 0.2}
    assert run.device_idle() == pytest.approx(expected, abs=0.03)
    assert run.device_idle(rows_a_piece=999) == run.device_idle()


@pytest.mark.parametrize(
    ("cause", "pid", "mark"), [(Cause.LOCK, 1, Mark.FOR_THREAD), (Cause.PIPE, 2, Mark.FOR_PROCESS)]
)
def test_a_wait_goes_on_with_the_thread_that_ended_it_and_not_one_that_spins(cause, pid, mark):
    run = Run()
    run.pids = {2: pid, 3: pid}
    for _ in range(10):
        run.wait("first", 40 * MS, cause=cause)
        run.launch(0, 10 * MS)
        run.wait("sync", 10 * MS)
        run.compute("second", 40 * MS, tid=2)
        run.wait("sync", 10 * MS, tid=2)
        run.compute("spin", 50 * MS, tid=3)
    assert run.device_idle() == pytest.approx({f"first > {mark.frame} > second": 1})


def test_nobody_is_blamed_for_a_wait_that_timed_out():
    run = Run()
    for _ in range(10):
        run.wait("first", 40 * MS, cause=Cause.LOCK, times_out=True)
        run.launch(0, 0)
        run.compute("spin", 40 * MS, tid=2)
    assert run.device_idle() == pytest.approx({"first": 1})

"""The timeline's pixels, against the same sums done the slow way."""

from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cardprof.analysis.timeline.lanes.amounts import Load, Rates, Steps, Window
from cardprof.analysis.timeline.lanes.marks import MOST_LEVELS, Marks, levels_of

spans = st.lists(st.tuples(st.integers(0, 300), st.integers(0, 60)), min_size=1, max_size=40).map(
    lambda pairs: [(start, start + length) for start, length in pairs]
)
windows = st.builds(
    lambda first, length, pixels: Window(first, first + length, pixels),
    st.integers(0, 350),
    st.integers(1, 400),
    st.integers(1, 30),
)


def sides(intervals):
    return np.array(intervals, np.int64).T


def overlap(span, pixel):
    return max(min(span[1], pixel[1]) - max(span[0], pixel[0]), 0)


def pixels_of(window):
    return list(pairwise(window.edges().tolist()))


def marks_of(intervals, **more):
    starts, ends = sides(intervals)
    columns = {"start_ns": starts, "end_ns": ends, "name": np.arange(len(intervals))} | more
    return Marks(columns, [str(number) for number in range(len(intervals))])


@given(spans, windows)
def test_a_load_is_the_time_under_way_in_each_pixel(intervals, window):
    expected = [sum(overlap(s, p) for s in intervals) / (p[1] - p[0]) for p in pixels_of(window)]
    assert Load(*sides(intervals)).draw(window)["values"] == pytest.approx(expected, abs=1e-4)


def test_a_load_is_exact_when_its_sums_overflow():
    starts = (1 << 60) + 10 * np.arange(1000)
    assert Load(starts, starts + 3).draw(Window(starts[500], starts[900], 4))["values"] == [0.3] * 4


@given(
    st.lists(st.tuples(st.integers(0, 400), st.integers(1, 9)), min_size=1),
    windows,
    st.integers(1, 50),
)
def test_rates_keep_every_weight_of_the_window(samples, window, copies):
    times, weights = sides(sorted(samples * copies))
    moments = SimpleNamespace(size=len(times), names=["a"], count_before=times.searchsorted)
    moments.read = lambda places: (0 * times[places], weights[places])
    (series,) = Rates(moments).draw(window)["series"]
    seconds = np.diff(window.edges(len(series["values"]))) / 1e9
    expected = sum(weight for time, weight in samples if window.first_ns <= time < window.last_ns)
    assert np.dot(series["values"], seconds) == pytest.approx(copies * expected)


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(1, 30), st.integers(-99, 99))), windows)
def test_a_counter_gives_each_pixels_mean_and_peak(steps, window):
    intervals, end = [], 0
    for gap, length, value in steps:
        intervals.append((end + gap, end := end + gap + length, value))
    intervals.append((end, end + 5, float("nan")))
    starts, ends, values = (np.array(column) for column in zip(*intervals, strict=True))
    drawn = Steps(starts, ends, values).draw(window)
    if not steps:
        assert drawn["values"] == [None]
        return
    for pixel, mean, peak in zip(pixels_of(window), drawn["values"], drawn["peaks"], strict=True):
        seen = [(overlap(span, pixel), span[2]) for span in intervals[:-1] if overlap(span, pixel)]
        assert peak == max((value for _, value in seen), default=None)
        if seen:
            assert mean == pytest.approx(np.average(sides(seen)[1], weights=sides(seen)[0]))


@given(spans)
def test_spans_overlap_only_on_the_last_level(intervals):
    intervals.sort(key=lambda span: (span[0], -span[1]))
    levels = levels_of(*sides(intervals)).tolist()
    for level in range(MOST_LEVELS - 1):
        kept = [span for span, its in zip(intervals, levels, strict=True) if its == level]
        assert all(first[1] <= second[0] for first, second in pairwise(kept))


def test_nested_tasks_lie_at_their_depth():
    intervals = [(0, 10), (0, 4), (1, 2), (4, 9), (10, 12), (20, 30), (21, 22)]
    assert levels_of(*sides(intervals)).tolist() == [0, 1, 2, 1, 0, 0, 1]


@given(spans, windows)
def test_with_room_every_span_in_the_window_is_a_mark(intervals, window):
    levels = marks_of(intervals).draw(Window(window.first_ns, window.last_ns, 100))["levels"]
    shown = {int(mark["name"]) for level in levels for mark in level["marks"]}
    for number, (start, end) in enumerate(intervals):
        if start < window.last_ns and (end > window.first_ns or start == window.first_ns):
            assert number in shown
        elif start >= window.last_ns or end < window.first_ns:
            assert number not in shown


def test_a_crowd_keeps_its_count_its_long_span_its_hole_and_its_outlier():
    intervals = [(start, start + 5) for start in range(0, 400_000, 10)]
    intervals += [
        (400_003, 600_000),
        *((start, start + 5) for start in range(800_000, 1_000_000, 10)),
    ]
    (level,) = marks_of(intervals, outlier=np.arange(len(intervals)) == 1234).draw(
        Window(0, 10**6, 100)
    )["levels"]
    assert sum(level["counts"]) == len(intervals)
    assert [(mark["start_ns"], mark["end_ns"]) for mark in level["marks"]] == [(400_003, 600_000)]
    assert level["busy"] == [0.5] * 40 + [1] * 20 + [0] * 20 + [0.5] * 20
    assert [label < 0 for label in level["labels"]] == [False] * 60 + [True] * 20 + [False] * 20
    assert level["outliers"] == [0, 1] + [0] * 98


@given(st.lists(st.tuples(st.integers(0, 200), st.integers(0, 20)), min_size=1, max_size=150))
def test_each_span_takes_the_first_level_that_is_free(pairs):
    intervals = sorted((start, start + length) for start, length in pairs)
    free_from, expected = [0] * MOST_LEVELS, []
    for start, end in intervals:
        free = (n for n in range(MOST_LEVELS) if free_from[n] <= start)
        expected.append(next(free, MOST_LEVELS - 1))
        free_from[expected[-1]] = end
    assert levels_of(*sides(intervals)).tolist() == expected

"""The laws that the figures of any result obey. `check(path)` raises AssertionError if one fails.

They compare tables with each other and with the hardware, so they need no known answer. Run this
file with the paths of some results to check those.
"""

import itertools
import math
import random
import sys
from collections import Counter
from pathlib import Path

import pytest

from cardprof.analysis.select.selection import Selection, event_names
from cardprof.analysis.timeline import lanes
from cardprof.analysis.trace import trace_keys
from cardprof.host.home import Home
from cardprof.queries import catalogue
from cardprof.queries.answer import answer
from cardprof.results.result import Result

USES = ("compute_ns", "transfer_ns", "synchronisation_ns", "idle_ns")
# By table: what tells its rows apart, and the figures that add up.
SUMS = {
    "kernels": (("name", "variant"), ("total_ns", "started")),
    "transfers": (("name",), ("total_ns", "started", "bytes")),
    "api": (("name",), ("total_ns", "started")),
    "tasks": (("name", "domain"), ("total_ns", "started")),
    "devices": (("card", "device"), (*USES, "span_ns")),
}
_CLOCK_ERROR = 1.001  # A card's clock may run a little faster than the host's.


class Tables:
    """Asks an open result for its tables, as every front end does."""

    def __init__(self, result):
        self.result = result
        self.length_ns = lanes.length_ns(result)
        self.events = event_names(result)
        self.cpus = {card.entry.name: card.index.summary.cpus for card in result.cards}

    def rows(self, name, window=None, filters=None, event=None, **options):
        selection = Selection(filters or {}, window, event)
        request = catalogue.TABLES[name].request(selection=selection, **options)
        return answer(self.result, request).rows

    def sums(self, name, window=None, filters=None):
        """Returns each figure that adds up, by its row and its key."""
        identity, figures = SUMS[name]
        found = Counter()
        for row in self.rows(name, window, filters):
            found.update({(*(row[key] for key in identity), f): row[f] for f in figures})
        return found

    def weights(self, event, window=None, filters=None, key="process"):
        rows = self.rows("hotspots", window, filters, event, group_by=(key,), totals=False)
        return sum(row["period"] for row in rows)

    def total(self, name, figure, window=None, filters=None, **options):
        return sum(row[figure] for row in self.rows(name, window, filters, **options))

    def moment(self, chance):
        """Returns a time at which something is likely to be cut: on, in or near a span."""
        card = chance.choice(self.result.cards)
        table = card.index.trace.table(chance.choice(("commands", "commands", "calls", "spans")))
        if not len(table["start"]) or chance.random() < 0.2:
            return chance.randrange(1, self.length_ns + 1)
        row = chance.randrange(len(table["start"]))
        start, end = int(table["start"][row]), int(table["end"][row])
        on_card = chance.choice((start, end, chance.randint(start, end), end + 1000))
        return max(round((on_card - card.to_column_ns(0)) * card.clock.rate), 1)

    def windows(self, chance):
        """Returns windows that cover all time, and do not overlap."""
        cuts = sorted({self.moment(chance) for _ in range(2)})
        return list(itertools.pairwise([0, *cuts, math.inf]))

    def owners(self, chance):
        """Returns filters that share out all processes, or all threads."""
        key, number = chance.choice((("process", "pid"), ("thread", "tid")))
        threads = [
            thread
            for index in (card.index for card in self.result.cards)
            for thread in (*index.trace.lists.threads, *index.summary.threads, *index.tasks)
        ]
        ids = sorted({str(getattr(thread, number)) for thread in threads})
        chance.shuffle(ids)
        return [{key: ids[n::3]} for n in range(min(3, len(ids)))]


def parts_of_time_add_up(tables, chance):
    windows = tables.windows(chance)
    filters = chance.choice([{}, *tables.owners(chance)[:1]])
    for name in SUMS:
        parts = sum((tables.sums(name, window, filters) for window in windows), Counter())
        assert parts == tables.sums(name, None, filters), (name, windows, filters)
    for event in tables.events:
        parts = sum(tables.weights(event, window, filters) for window in windows)
        assert parts == tables.weights(event, None, filters), (event, windows, filters)
    parts = sum(tables.total("counted_paths", "bytes", window) for window in windows)
    assert parts == pytest.approx(tables.total("counted_paths", "bytes"), abs=100), windows


def parts_of_processes_and_threads_add_up(tables, chance):
    window, owners = chance.choice(tables.windows(chance)), tables.owners(chance)
    for name in SUMS:
        parts = sum((tables.sums(name, window, filters) for filters in owners), Counter())
        assert parts == tables.sums(name, window), (name, window, owners)
    for event in tables.events:
        parts = sum(tables.weights(event, window, filters) for filters in owners)
        assert parts == tables.weights(event, window), (event, window, owners)


def groups_add_up(tables, chance):
    window = chance.choice([None, *tables.windows(chance)])
    known = {
        "kernels": tuple(trace_keys.KEYS),
        "transfers": trace_keys.OF_TRANSFERS,
        "api": trace_keys.OF_CALLS,
    }
    for name, keys in known.items():
        group_by = tuple(chance.sample(keys, chance.randint(1, 3)))
        rows, whole = tables.rows(name, window, group_by=group_by), tables.rows(name, window)
        for figure, combine in (
            ("total_ns", sum),
            ("count", sum),
            ("max_ns", max),
            ("min_ns", min),
        ):
            got, expected = (combine([row[figure] for row in t] or [0]) for t in (rows, whole))
            assert got == expected, (name, figure, group_by, window)
    for event in tables.events:
        key = chance.choice(("thread", "function", "module", "category", "task", "frame", "kernel"))
        whole = tables.weights(event, window)
        assert tables.weights(event, window, key=key) == whole, (event, key, window)


def a_kernels_row_is_what_its_name_selects(tables, chance):
    window = chance.choice([None, *tables.windows(chance)])
    rows = tables.rows("kernels", window)
    for row in chance.sample(rows, min(len(rows), 3)):
        name = f"{row['name']} [{row['variant']}]" if row["variant"] else row["name"]
        if len(tables.result.cards) > 1:
            name = row["name"]  # Each card numbers its own builds.
        chosen = tables.rows("kernels", window, {"kernel": [name]})
        assert row | {"share": 0} in [each | {"share": 0} for each in chosen], (name, window)
        assert len(chosen) == 1 or name == row["name"], (name, window)


def tables_agree_on_the_devices_time(tables, chance):
    window = chance.choice([None, *tables.windows(chance)])
    tasks = tables.rows("tasks")
    task = [{"task": [chance.choice(tasks)["name"]]}] if tasks else []
    for filters in ({}, *tables.owners(chance)[:1], *task):
        case = window, filters
        kernels, transfers = (tables.total(n, "total_ns", *case) for n in ("kernels", "transfers"))
        if "device-time" in tables.events:
            assert tables.weights("device-time", *case) == kernels + transfers, case
        assert tables.total("devices", "compute_ns", *case) <= kernels, case
        assert tables.total("devices", "transfer_ns", *case) <= transfers, case
        if "device-idle" in tables.events and "task" not in filters:
            idle_ns = tables.total("devices", "idle_ns", *case)
            assert tables.weights("device-idle", *case) == idle_ns, case
    names = Counter(spelling for row in tasks for spelling in {row["name"], row["domain"]})
    for row in chance.sample(tasks, min(len(tasks), 2)):
        if names[row["name"]] == 1:
            filters = {"task": [row["name"]]}
            assert row["kernel_ns"] == tables.total("kernels", "total_ns", None, filters), filters
            assert row["launches"] == tables.total("kernels", "count", None, filters), filters


def nothing_exceeds_its_window(tables, chance):
    window = chance.choice(tables.windows(chance))
    most_ns = (min(window[1], tables.length_ns) - window[0]) * _CLOCK_ERROR + 1
    if window[0] == 0 or window[1] == math.inf:  # Commands may reach a little past the session.
        most_ns = max(most_ns, 0) + 1e7
    tasks = tables.rows("tasks")
    for filters in ({}, *tables.owners(chance)[:1], *([{"task": ["*"]}] if tasks else [])):
        for row in tables.rows("devices", window, filters):
            assert min(row[use] for use in USES) >= 0, (row, window, filters)
            assert sum(row[use] for use in USES) == row["span_ns"] <= most_ns, (row, window)
    for name in ("kernels", "transfers", "api", "tasks"):
        for row in tables.rows(name, window):
            assert 0 <= row["total_ns"] <= row["count"] * min(most_ns, row["max_ns"]), (row, window)
            assert row["min_ns"] <= row["mean_ns"] <= row["max_ns"], row
            assert row["min_ns"] <= row["p95_ns"] <= row["max_ns"], row


def nothing_exceeds_the_hardware(tables, chance):
    start_ns = min(tables.moment(chance), tables.length_ns - 1)
    zoomed = start_ns, start_ns + 10 ** chance.randint(4, 9)
    for window in (None, zoomed):
        for row in tables.rows("timeline", window):
            assert 0 <= row["busy_cores"] <= tables.cpus[row["card"]] + 1e-6, (row, window)
        for lane in tables.rows("lanes", window, only="overview"):
            if lane.get("unit") == "ns/s" and lane["title"] == "Samples":
                stacked = zip(*(series["values"] for series in lane["series"]), strict=True)
                assert max(map(sum, stacked)) <= tables.cpus[lane["card"]] * 1e9 + 1, window
        for filters in ({}, *tables.owners(chance)[:1]):
            for row in tables.rows("counted_paths", window, filters):
                peak = row["peak_bytes_per_second"] or math.inf
                assert row["bytes_per_second"] <= row["highest_bytes_per_second"] <= peak, row
    peaks = Counter()
    for row in tables.rows("counted_paths"):
        peaks[row["path"]] = max(peaks[row["path"]], row["peak_bytes_per_second"] or math.inf)
    for row, (path, peak) in itertools.product(tables.rows("kernels"), peaks.items()):
        assert (row[f"{path}_bytes_per_second"] or 0) <= 1.05 * peak, (row["name"], path)


LAWS = (
    parts_of_time_add_up,
    parts_of_processes_and_threads_add_up,
    groups_add_up,
    a_kernels_row_is_what_its_name_selects,
    tables_agree_on_the_devices_time,
    nothing_exceeds_its_window,
    nothing_exceeds_the_hardware,
)


def check(path, seeds=range(3)):
    """Tries every law on a result, with the windows and filters that each seed gives."""
    with Result(Path(path), Home.of_user().cache) as result:
        tables = Tables(result)
        for law, seed in itertools.product(LAWS, seeds):
            try:
                law(tables, random.Random(seed))
            except AssertionError as error:
                error.add_note(f"The law {law.__name__} failed for {path}, with the seed {seed}.")
                raise


if __name__ == "__main__":
    for given in sys.argv[1:]:
        check(given, range(10))

"""How many CPUs were busy: over time, by thread, as a histogram, and where too few were."""

import itertools
from collections.abc import Callable, Iterator

import numpy as np

from cardprof.analysis.select.selection import Selection
from cardprof.analysis.select.spans import chosen_cards
from cardprof.analysis.table import Column, Row, Table, Unit
from cardprof.analysis.timeline import cpu_time, holes
from cardprof.analysis.timeline.cpu_time import CpuTime
from cardprof.analysis.timeline.tracks import View
from cardprof.common.errors import CardprofError
from cardprof.common.text import counted
from cardprof.results.decode import native
from cardprof.results.result import Result

MAX_ROWS = 1_000_000
_USUAL_ROWS = 40
_HOLES_IN_NOTES = 3
_STRIP_CELLS = 40
_SHADES = ".:-=+*#"

_START, _END = (
    Column("start_ns", "Start", Unit.NANOSECONDS),
    Column("end_ns", "End", Unit.NANOSECONDS),
)
_BUSY = Column("busy_cores", "Busy cores", Unit.DECIMAL)


def _round_step_ns(length_ns: int) -> int:
    steps = (digit * int(10**power) for power in itertools.count(3) for digit in (1, 2, 5))
    return next(step for step in steps if step * _USUAL_ROWS >= length_ns)


def _over_time(usage: CpuTime, step_ns: int | None) -> Iterator[Row]:
    first_ns, last_ns = usage.first_ns, usage.last_ns
    step_ns = step_ns or _round_step_ns(last_ns - first_ns)
    if (last_ns - first_ns) // step_ns > MAX_ROWS:
        raise CardprofError(f"that is over {MAX_ROWS:,} rows; use a longer --step, or --time")
    inner = np.arange((first_ns // step_ns + 1) * step_ns, last_ns, step_ns)
    bounds = np.concatenate([[first_ns], inner, [last_ns]])
    recorded_ns = np.diff(usage.recorded_ns_until(bounds))
    cores = np.diff(usage.busy_ns_until(bounds)) / np.maximum(recorded_ns, 1)
    steps = zip(itertools.pairwise(bounds.tolist()), cores.tolist(), strict=True)
    for span, busy in itertools.compress(steps, recorded_ns.tolist()):
        yield {
            "start_ns": span[0],
            "end_ns": span[1],
            "busy_cores": busy,
            "busy_share": busy / usage.cpus,
        }


def _threads(usage: CpuTime, _: int | None) -> Iterator[Row]:
    runs = usage.runs[np.lexsort((usage.runs["start"], usage.runs["tid"]))]
    length_ns = usage.length_ns
    rows: list[Row] = []
    cells = np.linspace(usage.first_ns, usage.last_ns, _STRIP_CELLS + 1)
    for turns in np.split(runs, np.flatnonzero(np.diff(runs["tid"])) + 1) if len(runs) else ():
        starts, ends = usage.clipped(turns["start"]), usage.clipped(turns["end"])
        kinds, returns = turns["kind"], np.append(starts[1:], usage.last_ns)
        off_ns = usage.recorded_ns_until(returns) - usage.recorded_ns_until(ends)
        sums = np.cumsum(np.append(0, ends - starts))
        times = np.column_stack([starts, ends]).ravel()
        shares = np.diff(np.interp(cells, times, np.repeat(sums, 2)[1:-1])) / np.diff(cells)
        shades = np.ceil(np.clip(shares, 0, 1) * len(_SHADES) - 1e-9).astype(int)
        thread = usage.thread(int(turns["tid"][0]))
        has_left = np.isin(kinds, (native.BLOCKED, native.PREEMPTED)) & (turns["end"] == ends)
        rows.append(
            {
                "process": thread.process,
                "pid": thread.pid,
                "thread": thread.name,
                "tid": thread.tid,
                "busy_ns": int(sums[-1]),
                "busy_share": int(sums[-1]) / length_ns,
                "blocked_ns": int(off_ns[kinds == native.BLOCKED].sum()),
                "preempted_ns": int(off_ns[kinds == native.PREEMPTED].sum()),
                "switches": int(has_left.sum()),
                "activity": "".join((" " + _SHADES)[shade] for shade in shades.tolist()),
            }
        )
    was_alive = (row for row in rows if row["busy_ns"] or row["blocked_ns"] or row["preempted_ns"])
    yield from sorted(was_alive, key=lambda row: -row["busy_ns"])


def _concurrency(usage: CpuTime, _: int | None) -> Iterator[Row]:
    times, levels = usage.levels
    lengths = np.diff(usage.recorded_ns_until(times))
    for level, time_ns in enumerate(np.bincount(levels, lengths, usage.cpus + 1).tolist()):
        if time_ns or level <= usage.cpus:
            share = time_ns / usage.length_ns
            yield {"busy_cores": level, "time_ns": round(time_ns), "share": share}


def _holes(usage: CpuTime, _: int | None, most: int = holes.MOST_HOLES) -> Iterator[Row]:
    if found := holes.largest(usage, most):
        waits = holes.Waits(usage)
    for hole in found:
        waiting = waits.during(hole)
        yield {
            "start_ns": hole.start_ns,
            "end_ns": hole.end_ns,
            "busy_cores": max(usage.cpus - hole.idle_ns / (hole.end_ns - hole.start_ns), 0.0),
            "idle_ns": round(hole.idle_ns),
            "time": f"{hole.start_ns / 1e9:.4f}:{hole.end_ns / 1e9:.4f}",
            "waiting": waiting,
            "explanation": holes.described(waiting),
        }


def _notes(usage: CpuTime, with_holes: bool) -> Iterator[str]:
    length_ns = usage.length_ns
    busy_ns = float(usage.busy_ns_until(np.array([usage.last_ns]))[0])
    yield (
        f"On average {busy_ns / length_ns:.2f} of {counted(usage.cpus, 'core')} were busy: "
        f"{busy_ns / 1e9:.3f} s of CPU time in {length_ns / 1e9:.3f} s."
    )
    for row in _holes(usage, None, _HOLES_IN_NOTES) if with_holes else ():
        yield f"Hole at --time {row['time']}, {row['busy_cores']:.2f} busy: {row['explanation']}."


def _view(rows_of: Callable[[CpuTime, int | None], Iterator[Row]], *columns: Column) -> View:
    def view(result: Result, selection: Selection, step_ns: int | None) -> Table:
        if ignored := [key for key in selection.patterns if key not in cpu_time.FILTERS]:
            raise CardprofError(
                f"utilisation cannot be filtered by --{ignored[0]}; narrow it by --time, "
                + ", ".join(f"--{key}" for key in cpu_time.FILTERS)
            )
        is_one = len(result.cards) == 1
        card_column = [] if is_one else [Column("card", "Card")]
        table, is_guessed = Table([*card_column, *columns], []), False
        for card in chosen_cards(result, selection):
            summary, usage = card.index.summary, cpu_time.of_card(card, selection)
            if not summary.has_switches:
                flag = "--store" if summary.target == "store" else "--no-utilisation"
                notes = [f"No context switches were recorded. Record without {flag}."]
            elif not usage.length_ns:
                notes = ["Nothing was recorded at that time."]
            elif selection.patterns and not len(usage.runs):
                notes = ["No thread that ran matches the filters."]
            else:
                table.rows += [{"card": card.entry.name, **r} for r in rows_of(usage, step_ns)]
                notes = list(_notes(usage, with_holes=rows_of is _over_time))
                is_guessed |= not any(event.is_waits for event in summary.events)
            table.notes += notes if is_one else [f"{card.entry.name}: {note}" for note in notes]
        if is_guessed and rows_of in (_over_time, _holes):
            table.notes.append(
                "'after' names a thread's last sample, and 'in' the stack in which it waited. "
                "`record --waits` records those stacks."
            )
        return table

    return view


VIEWS = {
    "time": _view(_over_time, _START, _END, _BUSY, Column("busy_share", "", Unit.BAR)),
    "threads": _view(
        _threads,
        Column("thread", "Thread"),
        Column("tid", "TID", Unit.NUMBER),
        Column("busy_ns", "Busy", Unit.NANOSECONDS),
        Column("blocked_ns", "Blocked", Unit.NANOSECONDS),
        Column("preempted_ns", "Preempted", Unit.NANOSECONDS),
        Column("activity", "Over time"),
    ),
    "concurrency": _view(
        _concurrency,
        _BUSY,
        Column("time_ns", "Time", Unit.NANOSECONDS),
        Column("share", "Share", Unit.SHARE),
        Column("share", "", Unit.BAR),
    ),
    "holes": _view(
        _holes,
        Column("time", "--time"),
        _BUSY,
        Column("idle_ns", "Idle CPU time", Unit.NANOSECONDS),
        Column("explanation", "Waiting"),
    ),
}

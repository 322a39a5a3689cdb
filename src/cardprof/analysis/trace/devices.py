"""What each device spent its time on, and what the program built for it."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from cardprof.analysis.select import span_labels
from cardprof.analysis.select.selection import Selection, matches
from cardprof.analysis.select.spans import chosen_cards
from cardprof.analysis.select.window import Window
from cardprof.analysis.table import Column, Table, Unit, percent
from cardprof.analysis.trace import trace_cells, trace_rows
from cardprof.analysis.trace.trace_cells import COMMANDS
from cardprof.analysis.trace.trace_rows import Traced
from cardprof.common.text import counted
from cardprof.results.gaps import gaps, gaps_in_parts
from cardprof.results.index.stretches import StretchStore
from cardprof.results.result import Card, Result
from cardprof.results.trace.arrays import groups
from cardprof.results.trace.errors import error_name
from cardprof.results.trace.pieces import Pieces
from cardprof.results.trace.records import Purpose
from cardprof.results.trace.tables import Columns
from cardprof.symbols.search.store import ResultFiles

USES = ("compute", "transfer", "synchronisation", "idle")


def devices(result: Result, selection: Selection) -> Table:
    """Returns how each device spent the selected time between its first command and its last.

    Time that commands share counts once, for the one that started first. A filter keeps the time
    of the commands that it selects, and of the gaps that belong to them.
    """
    chosen, notes = trace_cells.select(result, selection, COMMANDS, trace_rows.OF_COMMANDS)
    if is_narrow := bool(selection.patterns.keys() - {"card"}):
        idle = _idle_ns(result, selection)
    else:
        cards = chosen_cards(result, selection)
        chosen = [traced for traced in chosen if any(traced.card is card for card in cards)]
    rows = []
    for number, traced in enumerate(chosen):
        for device, (first_ns, last_ns) in lifetimes(traced.card).items():
            busy = _busy_ns(traced, device)
            if is_narrow:
                span_ns = sum(busy) + idle[number].get(device, 0)
            else:
                span_ns = int(traced.window.inside_ns(np.array(first_ns), np.array(last_ns)))
                span_ns -= _unknown_ns(traced, device)
            if span_ns:
                row = {"card": traced.card.entry.name, "device": traced.lists.texts[device]}
                times = zip(USES, [*busy, span_ns - sum(busy)], strict=True)
                rows.append(row | {f"{use}_ns": ns for use, ns in times} | {"span_ns": span_ns})
    if not rows:
        notes.append(
            "A device's time runs from its first command to its last, and none of that is selected."
            if any(len(COMMANDS(card)["start"]) for card in result.cards)
            else "No command was traced."
        )
    elif is_narrow:
        notes.append(
            "Busy time is that of the selected commands. Idle time belongs to the thread that "
            "enqueued the next command, and to the task or frame that this thread was in."
        )
    columns = [Column(f"{use}_ns", use.capitalize(), Unit.NANOSECONDS) for use in USES]
    return Table([*columns, Column("device", "Device")], rows, notes)


def lifetimes(card: Card) -> dict[int, tuple[int, int]]:
    """Returns the start of each device's first command, and the end of its last."""
    if lifetimes not in card.remembered:
        table = COMMANDS.sums(card)
        used = np.flatnonzero(np.bincount(table["device"])).tolist()
        masks = {n: table["device"] == n if len(used) > 1 else slice(None) for n in used}
        card.remembered[lifetimes] = {
            device: (int(table["start"][mask].min()), int(table["end"][mask].max()))
            for device, mask in masks.items()
        }
    found: dict[int, tuple[int, int]] = card.remembered[lifetimes]
    return found


def _unknown_ns(traced: Traced, device: int) -> int:
    """Returns the selected time that lies between a device's commands, and has a pause in it."""
    card = traced.card
    if _unknown_ns not in card.remembered:
        commands = Pieces.of(card.index.trace, "commands")
        has_pauses = any(commands.table["follows_pause"][rows].any() for rows in commands.read())
        card.remembered[_unknown_ns] = list(gaps_in_parts(commands, True) if has_pauses else ())
    its = (found for of, found in card.remembered[_unknown_ns] if of == device)
    return sum(int(traced.window.inside_ns(starts, ends).sum()) for starts, ends, _ in its)


def _busy_ns(traced: Traced, device: int) -> list[int]:
    """Returns the time in which a device computed, transferred and synchronised."""
    if len(lifetimes(traced.card)) > 1:
        traced = traced.part(np.flatnonzero(traced["device"] == device))
    times = traced["exclusive"]
    if not traced.window.is_everything:  # The time that only a command has is the last of it.
        times = traced.window.inside_ns(traced["end"] - times, traced["end"])
    firsts = np.array([Purpose.KERNEL + 1, Purpose.SYNCHRONISE], np.uint8)
    return [int(part.sum()) for part in np.split(times, np.searchsorted(traced["purpose"], firsts))]


def gap_rows(card: Card, cutting_keys: Collection[str]) -> Columns:
    """Returns the gaps as a table of the commands that ended them, so that they can be selected.

    Gaps are cut where a span of `cutting_keys` begins or ends. A piece is in the span that its
    thread was in at that time, or in the command's own if that had been enqueued by then.
    """
    commands = COMMANDS(card)
    starts, ends, rows = gaps(commands)
    if spans := [span_labels.KINDS[key](card) for key in cutting_keys]:
        edges = np.unique(np.concatenate([e for each in spans for e in (each.starts, each.ends)]))
        first, end = np.searchsorted(edges, starts, "right"), np.searchsorted(edges, ends)
        gap = np.repeat(np.arange(len(starts)), end - first + 1)
        following = first[gap] + np.arange(len(gap)) - np.searchsorted(gap, gap)
        edges = np.append(edges, 0)  # The pieces that would read this have the gap's own edge.
        starts = np.where(following == first[gap], starts[gap], edges[following - 1])
        ends, rows = np.where(following == end[gap], ends[gap], edges[following]), rows[gap]
    order = np.argsort(rows, kind="stable")
    table = {name: column[rows[order]] for name, column in commands.items()}
    moments = np.minimum(starts[order], table["enqueued"])
    return table | {"start": starts[order], "end": ends[order], "enqueued": moments}


def _idle_ns(result: Result, selection: Selection) -> list[dict[int, int]]:
    """Returns for each card the selected idle time of each device."""
    read: trace_rows.Reader
    if selection.patterns.keys() <= trace_rows.OF_ALL.keys():
        read = partial(_gap_sums, time_ns=selection.time_ns)
        selection = replace(selection, time_ns=None)
    else:
        read = partial(gap_rows, cutting_keys=selection.patterns.keys() & {"task", "frame"})
    found = []
    for pieces in trace_rows.select(result, selection, read, trace_rows.OF_COMMANDS)[0]:
        times, numbers = pieces.window.inside_ns(pieces["start"], pieces["end"]), pieces["device"]
        found.append({int(numbers[rows[0]]): int(times[rows].sum()) for rows in groups(numbers)})
    return found


def _gap_sums(card: Card, time_ns: tuple[float, float] | None) -> Columns:
    """Returns the idle time within `time_ns` by device and thread, as spans that start at 0."""

    def parts() -> Iterator[Columns]:
        commands = Pieces.of(card.index.trace, "commands")
        for device, (starts, ends, rows) in gaps_in_parts(commands):
            keys = {"device": np.full(len(rows), device), "thread": commands.table["thread"][rows]}
            yield keys | {"time": starts, "period": ends - starts}

    if _gap_sums not in card.remembered:
        kinds = {"time": "<i8", "period": "<u8", "device": "<u4", "thread": "<u4"}
        folder = card.index.folder
        card.remembered[_gap_sums] = StretchStore(parts(), kinds, ("device", "thread"), folder)
    window = Window.of(card, time_ns)
    sums: Columns = card.remembered[_gap_sums].cells(window.first_ns, window.end_ns)
    return sums | {"start": np.zeros_like(sums["period"], int), "end": sums["period"].astype(int)}


def build_rows(card: Card) -> Columns:
    """Returns the card's builds as a table of the trace, so that they can be selected."""
    traced_builds = card.index.trace.lists.builds
    fields = [
        (n, b.thread, b.start_ns, b.start_ns + b.duration_ns) for n, b in enumerate(traced_builds)
    ]
    columns = np.array(fields, np.int64).reshape(-1, 4).T
    table = dict(zip(("number", "thread", "start", "end"), columns, strict=True))
    return table | {"name": np.zeros(len(traced_builds), np.uint32)}


def builds(result: Result, selection: Selection) -> Table:
    """Returns a row for each OpenCL build, with the logs of those that failed as notes."""
    others = {key: names for key, names in selection.patterns.items() if key != "kernel"}
    kernels = selection.patterns.get("kernel")
    chosen, notes = trace_rows.select(result, replace(selection, patterns=others), build_rows)
    rows = []
    for traced in chosen:
        files = traced.card.index.files

        def path(identity: str, files: ResultFiles = files) -> str | None:
            return str(files.path(identity)) if identity else None

        for row, (number,) in traced.listed("number"):
            build = traced.lists.builds[number]
            if kernels and not any(matches("kernel", (k, None), kernels) for k in build.kernels):
                continue
            row |= {
                "name": build.call,
                "build": number,
                "error": error_name(build.status) if build.status else None,
                "options": build.options,
                "log": build.log,
                "kernels": build.kernels,
                "source": path(build.source),
                "includes": [{"path": p, "copy": path(kept)} for p, kept in build.includes.items()],
                "il": path(build.il),
                "binaries": [path(kept) for kept in build.binaries],
            }
            rows.append(row)
    rows.sort(key=lambda row: row["start_ns"])
    for row in rows:
        if row["error"] and row["log"].strip():
            notes += [f"The log of build {row['build']}:", *row["log"].strip().splitlines()]
    columns = [
        Column("build", "Build", Unit.NUMBER),
        Column("start_ns", "Start", Unit.MOMENT),
        Column("duration_ns", "Duration", Unit.NANOSECONDS),
        Column("error", "Error"),
        Column("kernels", "Kernels"),
        Column("options", "Options"),
    ]
    if rows and rows[0]["start_ns"] < 0:
        notes.append("A build with a negative start was made before the recording began.")
    if not rows:
        has_any = any(traced.lists.builds for traced in chosen)
        notes.append("No build is in the selection." if has_any else "No OpenCL build was traced.")
    return Table(columns, rows, notes)


def sentences(result: Result, selection: Selection) -> list[str]:
    """Returns the notes on each device's use, and on the time that builds took."""
    on_cards = {key: names for key, names in selection.patterns.items() if key == "card"}
    scope = "" if on_cards == selection.patterns else " with all its work,"
    selection, said = Selection(on_cards, selection.time_ns), []
    for row in devices(result, selection).rows:
        shares = (f"{use} {percent(row[f'{use}_ns'] / (row['span_ns'] or 1))}" for use in USES)
        card = f"{row['card']}: " if len(result.cards) > 1 else ""
        said.append(
            f"{card}{row['device']},{scope} over {row['span_ns'] / 1e9:.3f} s: {', '.join(shares)}."
        )
    chosen, _ = trace_rows.select(result, selection, build_rows)
    chosen = [traced.part(np.flatnonzero(traced["end"] >= 0)) for traced in chosen]
    if count := sum(len(traced["start"]) for traced in chosen):
        seconds = sum(int(t.window.inside_ns(t["start"], t["end"]).sum()) for t in chosen) / 1e9
        said.append(f"On the host, {counted(count, 'build')} took {seconds:.3f} s.")
    return said

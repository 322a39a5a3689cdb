"""Appends each slice's rows to a card's tables. tables.py says in which order they lie."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import msgspec
import numpy as np

from cardprof.results import outliers, pauses
from cardprof.results.index.seal import Checksums
from cardprof.results.trace import busy, cells, tables
from cardprof.results.trace.arrays import Array, taken, within
from cardprof.results.trace.column_files import ColumnFiles
from cardprof.results.trace.histogram import Histogram, hashed, rounded
from cardprof.results.trace.nodes import Nodes
from cardprof.results.trace.records import DEVICE_SCOPE, HOST_SCOPE, Purpose, SpanType
from cardprof.results.trace.tables import CELL_KEYS, SCHEMAS, SUMS, Columns, Lists

Paused = Mapping[int, pauses.Spans]  # By scope.
_LATER_KINDS = np.array([Purpose.KERNEL + 1, Purpose.SYNCHRONISE], np.uint8)
_ADDED_LAST = ("node", "follows_pause", "is_slow")
_CELL_KEYS = [name for name in CELL_KEYS if name in SCHEMAS["commands"]]
# Until all rows are known, each has its bin of a histogram in place of `is_slow`.
_WITH_BINS, _NO_BIN = {"bin": "<i4"}, -1


@dataclass
class _Piece:
    """One slice's calls, or its commands of one kind."""

    files: ColumnFiles
    rows: slice
    sums: Columns

    def overlaps(self, commands: Columns) -> bool:
        return bool(
            self.sums["start"].min() < commands["end"].max()
            and commands["start"].min() < self.sums["end"].max()
        )


class TableWriter:
    def __init__(self, folder: Path, lists: Lists, checksums: Checksums) -> None:
        self._folder, self._lists = folder, lists
        self._files = {
            n: ColumnFiles(folder / n, SCHEMAS[n] | _WITH_BINS, checksums) for n in SCHEMAS
        }
        # Transfers and synchronisations wait apart, so that they can follow all launches.
        self._of_kinds = [self._files["commands"]] + [
            ColumnFiles(folder / f"kind{kind}", SCHEMAS["commands"] | _WITH_BINS, checksums)
            for kind in _LATER_KINDS
        ]
        self._pieces: dict[str, list[_Piece]] = {name: [] for name in SUMS}
        self._commands, self._frames = Histogram(), Histogram()
        # For each part that was filtered: its scope, its times, and which of those were not paused.
        self._assumed: list[tuple[int, int, int, pauses.Spans]] = []

    def add(self, parts: dict[str, list[Columns]], paused: Paused) -> None:
        """Takes the rows of a slice out of `parts`, and writes those that lie in no pause."""
        for name in [name for name in parts if parts[name]]:
            table = tables.joined(name, parts.pop(name))
            if not len(table["start"]):
                continue
            if "stack" in table or "is_slow" in table:
                table = {n: column for n, column in table.items() if n not in _ADDED_LAST}
            if name == "commands":
                self._add_commands(table, self._are_paused(table["enqueued"], DEVICE_SCOPE, paused))
            elif name == "calls":
                self._add_calls(table, self._are_paused(table["start"], HOST_SCOPE, paused))
            elif name == "spans":
                self._add_spans(taken(table, ~self._are_paused(table["start"], HOST_SCOPE, paused)))
            else:
                self._files[name].append(table)

    def agrees_with(self, paused: Paused) -> bool:
        """Returns whether these pauses would have left out the same rows."""
        return all(
            pauses.between(paused[scope], first_ns, end_ns) == recorded
            for scope, first_ns, end_ns, recorded in self._assumed
        )

    def finish(self, nodes: Nodes, paused: Paused) -> None:
        """Completes all tables. The lists may still change."""
        self._mark_slow_commands(nodes)
        self._mark_slow_frames()
        commands, firsts = self._files["commands"], {}
        for files in self._of_kinds[1:]:
            firsts[files] = commands.size
            commands.absorb(files)
        for name, pieces in self._pieces.items():
            for piece in pieces:
                for edge in ("first_row", "end_row"):
                    piece.sums[edge] += firsts.get(piece.files, 0) + piece.rows.start
            sums = tables.joined(SUMS[name], [piece.sums for piece in pieces])
            order = np.argsort(cells.name_keys(sums), kind="stable")
            self._files[SUMS[name]].append(taken(sums, order))

        follows_pause = np.zeros(commands.size, bool)
        if paused[DEVICE_SCOPE]:
            parts = (commands.part((*busy.COLUMNS, "enqueued"), rows) for rows in commands.blocks())
            follows_pause[busy.following_pauses(parts, paused[DEVICE_SCOPE])] = True
        commands.append_to("follows_pause", follows_pause)
        for name, files in self._files.items():
            if {"stack", "node"} <= SCHEMAS[name].keys():
                moment = "enqueued" if "enqueued" in SCHEMAS[name] else "start"
                for rows in files.blocks():
                    files.append_to("node", nodes.of(partial(files.read, rows), moment))
            files.append(tables.joined(name, []))  # An empty table has its files too.

    def write_lists(self) -> None:
        (self._folder / tables.LISTS).write_bytes(msgspec.msgpack.encode(self._lists))

    def _are_paused(self, times: Array, scope: int, paused: Paused) -> Array:
        edges = int(times.min()), int(times.max()) + 1
        self._assumed.append((scope, *edges, recorded := pauses.between(paused[scope], *edges)))
        return np.zeros(len(times), bool) if recorded == [edges] else within(paused[scope], times)

    def _add_calls(self, calls: Columns, is_paused: Array) -> None:
        if len((calls := _sorted(calls, is_paused))["start"]):
            self._add_piece("calls", self._files["calls"], calls)

    def _add_spans(self, spans: Columns) -> None:
        bins = np.full(len(spans["start"]), _NO_BIN, np.int32)
        if len(frames := np.flatnonzero((spans["type"] == SpanType.FRAME) & ~spans["is_open"])):
            durations = spans["end"][frames] - spans["start"][frames]
            bins[frames] = self._frames.add({"name": spans["name"][frames]}, durations)
        self._files["spans"].append(spans | {"bin": bins})

    def _add_commands(self, commands: Columns, is_paused: Array) -> None:
        if is_paused.any():
            self._files["paused_commands"].append(taken(commands, is_paused))
        commands = _sorted(commands, is_paused)
        keys = {name: commands[name] for name in (*_CELL_KEYS, "stack")}
        keys["bytes"] = rounded(commands["bytes"])
        commands["bin"] = self._commands.add(keys, commands["end"] - commands["start"])
        bounds = [0, *np.searchsorted(commands["purpose"], _LATER_KINDS), len(commands["start"])]
        for files, first, end in zip(self._of_kinds, bounds, bounds[1:], strict=False):
            if first < end:
                new = taken(commands, slice(first, end))
                new["exclusive"] = busy.exclusive(new)
                for piece in self._pieces["commands"]:
                    if piece.overlaps(new):
                        _share_time(piece, {n: new[n] for n in (*busy.COLUMNS, "exclusive")})
                self._add_piece("commands", files, new)

    def _add_piece(self, table: str, files: ColumnFiles, rows: Columns) -> None:
        self._pieces[table].append(_Piece(files, files.append(rows), _sums(rows)))

    def _mark_slow_commands(self, nodes: Nodes) -> None:
        """Replaces the commands' bins by `is_slow`, and counts the slow ones in their cells."""
        if not self._pieces["commands"]:
            return
        bins = self._commands.bins
        is_slow = outliers.slow_commands(bins, nodes.of_stacks[bins["stack"]], self._lists)
        cell_of_bin = hashed(bins[name] for name in _CELL_KEYS)
        for piece in self._pieces["commands"]:
            numbers = piece.files.read(piece.rows, "bin")
            piece.files.append_to("is_slow", marks := is_slow.take(numbers))
            slow, own = (
                np.sort(cell_of_bin[numbers[marks]]),
                hashed(piece.sums[n] for n in _CELL_KEYS),
            )
            piece.sums["is_slow"] = np.searchsorted(slow, own, "right") - np.searchsorted(slow, own)
        for files in self._of_kinds:
            files.remove("bin")

    def _mark_slow_frames(self) -> None:
        files, bins = self._files["spans"], self._frames.bins
        is_slow = np.append(outliers.slow_frames(bins), False) if bins else np.zeros(1, bool)
        for rows in files.blocks():  # The last verdict is for _NO_BIN.
            files.append_to("is_slow", is_slow.take(files.read(rows, "bin")))
        files.remove("bin")


def _sorted(table: Columns, is_paused: Array) -> Columns:
    """Returns the rows that lie in no pause, sorted by purpose, name and duration."""
    order = np.argsort(table["end"] - table["start"])
    for key in (table[name] for name in ("name", "purpose") if name in table):
        if (most := key.max()) > key.min():  # numpy sorts small numbers much faster.
            order = order[np.argsort(key.astype(np.min_scalar_type(most))[order], kind="stable")]
    order = order[~is_paused[order]] if is_paused.any() else order
    return {name: table.pop(name).take(order) for name in list(table)}


def _sums(piece: Columns) -> Columns:
    """Returns a piece's cells. Their rows count from the piece's first."""
    sums, _ = cells.summed(piece, np.zeros(len(piece["start"]), np.intp))
    keys, wanted = cells.name_keys(piece), cells.name_keys(sums)
    return sums | {
        "first_row": np.searchsorted(keys, wanted),
        "end_row": np.searchsorted(keys, wanted, "right"),
    }


def _share_time(piece: _Piece, new: Columns) -> None:
    """Corrects the exclusive times of some new commands and of a piece that they overlap."""
    old = piece.files.part(new, piece.rows)
    busy.shorten(new, old, win_ties=False)
    if busy.shorten(old, new, win_ties=True):
        piece.files.overwrite(piece.rows, "exclusive", old["exclusive"])
        piece.sums = _sums(piece.files.part(cells.USED_COLUMNS, piece.rows))

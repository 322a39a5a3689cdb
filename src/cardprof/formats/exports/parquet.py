"""Parquet tables, partitioned by card and session. docs/guide/export.md fixes their schema."""

import json
import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

from cardprof.analysis.notes.losses import lost_samples
from cardprof.analysis.notes.recording import recording_notes
from cardprof.analysis.notes.samples import noun_of
from cardprof.analysis.profile.frames import SampleStacks, path_batches
from cardprof.analysis.select import keys, span_labels
from cardprof.analysis.select.samples import Samples
from cardprof.analysis.select.selection import Selection, select
from cardprof.analysis.select.spans import chosen_cards, to_session_ns
from cardprof.analysis.select.thread_keys import label_of
from cardprof.analysis.trace import trace_rows
from cardprof.analysis.trace.trace_rows import Traced
from cardprof.common.atomic import replacing
from cardprof.common.errors import CardprofError
from cardprof.common.labels import LABEL_KEYS
from cardprof.common.text import counted
from cardprof.formats import output
from cardprof.results.index.summary import Thread
from cardprof.results.result import Card, Result
from cardprof.results.trace.arrays import Array
from cardprof.results.trace.records import Purpose

try:
    import pyarrow as pa
    from pyarrow import parquet
except ImportError:
    raise CardprofError("Parquet needs pyarrow: pip install 'cardprof[parquet]'") from None

# Spark has no unsigned integers. Texts repeat, so they are kept by number until they are written.
_NUMBER, _TEXT = pa.int64(), pa.dictionary(pa.int32(), pa.string())
_TEXTS = pa.list_(pa.field("element", _TEXT))
_THREAD = {"process": _TEXT, "pid": _NUMBER, "thread": _TEXT, "tid": _NUMBER} | {
    key: _NUMBER if label.is_integer else _TEXT for key, label in LABEL_KEYS.items()
}
_SCHEMAS = {
    "sessions": {"created": pa.timestamp("us", "UTC")}
    | dict.fromkeys(("hostname", "architecture", "linux_release", "command"), pa.string())
    | dict.fromkeys(("event", "unit", "cut_short"), pa.string())
    | dict.fromkeys(("duration_ns", "samples", "lost", "lost_at_least"), _NUMBER),
    "samples": {"event": _TEXT, "time_ns": _NUMBER, "samples": _NUMBER, "period": _NUMBER}
    | _THREAD
    | {"cpu": _NUMBER, "module": _TEXT, "function": _TEXT, "file": _TEXT, "line": _NUMBER}
    | {"category": _TEXT, "task": _TEXT, "frame": _TEXT, "kernel": _TEXT, "stack": _NUMBER}
    | {"stall": _TEXT, "function_where": _TEXT},
    "stacks": {"stack": _NUMBER, "functions": _TEXTS, "modules": _TEXTS, "function_wheres": _TEXTS},
    "commands": {"name": _TEXT, "purpose": _TEXT, "device": _TEXT}
    | dict.fromkeys(("queue", "queued_ns", "start_ns", "end_ns", "bytes"), _NUMBER)
    | _THREAD,
    "calls": {"name": _TEXT} | dict.fromkeys(("start_ns", "end_ns", "status"), _NUMBER) | _THREAD,
}
_ROW_GROUP = 1 << 19

Columns = dict[str, Any]
Lookup = tuple[Sequence[Any], Array]  # Values, and each row's number among them.


def _batches(table: str, columns: dict[str, Array | Lookup]) -> Iterator[Columns]:
    """Yields a table's columns one row group at a time, with each lookup carried out."""
    kinds = _SCHEMAS[table]
    values = {n: _listed(c[0], kinds[n]) for n, c in columns.items() if isinstance(c, tuple)}
    numbers = {n: c[1] if isinstance(c, tuple) else c for n, c in columns.items()}
    for first in range(0, len(next(iter(numbers.values()))), _ROW_GROUP):
        part = {n: c[first : first + _ROW_GROUP].astype(np.int64) for n, c in numbers.items()}
        yield {n: values[n].take(c) if n in values else c for n, c in part.items()}


def _listed(values: Sequence[Any], kind: Any = _TEXT) -> Any:
    """Returns the values as an Arrow array."""
    if kind == _TEXT:
        return pa.array(values, pa.string()).dictionary_encode()
    return pa.array(values, kind)


def _threads(known: Sequence[Thread], numbers: Array) -> dict[str, Array | Lookup]:
    fields = {"process": "process", "pid": "pid", "thread": "name", "tid": "tid"}
    values = {key: [getattr(t, field) for t in known] for key, field in fields.items()}
    values |= {key: [label_of(key, thread) for thread in known] for key in LABEL_KEYS}
    return {key: (of_threads, numbers) for key, of_threads in values.items()}


def _samples(samples: Samples, stacks: SampleStacks) -> Iterator[Columns]:
    card, summary = samples.card, samples.card.index.summary
    columns = _threads(summary.threads, samples.column("thread"))
    columns["event"] = [event.name for event in summary.events], samples.column("event")
    columns["time_ns"] = to_session_ns(card, samples.column("time"))
    columns |= {"samples": samples.column("count"), "period": samples.column("period")}
    for key in ("cpu", "stall", *span_labels.KINDS):
        numbers, values = keys.SAMPLE_KEYS[key].read(card)
        columns[key] = [value[0] for value in values], numbers[samples.rows]
    innermost = stacks.tree["label"][stacks.leaves]
    for key in ("module", "function", "file", "line", "category"):
        columns[key] = [getattr(frame, key) for frame in stacks.frames], innermost
    columns["function_where"] = [frame.where or None for frame in stacks.frames], innermost
    return _batches("samples", columns | {"stack": stacks.leaves})


def _stacks(stacks: SampleStacks) -> Iterator[Columns]:
    lists = {
        "functions": _listed([frame.function for frame in stacks.frames]),
        "modules": _listed([frame.module for frame in stacks.frames]),
        "function_wheres": _listed([frame.where or None for frame in stacks.frames]),
    }
    leaves, done = stacks.distinct, 0
    for labels, bounds in path_batches(stacks.tree, leaves, _ROW_GROUP // 32):
        offsets = bounds.astype(np.int32)
        numbers = leaves[done : (done := done + len(bounds) - 1)]
        yield {"stack": numbers.astype(np.int64)} | {
            name: pa.ListArray.from_arrays(offsets, texts.take(labels), _TEXTS)
            for name, texts in lists.items()
        }


def _traced(table: str, traced: Traced) -> Iterator[Columns]:
    columns = _threads(traced.lists.threads, traced["thread"])
    for name in _SCHEMAS[table].keys() - columns.keys():
        if name.endswith("_ns"):
            columns[name] = traced.session_ns(traced[name.removesuffix("_ns")])
        elif name == "purpose":
            spelt = {purpose.value: purpose.name.lower().replace("_", " ") for purpose in Purpose}
            columns[name] = [spelt.get(number) for number in range(256)], traced[name]
        else:
            is_text = _SCHEMAS[table][name] == _TEXT
            columns[name] = (traced.lists.texts, traced[name]) if is_text else traced[name]
    return _batches(table, columns)


def _session(card: Card) -> Iterator[Columns]:
    summary = card.index.summary
    shared = {
        "created": card.result.folder.manifest.created,
        "hostname": summary.hostname,
        "architecture": summary.architecture,
        "linux_release": summary.linux_release,
        "command": shlex.join(summary.command) or None,
        "cut_short": card.entry.problem or summary.cut_short or None,
        "duration_ns": round(summary.duration_ns * card.clock.rate),
    }
    rows: list[Columns] = [
        {"event": event.name, "unit": "ns" if event.is_time else None, "samples": event.samples}
        | dict(zip(("lost", "lost_at_least"), lost_samples(card, number), strict=True))
        for number, event in enumerate(summary.events)
    ]
    yield {key: [(shared | row).get(key) for row in rows or [{}]] for key in _SCHEMAS["sessions"]}


def _write_table(root: Path, table: str, card: Card, batches: Iterable[Columns]) -> None:
    """Writes one card's part of a table, even without rows, so that a query has a schema."""
    name, session = quote(card.entry.name, ""), quote(card.result.folder.manifest.session, "")
    path, schema = root / table / f"card={name}" / f"session={session}", pa.schema(_SCHEMAS[table])
    with (
        replacing(path / "data.parquet") as file,
        parquet.ParquetWriter(file, schema, compression="zstd", store_schema=False) as writer,
    ):
        for columns in batches:
            writer.write_table(pa.table(columns, schema))
        # Not a column, because a folder that sessions share must keep one schema.
        writer.add_key_value_metadata({"cardprof.notes": json.dumps(recording_notes(card.result))})


def _chosen(card: Card, selection: Selection) -> Samples:
    """Returns a card's selected samples: those of all events, unless one is asked for."""
    events = card.index.summary.events
    of_one_event = replace(selection, event=selection.event or (events[0].name if events else None))
    samples = next(
        (s for s in select(card.result, of_one_event).cards if s.card.whole is card), None
    )
    if samples and not selection.event:
        samples.wanted.pop("event")
    return samples or Samples(card, slice(0, 0))


def write(result: Result, selection: Selection, path: Path) -> list[str]:
    if path == output.STANDARD_OUTPUT or (path.exists() and not path.is_dir()):
        raise CardprofError(f"Parquet is written into a folder, and {path} is not one")
    selected, count = select(result, selection), 0
    notes = selected.notes if selection.event or not selected.count else []
    labellers = {"kernel": trace_rows.by_name, "frame": span_labels.as_frames}
    commands, _ = trace_rows.select(
        result, selection, lambda c: c.index.trace.table("commands"), labellers
    )
    calls, _ = trace_rows.select(result, selection, lambda c: c.index.trace.table("calls"))
    for card in chosen_cards(result, selection):
        samples = _chosen(card, selection)
        count += int(samples.column("count").sum())
        stacks = SampleStacks.of(samples, selection.inline, with_lines=True)
        _write_table(path, "samples", card, _samples(samples, stacks))
        _write_table(path, "stacks", card, _stacks(stacks))
        for table, traced in (("commands", commands), ("calls", calls)):
            _write_table(
                path, table, card, _traced(table, next(t for t in traced if t.card is card))
            )
        _write_table(path, "sessions", card, _session(card))
    session = result.folder.manifest.session
    return [*notes, f"Exported {counted(count, noun_of(selected))} as {session}."]

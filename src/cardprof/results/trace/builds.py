"""Gathers the parts of each program into its builds."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from msgspec import structs

from cardprof.results.trace.arrays import Array
from cardprof.results.trace.context import Context
from cardprof.results.trace.log import Log
from cardprof.results.trace.records import Kind, Part
from cardprof.results.trace.tables import Build
from cardprof.symbols.naming.demangle import kernel_name


def builds(context: Context, events: Array, tids: Array) -> Iterator[tuple[int, Build]]:
    """Yields each build with its program's handle, in order of time.

    A build's preferred multiples are filled in after it was yielded, as its launches tell them.
    """
    rows = np.flatnonzero((events["kind"] == Kind.PROGRAM) | (events["kind"] == Kind.BUILD))
    rows = rows[np.argsort(events["time"][rows], kind="stable")]
    drafts: dict[int, Build] = defaultdict(_empty)
    latest: dict[int, Build] = {}
    for event, tid in zip(events[rows].tolist(), tids[rows].tolist(), strict=True):
        kind, part, _, content, time_ns, program, detail, duration_us = event
        if kind == Kind.BUILD:
            draft, duration_ns = drafts[program], 1000 * duration_us
            # A program that is built again is still made of what it was created from.
            drafts[program] = structs.replace(_empty(), il=draft.il)
            if not (draft.source or draft.il):
                drafts[program].binaries = list(draft.binaries)
            draft.call, draft.thread = context.log.text(content), context.thread(tid)
            draft.start_ns, draft.duration_ns = time_ns - duration_ns, duration_ns
            draft.status = detail
            latest[program] = draft
            yield program, draft
        elif part == Part.NEW:
            drafts[program] = _empty()
            latest.pop(program, None)
        elif part == Part.MULTIPLE:
            if program in latest and (name := context.log.content(content)):
                latest[program].preferred_multiples[kernel_name(name)] = detail
        else:
            _add(context.log, drafts[program], part, content, detail)


def _empty() -> Build:
    return Build("", 0, 0, 0, 0)


def _add(log: Log, build: Build, part: int, content: int, path: int) -> None:
    match part:
        case Part.SOURCE:
            build.source = log.file(content)
        case Part.INCLUDE if identity := log.file(content):
            build.includes[log.text(path)] = identity
        case Part.BINARY if (identity := log.file(content)) and identity not in build.binaries:
            build.binaries.append(identity)
        case Part.IL:
            build.il = log.file(content)
        case Part.OPTIONS:
            build.options = log.text(content)
        case Part.LOG:
            build.log += log.text(content)
        case Part.KERNELS:
            names = (log.content(content) or b"").split(b";")
            build.kernels = [kernel_name(name) for name in names if name]

"""Tells the host where Python's code runs, so that it can mark the stacks that show none."""

import os
from contextlib import suppress

from cardprof.agent.processes.files import FileKeeper
from cardprof.agent.processes.process import Process
from cardprof.agent.python import interpreter
from cardprof.agent.spool.journal import Journal
from cardprof.common.errors import DamagedFile
from cardprof.common.side_band import Mapped
from cardprof.proto.raw_pb2 import Mapping, PythonEvaluator, Record


class Evaluators:
    """Looks once into each file that is named like Python, and each program, which may embed it."""

    def __init__(self, journal: Journal, files: FileKeeper) -> None:
        self._journal, self._files = journal, files
        self._seen: set[str | bytes] = set()

    def record(self, process: Process, mapped: Mapped) -> None:
        mapping, identity = mapped.mapping, mapped.mapping.identity
        is_program = mapping.kind == Mapping.FILE and len(process.code_files) == 1
        key = identity or mapping.path
        if key in self._seen or not (is_program or interpreter.file_name(mapping)):
            return
        with suppress(OSError, OverflowError, DamagedFile):
            kept = self._files.descriptor(identity)
            file = process.open(mapping.path) if kept is None else os.dup(kept)
            try:
                self._seen.add(key)
                if span := interpreter.evaluator_in(file):
                    found = PythonEvaluator(identity=identity, path=mapping.path)
                    found.file_offset, found.size = span.start % 2**64, len(span)
                    self._journal.add(Record(python_evaluator=found))
            finally:
                os.close(file)

"""Has the OpenCL shim keep one launch, and sends that to the host when the program has ended."""

import os
import time
from collections.abc import Mapping as Variables
from contextlib import suppress
from functools import partial

from cardprof.agent.processes.process import Process
from cardprof.agent.processes.tracker import ProcessListener
from cardprof.agent.sources.source import SessionContext, Source
from cardprof.agent.system_calls import SEAL_SHRINK, seals
from cardprof.common import chunks, saved_launch
from cardprof.common.runtimes import SAVED_LAUNCH_LOG
from cardprof.common.saved_launch import Kind
from cardprof.common.side_band import Mapped
from cardprof.common.text import spelt_bytes, text
from cardprof.proto.raw_pb2 import Header, Record

_PATIENCE_S = 60  # For a host that takes nothing from the spool.
_LONGEST_TEXT = 1000


class SavedLaunch(Source, ProcessListener):
    """Of several processes that each save a launch, only the first counts."""

    @classmethod
    def is_wanted(cls, context: SessionContext) -> bool:
        return bool(context.plan.save_launch)

    def __init__(self, context: SessionContext) -> None:
        super().__init__(context)
        self._file: int | None = None
        self._number = context.plan.save_launch_number or 1

    def variables(self) -> Variables[bytes, bytes]:
        wanted = b"%d:%s" % (self._number, self.context.plan.save_launch)
        return {saved_launch.SAVE_VARIABLE.encode(): wanted}

    def describe(self, header: Header) -> None:
        header.save_launch = self.context.plan.save_launch

    def on_mapping(self, process: Process, mapped: Mapped) -> None:
        injection = self.context.injection
        is_ours = injection.is_log(SAVED_LAUNCH_LOG, mapped.mapping.path)
        if is_ours and injection.mailbox and self._file is None:
            with suppress(OSError):  # `stop` then says that nothing was saved.
                self._file = injection.mailbox.open(process, mapped)

    def stop(self, end_ns: int) -> None:
        wanted, note = text(self.context.plan.save_launch), self.context.journal.note
        if self._file is None or not seals(self._file) & SEAL_SHRINK:
            times = f" {self._number:,} times" if self._number > 1 else ""
            note(
                f"No launch was saved, because no OpenCL kernel {wanted} was seen to be "
                f"launched{times}. `cardprof kernels` lists those that were."
            )
            return
        read = partial(os.pread, self._file)
        size = min(os.fstat(self._file).st_size, saved_launch.MOST_BYTES)
        parts = list(saved_launch.parts(read, size))
        texts = {
            part.kind: text(read(min(part.size, _LONGEST_TEXT), part.start))
            for part in parts
            if part.kind in (Kind.KERNEL, Kind.PROBLEM)
        }
        kernel, problem = texts.get(Kind.KERNEL, wanted), texts.get(Kind.PROBLEM)
        if not (problem or any(part.kind == Kind.SIZES for part in parts)):
            problem = "the program ended meanwhile"
        if not (problem or self._send(self._file, parts[-1].start + parts[-1].size)):
            problem = "the spool had no room for it"
        if problem:
            note(f"The launch of {kernel} was not saved: {problem}.")
            return
        data = spelt_bytes(sum(part.size for part in parts if part.kind == Kind.BEFORE))
        note(
            f"A launch of {kernel} was saved with {data} of the program's data, and the program "
            f"waited meanwhile. `cardprof sweep RESULT {kernel}` starts from it."
        )

    def close(self) -> None:
        if self._file is not None:
            os.close(self._file)

    def _send(self, file: int, size: int) -> bool:
        for at in range(0, size, chunks.PART_BYTES):
            end_s = time.monotonic() + _PATIENCE_S
            while self.context.spool.is_crowded():
                if time.monotonic() > end_s:
                    return False
                time.sleep(0.05)
            data = os.pread(file, min(chunks.PART_BYTES, size - at), at)
            self.context.journal.add(Record(saved_launch=data))
        return True

"""Starts the process that reads DWARF, and asks it. Damaged DWARF can crash or hang a reader."""

import os
import signal
import tempfile
from contextlib import suppress
from typing import IO

import msgspec

from cardprof.common.errors import DamagedFile
from cardprof.common.helper_process import Helper
from cardprof.symbols.dwarf.messages import Reply, Request
from cardprof.symbols.elf.elf_file import ElfFile

_BASE_TIMEOUT_S = 60
_BYTES_A_SECOND = 1 << 20
_ADDRESSES_A_SECOND = 100


class ReaderProcess:
    """The process of `reader`, which starts at the first request and again after a crash."""

    def __init__(self) -> None:
        self._helper: Helper | None = None
        # A file that exists only in memory reaches the reader through this one. It has no name, so
        # it disappears however the command ends.
        self._scratch: IO[bytes] | None = None
        self._in_scratch: ElfFile | None = None
        self._copies_made = 0

    def ask(self, file: ElfFile, request: Request) -> Reply:
        """Returns the reply to a request about `file`. Raises DamagedFile or OSError."""
        if file.content is not None:
            request.files.path = self._copy_for_reader(file, file.content)
            request.files.copy_number = self._copies_made
        timeout_s = int(
            _BASE_TIMEOUT_S
            + file.size / _BYTES_A_SECOND
            + len(request.addresses) / _ADDRESSES_A_SECOND
        )
        if not self._helper:
            inherited = [self._scratch.fileno()] if self._scratch else []
            self._helper = Helper("cardprof.symbols.dwarf.reader", pass_fds=inherited)
        assert self._helper.stdin and self._helper.stdout
        with suppress(BrokenPipeError):  # It has ended, and its silence is reported below.
            self._helper.stdin.write(msgspec.json.encode((timeout_s, request)) + b"\n")
            self._helper.stdin.flush()
        if not (line := self._helper.stdout.readline()):
            how_it_ended = self._helper.how_it_ended()
            is_late = self._helper.returncode == -signal.SIGALRM
            self._stop()
            if is_late:
                raise DamagedFile(f"reading it took longer than {timeout_s} seconds")
            raise DamagedFile(f"reading it crashed with {how_it_ended}")
        reply = msgspec.json.decode(line, type=Reply)
        if reply.error:
            raise DamagedFile(reply.error)
        return reply

    def close(self) -> None:
        self._stop()
        if self._scratch:
            self._scratch.close()
        self._scratch = self._in_scratch = None

    def _stop(self) -> None:
        if self._helper:
            self._helper.kill()
            self._helper.communicate()
            self._helper = None

    def _copy_for_reader(self, file: ElfFile, content: bytes) -> bytes:
        """Puts the content into the scratch file, and returns the reader's path for that."""
        if not self._scratch:
            self._stop()  # A reader inherits the descriptor only when it starts.
            self._scratch = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        path = f"/proc/self/fd/{self._scratch.fileno()}"
        if self._in_scratch is not file:
            self._in_scratch = None  # The write may fail.
            with open(self._scratch.fileno(), "wb", closefd=False) as scratch:
                scratch.seek(0)
                scratch.write(content)
                scratch.truncate()
            self._in_scratch = file
            self._copies_made += 1
        return os.fsencode(path)

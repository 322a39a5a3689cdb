"""Starts the profiled program through shims/launch/launch.c, and ends it."""

import errno
import os
import signal
import socket
import struct
import subprocess
import threading
from contextlib import suppress
from dataclasses import dataclass

from cardprof.agent.launch.limits import Limits
from cardprof.agent.processes.users import User
from cardprof.common.errors import CardprofError, ProgramMissing, ProgramNotRunnable
from cardprof.common.native import native_path
from cardprof.common.text import text

GRACE_S = 3.0
_REPORT = struct.Struct("ii")
_READY, _USER, _DIRECTORY = range(3)


@dataclass
class Surroundings:
    """Where, and as whom, an agent runs the programs that it launches."""

    directory: bytes
    environment: dict[bytes, bytes]
    limits: Limits
    user: User | None = None
    # An embedded agent hands on its caller's terminal, process group and these descriptors.
    inherited: tuple[int, ...] | None = None
    group_signal: int = 0  # A signal that reached that whole group, and so the program too.


class Program:
    """Waits, before its first instruction, until `release`."""

    def __init__(self, command: list[bytes], surroundings: Surroundings) -> None:
        if not command or any(b"\0" in word for word in command):
            raise CardprofError("the command is empty, or has a NUL byte")
        self._name, self._surroundings = text(command[0]), surroundings
        self._ended = threading.Event()
        self._detached = surroundings.inherited is None
        self._socket, theirs = socket.socketpair()
        watched, self._lifeline = os.pipe()
        user = surroundings.user
        identity = (user.uid, user.gid, ",".join(map(str, user.groups))) if user else ("-", "", "")
        options = (theirs.fileno(), *surroundings.limits, os.fsdecode(surroundings.directory))
        guard = watched if self._detached else "-"
        passed = (watched,) if surroundings.inherited is None else surroundings.inherited
        output = subprocess.PIPE if self._detached else None
        try:
            self.process = subprocess.Popen(
                [native_path("cardprof-launch"), *map(str, (*options, *identity, guard)), *command],
                env={},
                stdin=subprocess.DEVNULL if self._detached else None,
                stdout=output,
                stderr=output,
                start_new_session=self._detached,
                pass_fds=(theirs.fileno(), *passed),
            )
        except OSError:
            self._socket.close()
            os.close(self._lifeline)
            raise
        finally:
            theirs.close()
            os.close(watched)

    def wait_until_ready(self) -> None:
        step, code = self._report() or (-1, errno.ECHILD)
        if step == _USER:
            raise CardprofError(
                f"cannot change to the run_as user: {os.strerror(code)}; "
                "give the agent CAP_SETUID and CAP_SETGID"
            )
        if step == _DIRECTORY:
            folder = text(self._surroundings.directory)
            raise CardprofError(f"cannot enter {folder}: {os.strerror(code)}")
        if step != _READY:
            raise CardprofError(f"cannot start a process: {os.strerror(code)}")

    def release(self, environment: dict[bytes, bytes]) -> None:
        self._socket.sendall(b"".join(b"%s=%s\0" % pair for pair in environment.items()) + b"\0")
        self._socket.shutdown(socket.SHUT_WR)
        if failure := self._report():
            if failure[1] in (errno.ENOENT, errno.ENOTDIR):
                where = (
                    "or its interpreter does not exist" if "/" in self._name else "is not on PATH"
                )
                raise ProgramMissing(f"cannot run {self._name}: it {where}")
            raise ProgramNotRunnable(f"cannot run {self._name}: {os.strerror(failure[1])}")

    def _report(self) -> tuple[int, int] | None:
        data = self._socket.recv(_REPORT.size, socket.MSG_WAITALL)
        return _REPORT.unpack(data) if data else None

    def wait(self) -> int:
        """The exit code, or minus the signal. Whatever it left running on a card is killed."""
        self._socket.close()
        status = self.process.wait()
        self._ended.set()
        if self._lifeline >= 0:
            os.close(self._lifeline)
            self._lifeline = -1
        return status

    def end(self, first_signal: int) -> None:
        """Asks, and then insists."""
        for number in dict.fromkeys((first_signal, signal.SIGTERM, signal.SIGKILL)):
            if self._ended.is_set():
                return
            with suppress(OSError):
                if self._detached:
                    os.killpg(self.process.pid, number)
                elif number != self._surroundings.group_signal:
                    self.process.send_signal(number)
            self._ended.wait(GRACE_S)

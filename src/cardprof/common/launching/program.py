"""Starts a program through agent/shims/launch/launch.c."""

import errno
import os
import socket
import struct
import subprocess
from collections.abc import Sequence
from typing import NamedTuple

from cardprof.common.errors import CardprofError, ProgramMissing, ProgramNotRunnable
from cardprof.common.launching.caller import Caller
from cardprof.common.native import native_path
from cardprof.common.text import text

_REPORT = struct.Struct("ii")
_READY, _USER, _DIRECTORY = range(3)


def failure_to_run(program: str, code: int) -> CardprofError:
    """Returns the error for an exec that failed with this errno."""
    if code in (errno.ENOENT, errno.ENOTDIR):
        where = "or its interpreter does not exist" if "/" in program else "is not on PATH"
        return ProgramMissing(f"cannot run {program}: it {where}")
    return ProgramNotRunnable(f"cannot run {program}: {os.strerror(code)}")


class Account(NamedTuple):
    uid: int
    gid: int
    groups: Sequence[int]


class Program:
    """A program that waits before its first instruction, until `release`.

    With a `caller`, it inherits from that caller, and shares this process's group. Without one it
    runs as a service's job: in a session of its own, in `directory`, with its output in pipes. It
    is killed when the thread that made it ends.
    """

    def __init__(
        self,
        command: list[bytes],
        caller: Caller | None,
        directory: bytes = b"/",
        account: Account | None = None,
        open_files: int | None = None,
        niceness: int | None = None,
    ) -> None:
        if not command or any(b"\0" in word for word in command):
            raise CardprofError("the command is empty, or has a NUL byte")
        self._name, self._directory = text(command[0]), directory
        self._socket, their_socket = socket.socketpair()
        their_lifeline, self._lifeline = os.pipe()
        options: dict[str, object] = {"s": their_socket.fileno(), "f": open_files, "n": niceness}
        if account:
            options |= {"u": account.uid, "g": account.gid, "G": ",".join(map(str, account.groups))}
        if caller:
            closed = [str(number) for number, copy in enumerate(caller.streams) if copy is None]
            options |= {"i": caller.ignored_signals, "b": caller.blocked_signals}
            options |= {"c": "".join(closed)}
            streams = [subprocess.DEVNULL if copy is None else copy for copy in caller.streams]
            passed = caller.other_descriptors
        else:
            options |= {"l": their_lifeline, "d": os.fsdecode(directory)}
            streams = [subprocess.DEVNULL, subprocess.PIPE, subprocess.PIPE]
            passed = (their_lifeline,)
        words: list[str] = []
        for letter, value in options.items():
            if value is not None:
                words += [f"-{letter}", str(value)]
        try:
            self.process = subprocess.Popen(
                [native_path("cardprof-launch"), *words, "--", *command],
                env={},
                stdin=streams[0],
                stdout=streams[1],
                stderr=streams[2],
                start_new_session=caller is None,
                pass_fds=(their_socket.fileno(), *passed),
            )
        except BaseException:
            self._socket.close()
            os.close(self._lifeline)
            raise
        finally:
            their_socket.close()
            os.close(their_lifeline)

    def wait_until_ready(self) -> None:
        step, code = self._report() or (-1, errno.ECHILD)
        if step == _USER:
            raise CardprofError(
                f"cannot change to the run_as user: {os.strerror(code)}; "
                "give the agent CAP_SETUID and CAP_SETGID"
            )
        if step == _DIRECTORY:
            raise CardprofError(f"cannot enter {text(self._directory)}: {os.strerror(code)}")
        if step != _READY:
            raise CardprofError(f"cannot start a process: {os.strerror(code)}")

    def release(self, environment: dict[bytes, bytes]) -> None:
        """Lets the program run, with this environment. Raises an error if it cannot be executed."""
        self._socket.sendall(b"".join(b"%s=%s\0" % pair for pair in environment.items()) + b"\0")
        self._socket.shutdown(socket.SHUT_WR)
        if failure := self._report():
            raise failure_to_run(self._name, failure[1])

    def _report(self) -> tuple[int, int] | None:
        data = self._socket.recv(_REPORT.size, socket.MSG_WAITALL)
        return _REPORT.unpack(data) if data else None

    def let_go(self) -> None:
        """Makes it exit without running anything, if it has not been released."""
        self._socket.close()

    def wait(self) -> int:
        """Returns the exit code, or minus the signal. The rest of a job's group is then killed."""
        self.let_go()
        status = self.process.wait()
        if self._lifeline >= 0:
            os.close(self._lifeline)
            self._lifeline = -1
        return status

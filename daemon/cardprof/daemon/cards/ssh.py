"""Runs commands on a card through the user's own ssh, with its configuration and keys."""

import re
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from typing import IO

from cardprof.common.errors import CardprofError

_SSH_FAILED = 255
_DESTINATION = re.compile(r"(ssh://)?(?!-)[^\s/]+/?")
# Ctrl-C is for the recorded program, and must not cut the way to it. ssh stays in the terminal's
# process group, where it can ask for a password.
_IGNORING_SIGNALS = ("/bin/sh", "-c", 'trap "" HUP INT QUIT TERM; exec "$@"', "sh")


class Ssh:
    """`destination` is [USER@]HOST, or ssh://[USER@]HOST[:PORT]."""

    def __init__(self, command: str, destination: str) -> None:
        try:
            self._command = shlex.split(command) or ["ssh"]
        except ValueError as error:
            raise CardprofError(f"cannot split --ssh or CARDPROF_SSH into words: {error}") from None
        if not _DESTINATION.fullmatch(destination):
            raise CardprofError(f"{destination!r} is not [USER@]HOST or ssh://[USER@]HOST[:PORT]")
        if not shutil.which(self._command[0]):
            raise CardprofError(
                f"{self._command[0]} is not installed; install OpenSSH's client, or correct --ssh "
                "or CARDPROF_SSH"
            )
        self.destination = destination

    def host_name(self) -> str:
        """Returns the destination's host name, since it may be an alias that only ssh knows."""
        done = subprocess.run([*self._command, "-G", self.destination], capture_output=True)
        lines = done.stdout.decode(errors="replace").splitlines()
        names = (line.split()[1] for line in lines if line.startswith("hostname "))
        name = next(names, self.destination.rpartition("@")[2])
        return f"[{name}]" if ":" in name else name

    def run(self, words: Sequence[str], input: bytes = b"") -> str:
        """Runs a command, and returns its last line, since login scripts may print before it."""
        done = subprocess.run(self._running(words), input=input, capture_output=True)
        if done.returncode:
            raise self.failure(done.returncode, done.stderr)
        return _last_line(done.stdout)

    def open(self, words: Sequence[str], errors: IO[bytes]) -> "subprocess.Popen[bytes]":
        """Starts a command, with pipes for its input and output. Only `kill` ends it early."""
        command = [*_IGNORING_SIGNALS, *self._running(words)]
        return subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors
        )

    def run_on_terminal(self, words: Sequence[str]) -> None:
        """Runs a command on the user's terminal, so that it can ask for a password."""
        if subprocess.run(self._running(words, "-qt")).returncode:
            raise CardprofError(f"the installation on {self.destination} failed, as it says above")

    def failure(self, status: int, errors: bytes) -> CardprofError:
        """Returns the error for a command that ended with this status and standard error."""
        said = _last_line(errors) or f"status {status}"
        if status == _SSH_FAILED:
            return CardprofError(
                f"cannot log in to {self.destination} ({said}); "
                f"`{shlex.join([*self._command, self.destination])}` must work first"
            )
        return CardprofError(f"on {self.destination}: {said}")

    def _running(self, words: Sequence[str], terminal: str = "-T") -> list[str]:
        return [*self._command, terminal, self.destination, shlex.join(words)]


def _last_line(output: bytes) -> str:
    return output.decode(errors="replace").strip().rpartition("\n")[2].strip()

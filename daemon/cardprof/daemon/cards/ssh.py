"""Runs commands on a card through the user's own ssh, with its configuration and keys."""

import shlex
import subprocess
from collections.abc import Sequence

from cardprof.common.errors import CardprofError

_SSH_FAILED, _NOT_FOUND = 255, 127


class CommandMissing(CardprofError):
    """The card has no such program."""


class Ssh:
    def __init__(self, command: str, destination: str) -> None:
        try:
            self._command = shlex.split(command) or ["ssh"]
        except ValueError as error:
            raise CardprofError(f"cannot split --ssh into words: {error}") from None
        if not destination or destination.startswith("-"):
            raise CardprofError(f"{destination!r} is not [USER@]HOST")
        self.destination = destination

    def host_name(self) -> str:
        """Returns the destination's host name, since it may be an alias that only ssh knows."""
        lines = self._start("-G", self.destination).stdout.decode(errors="replace").splitlines()
        names = (line.split()[1] for line in lines if line.startswith("hostname "))
        name = next(names, self.destination.rpartition("@")[2])
        return f"[{name}]" if ":" in name else name

    def run(self, words: Sequence[str], input: bytes = b"") -> str:
        """Runs a command, and returns its last line, since login scripts may print before it."""
        done = self._start(self.destination, shlex.join(words), input=input)
        said = _last_line(done.stderr) or f"status {done.returncode}"
        if done.returncode == _SSH_FAILED:
            raise CardprofError(
                f"cannot log in to {self.destination} ({said}); "
                f"`{shlex.join([*self._command, self.destination])}` must work first"
            )
        if done.returncode:
            kind = CommandMissing if done.returncode == _NOT_FOUND else CardprofError
            raise kind(f"on {self.destination}: {said}")
        return _last_line(done.stdout)

    def run_on_terminal(self, words: Sequence[str]) -> None:
        """Runs a command on the user's terminal, so that it can ask for a password."""
        if subprocess.run([*self._command, "-qt", self.destination, shlex.join(words)]).returncode:
            raise CardprofError(f"the installation on {self.destination} failed, as it says above")

    def _start(self, *arguments: str, input: bytes = b"") -> "subprocess.CompletedProcess[bytes]":
        try:
            return subprocess.run([*self._command, *arguments], input=input, capture_output=True)
        except FileNotFoundError:
            raise CardprofError(
                f"{self._command[0]} is not installed; install OpenSSH's client, or correct --ssh"
            ) from None


def _last_line(output: bytes) -> str:
    return output.decode(errors="replace").strip().rpartition("\n")[2].strip()

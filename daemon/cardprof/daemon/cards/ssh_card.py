"""Reaches the agent of an ssh card, after putting it there if need be.

gRPC connects to a socket on this machine, and each connection is carried by an ssh of its own to
the relay of agent/cardprof/agent/over_ssh. That needs no forwarding, which servers often forbid.
"""

import logging
import os
import socket
import subprocess
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import grpc

from cardprof.common import link
from cardprof.common.errors import CardprofError
from cardprof.common.ssh_cards import READY, SCHEME
from cardprof.daemon.bundles import building
from cardprof.daemon.bundles.bundle import Bundle, architecture_of
from cardprof.daemon.cards.endpoints import Endpoint
from cardprof.daemon.cards.ssh import Ssh

log = logging.getLogger(__name__)

_PART_BYTES = 256 << 10
_ABSENT = b"cardprof-agent: absent from "
# Each script is one line, which any login shell passes on. Its argument is the bundle's stamp.
_FOLDERS = "cache=${XDG_CACHE_HOME:-$HOME/.cache}/cardprof; agent=$cache/agent-$1-$(uname -m); "
_CONNECT = _FOLDERS + (
    'if test -d "$agent"; then touch "$agent"; exec "$agent/bin/cardprof-agent-ssh"; fi; '
    f'echo; echo "{_ABSENT.decode()}$(uname -m)"'
)
_UNPACK = _FOLDERS + (
    'set -e; mkdir -p "$cache"; '
    'find "$cache" -maxdepth 1 -name "agent-*" -mtime +30 -exec rm -rf {} ";" || true; '
    'new=$(mktemp -d "$cache/agent-new-XXXXXX"); trap \'rm -rf "$new"\' EXIT; '
    'tar -xzf - -C "$new"; test -d "$agent" || mv "$new"/* "$agent"'
)
# All channels share one connection, so that a command logs in once.
_CHANNEL_OPTIONS = tuple(
    (
        dict(link.CHANNEL_OPTIONS)
        | {"grpc.use_local_subchannel_pool": 0, "grpc.max_reconnect_backoff_ms": 2000}
    ).items()
)


class _AgentAbsent(CardprofError):
    def __init__(self, machine: str) -> None:
        super().__init__("the agent is gone from the card's cache; record again")
        self.machine = machine


class SshCard:
    """One ssh card, from `connect` until it is closed. `socket_path`'s folder must be private."""

    def __init__(self, name: str, socket_path: Path) -> None:
        self._name, self._address = name, link.unix_address(socket_path)
        self._ssh = Ssh(os.environ.get("CARDPROF_SSH", ""), SCHEME + name[len(SCHEME) :])
        named = os.environ.get("CARDPROF_BUNDLE")
        self._bundle = Bundle(Path(named)) if named else None
        self._stamp = self._bundle.manifest.stamp if self._bundle else building.stamp()
        self._problem = ""
        self._logins: set[subprocess.Popen[bytes]] = set()
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(self._address.removeprefix("unix:"))
        self._listener.listen()
        self._keeper = self._open()  # It keeps the connection between other channels.

    def connect(self, cache: Path, say: Callable[[str], None]) -> Endpoint:
        """Logs in, for however long a password takes, and returns the way to the agent."""
        try:
            login = self._log_in()
        except _AgentAbsent as absent:
            architecture = architecture_of(absent.machine, self._name)
            bundle = self._bundle or building.built(architecture, cache, say)
            bundle.check_architecture(architecture, self._name)
            say(f"Copying the agent to {self._name}.")
            self._ssh.run(["sh", "-c", _UNPACK, "sh", self._stamp], bundle.path.read_bytes())
            login = self._log_in()
        threading.Thread(target=self._accept, args=(login,), daemon=True).start()
        self._keeper.subscribe(lambda _: None, try_to_connect=True)
        return Endpoint(self._name, self._name, self._open, lambda: True, lambda: self._problem)

    def close(self) -> None:
        self._keeper.close()
        with self._listener, suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        for login in list(self._logins):
            self._end(login)

    def _open(self) -> grpc.Channel:
        options = (*_CHANNEL_OPTIONS, ("grpc.default_authority", "localhost"))
        return grpc.insecure_channel(self._address, options)

    def _log_in(self) -> "subprocess.Popen[bytes]":
        """Returns an ssh whose input and output are the agent's."""
        with tempfile.TemporaryFile() as errors:
            login = self._ssh.open(["sh", "-c", _CONNECT, "sh", self._stamp], errors)
            self._logins.add(login)
            assert login.stdout
            while line := login.stdout.readline(_PART_BYTES):  # Login scripts may print first.
                if line.strip() == READY:
                    return login
                if line.startswith(_ABSENT):
                    self._end(login)
                    raise _AgentAbsent(line[len(_ABSENT) :].decode(errors="replace").strip())
            status = login.wait()
            self._end(login)
            errors.seek(0)
            raise self._ssh.failure(status, errors.read())

    def _accept(self, login: "subprocess.Popen[bytes] | None") -> None:
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                threading.Thread(target=self._carry, args=(near, login), daemon=True).start()
                login = None

    def _carry(self, near: socket.socket, login: "subprocess.Popen[bytes] | None") -> None:
        """Carries one connection until either end closes it."""
        with near:
            try:
                login = login or self._log_in()
            except CardprofError as error:
                log.debug("%s", error)
                self._problem = str(error)
                return
            self._problem = "the connection through ssh was lost"
            back = threading.Thread(target=_carry_back, args=(login, near), daemon=True)
            back.start()
            with suppress(OSError, ValueError):
                while login.stdin and (data := near.recv(_PART_BYTES)):
                    login.stdin.write(data)
                    login.stdin.flush()
            login.kill()
            back.join()
            self._end(login)

    def _end(self, login: "subprocess.Popen[bytes]") -> None:
        self._logins.discard(login)
        login.kill()
        login.wait()


def _carry_back(login: "subprocess.Popen[bytes]", near: socket.socket) -> None:
    with suppress(OSError):
        while data := login.stdout.read1(_PART_BYTES):  # type: ignore[union-attr]
            near.sendall(data)
        near.shutdown(socket.SHUT_RDWR)

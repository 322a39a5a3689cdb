"""cardprof-agent-ssh: joins an ssh connection to this user's agent. It imports little."""

import fcntl
import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from cardprof.agent.over_ssh import LOG, RELAYS, SOCKET
from cardprof.common.ssh_cards import READY

_PART_BYTES = 256 << 10


def _folder() -> Path:
    """Returns the server's folder. The nodes of a cluster may share one home."""
    state = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state"
    folder = Path(state, "cardprof", f"ssh-{socket.gethostname()}").absolute()
    folder.mkdir(0o700, parents=True, exist_ok=True)
    return folder


def _start_server(folder: Path) -> "subprocess.Popen[bytes]":
    # Python has changed os.environ by now, and the server hands its own on to programs.
    entries = Path("/proc/self/environ").read_bytes().split(b"\0")
    with open(folder / LOG, "wb") as log:
        return subprocess.Popen(
            [sys.executable, "-m", "cardprof.agent.over_ssh.server", folder],
            env=dict(entry.partition(b"=")[::2] for entry in entries if entry),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )


def _connect(folder: Path) -> socket.socket:
    address = f"/proc/self/fd/{os.open(folder, os.O_PATH)}/{SOCKET}"  # It may have only 107 bytes.
    server = None
    with open(folder / "starting", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        while (link := socket.socket(socket.AF_UNIX)).connect_ex(address):
            link.close()
            server = server or _start_server(folder)
            if server.poll() is not None:
                said = (folder / LOG).read_text(errors="replace").strip().rpartition("\n")[2]
                sys.exit(f"the agent did not start: {said or f'status {server.returncode}'}")
            time.sleep(0.02)
    return link


def _pass_input(link: socket.socket) -> None:
    with suppress(OSError):
        while data := os.read(0, _PART_BYTES):
            link.sendall(data)
    os._exit(0)


def main() -> None:
    try:
        folder = _folder()
        fcntl.flock(os.open(folder / RELAYS, os.O_RDWR | os.O_CREAT, 0o600), fcntl.LOCK_SH)
        link = _connect(folder)
    except OSError as error:
        sys.exit(f"the agent needs a folder of its own, which XDG_STATE_HOME can move: {error}")
    threading.Thread(target=_pass_input, args=(link,), daemon=True).start()
    data = b"\n%s\n" % READY
    with suppress(OSError):
        while data:
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()
            data = link.recv(_PART_BYTES)
    os._exit(0)

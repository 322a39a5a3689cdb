"""Separately started agents and daemons, and a link between them that can be cut."""

import re
import select
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress

import yaml

from support.product import wait_for


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def without_collector(module):
    """A command that runs the module's `main` with Python's garbage collector off."""
    return [sys.executable, "-c", f"import gc; gc.disable(); from {module} import main; main()"]


class Service:
    def __init__(self, spawn, command, log, ready, **options):
        self._start = lambda out: spawn(command, stdout=out, stderr=out, **options)
        self.log, self._ready = log, ready
        self.start()

    def start(self):
        with self.log.open("w") as out:
            self.process = self._start(out)
        wait_for(
            lambda: re.search(self._ready, self.log.read_text()) or self.process.poll() is not None
        )
        assert self.process.poll() is None, self.log.read_text()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def reload(self):
        before = self.log.read_text().count("configuration")
        self.process.send_signal(signal.SIGHUP)
        wait_for(lambda: self.log.read_text().count("configuration") > before)


class Agent(Service):
    """Also adds its card. The host dials `through`, if that is given."""

    def __init__(
        self,
        cardprof,
        spawn,
        name="card",
        port=None,
        through=None,
        prefix=(),
        host="127.0.0.1",
        program=None,
        **settings,
    ):
        self.name, self.port = name, port or free_port()
        self.folder = cardprof.folder / f"{name}-agent"
        self.credentials, self.spool = self.folder / "credentials", self.folder / "spool"
        cardprof.run(
            "card", "add", name, f"{host}:{through or self.port}", "--credentials", self.credentials
        )
        (config := self.folder / "agent.yaml").write_text(yaml.safe_dump(settings))
        bound = host if host == "127.0.0.1" else "0.0.0.0"  # The latter only in its own namespace.
        command = [
            *prefix, *(program or [cardprof.bin / "cardprof-agent"]),
            "--config", config, "--spool", self.spool,
            "--listen", f"{bound}:{self.port}", "--credentials", self.credentials,
        ]  # fmt: skip
        super().__init__(
            spawn,
            command,
            self.folder / "log",
            "listening on",
            env=cardprof.env,
            cwd=cardprof.folder,
        )

    def spooled_bytes(self):
        return sum(path.stat().st_size for path in self.spool.glob("*/*.chunks"))


class Daemon(Service):
    def __init__(self, cardprof, spawn, program=None, **settings):
        self.config = cardprof.folder / "daemon.yaml"
        self.results = cardprof.home / "results"
        self.configure(**settings)
        command = [*(program or cardprof.command()), "daemon", "--config", self.config]
        super().__init__(
            spawn,
            command,
            cardprof.folder / "daemon.log",
            r"listening on .*\.sock",
            env=cardprof.env,
        )

    def configure(self, **settings):
        self.config.write_text(yaml.safe_dump(settings))


class Link:
    """Relays TCP on loopback. `cut` breaks its connections, and `is_up` decides on new ones."""

    def __init__(self, target_port):
        self.is_up = True
        self.target_port = target_port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._open = []
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(
                    target=self._relay, args=self._listener.accept()[:1], daemon=True
                ).start()

    def _relay(self, near):
        with (
            suppress(OSError),
            near,
            socket.create_connection(("127.0.0.1", self.target_port)) as far,
        ):
            self._open.append(near)
            while self.is_up:
                source = select.select([near, far], [], [])[0][0]
                if not (data := source.recv(4096)):
                    return
                (far if source is near else near).sendall(data)

    def cut(self):
        while self._open:
            with suppress(OSError):
                self._open.pop().shutdown(socket.SHUT_RDWR)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut()


def detach(cardprof, *arguments):
    return cardprof.run("record", "--detach", *arguments).stdout.strip()


def listed(cardprof, *arguments):
    return {row["session"]: row for row in cardprof.json("session", "list", *arguments)["rows"]}


def isolated_card(cardprof, spawn, private):
    """An agent whose network and folder `private` are its own. From then on, `cardprof` runs in a
    third namespace, joined to the agent's by a veth pair. Returns the agent's `private`."""
    private.mkdir()
    hide = f'mount -t tmpfs none {private} && exec "$@"'
    prefix = ("unshare", "--mount", "--net", "sh", "-c", hide, "sh")
    agent = Agent(cardprof, spawn, prefix=prefix, host="10.77.0.2", directory=str(private))
    holder = spawn(
        ["unshare", "--net", "sh", "-c", "echo; exec cat"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    )
    holder.stdout.readline()
    host, card = (["nsenter", f"--net=/proc/{p.pid}/ns/net"] for p in (holder, agent.process))
    pair = f"ip link add wire type veth peer name wire netns {agent.process.pid}"
    subprocess.run([*host, *pair.split()], check=True)
    for side, address in (host, "10.77.0.1/24"), (card, "10.77.0.2/24"):
        script = f"ip address add {address} dev wire && ip link set wire up"
        subprocess.run([*side, "sh", "-c", script], check=True)
    cardprof.prefix = host
    return type(private)(f"/proc/{agent.process.pid}/root{private}")

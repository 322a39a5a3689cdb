"""What being prepared costs a server between sessions, in speed and in memory.

python bench/prepared.py [SESSIONS] [-- COMMAND...]

The server is bench/tiny_server.c, on the OpenCL runtime that the environment chooses, or else any
COMMAND that prints a line when it is ready, and the seconds of some work for each line that it
reads. Several copies take short turns, and each turn is compared with the unprepared copy's turn in
the same round.
"""

import random
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from statistics import median, quantiles

import psutil
from measuring import CARDPROF, HERE, run, scratch, verdict

_ROUNDS, _MOST_SLOWDOWN = 60, 1.01
_COPIES = 3  # Two processes of one program differ by more than the cost that is measured.
_MOST_GROWTH_BYTES = 1 << 20
_WAYS = ("alone", "prepared", "prepared, after sessions")


class Server:
    def __init__(self, command: list[str], way: str, running: ExitStack) -> None:
        command = command if way == "alone" else [str(CARDPROF), "run", "--", *command]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = running.enter_context(subprocess.Popen(command, text=True, **pipes))
        running.callback(self.process.kill)

    def work(self) -> float:
        print(3, file=self.process.stdin, flush=True)
        return float(self.process.stdout.readline())

    def be_recorded(self, output: Path) -> None:
        waiting = ("--while", "--", "sh", "-c", "echo; read line")
        command = [CARDPROF, "record", "-q", "-o", output, "--pid", str(self.process.pid), *waiting]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as session:
            session.stdout.readline()
            self.work()
            session.communicate(b"\n")

    def memory_bytes(self) -> int:
        """Returns its private memory, and all that its logs take."""
        links = Path(f"/proc/{self.process.pid}/fd").iterdir()
        logs = [link.stat().st_blocks for link in links if "cardprof-" in str(link.readlink())]
        memory = psutil.Process(self.process.pid).memory_info()
        return int(memory.rss - memory.shared + 512 * sum(logs))


def measure(command: list[str], sessions: int, folder: Path) -> None:
    with ExitStack() as running:
        servers = {way: [Server(command, way, running) for _ in range(_COPIES)] for way in _WAYS}
        everyone = [server for copies in servers.values() for server in copies]
        for server in everyone:
            server.process.stdout.readline()
        first, *others = servers[_WAYS[-1]]
        for number, server in enumerate(others):
            server.be_recorded(folder / f"other{number}")
        sizes = []
        for number in range(sessions):
            first.be_recorded(folder / f"session{number}")
            sizes.append(first.memory_bytes())
        rounds = [
            {server: server.work() for server in random.sample(everyone, len(everyone))}
            for _ in range(_ROUNDS)
        ]
    times = {way: [median(each[s] for s in servers[way]) for each in rounds] for way in _WAYS}
    for way in _WAYS[1:]:
        low, ratio, high = quantiles(a / b for a, b in zip(times[way], times["alone"], strict=True))
        figure = f"{ratio:.3f} times (quartiles {low:.3f} and {high:.3f})"
        verdict(way, figure, ratio <= _MOST_SLOWDOWN, f"at most {_MOST_SLOWDOWN}")
    settled = sessions // 10
    growth = sizes[-1] - sizes[settled]
    verdict(
        f"memory from session {settled + 1} to {sessions}",
        f"{growth / 1e3:+,.0f} KB, to {sizes[-1] / 1e6:.1f} MB",
        growth <= _MOST_GROWTH_BYTES,
        "flat",
    )


if __name__ == "__main__":
    words = [*sys.argv[1:], "--"]
    count, given = words[: words.index("--")], words[words.index("--") + 1 : -1]
    with scratch() as temporary:
        if not given:
            given = [str(temporary / "server")]
            run("cc", "-O2", HERE / "tiny_server.c", "-o", given[0], "-lOpenCL")
        measure(given, int(count[0]) if count else 100, temporary)

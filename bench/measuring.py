"""What the benchmarks share: running whole processes, and saying whether a goal was met."""

import json
import os
import resource
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from cardprof.common import chunks
from cardprof.proto.raw_pb2 import Chunk

HERE = Path(__file__).resolve().parent
CARDPROF = str(Path(sys.executable).parent / "cardprof")
PERF = ("perf", "--buildid-dir", "perf-cache")
_MEMORY_CAP = 8 << 30  # An uncapped `perf report` can take the machine down.


@dataclass
class Run:
    """What one run of a command cost, and what it printed."""

    wall_s: float
    cpu_s: float  # With its children.
    self_cpu_s: float
    peak_mb: float
    output: str


def run(*command: object, keep_output: bool = True) -> Run:
    """Runs and measures a command. If it fails, the benchmark ends."""
    with tempfile.TemporaryFile("w+", errors="replace") as out, tempfile.TemporaryFile("w+") as err:
        began = time.monotonic()
        process = subprocess.Popen(list(map(str, command)), stdout=out, stderr=err)
        resource.prlimit(process.pid, resource.RLIMIT_DATA, (_MEMORY_CAP, _MEMORY_CAP))
        os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
        wall_s, self_cpu_s = time.monotonic() - began, cpu_s(process.pid)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        for file in (out, err):
            file.seek(0)
        if process.returncode:
            sys.exit(f"{command} failed:\n{err.read()}")
        output = out.read() if keep_output else ""
        return Run(
            wall_s, usage.ru_utime + usage.ru_stime, self_cpu_s, usage.ru_maxrss / 1024, output
        )


def rows(*arguments: object) -> Any:
    """Returns the JSON rows of a cardprof command."""
    return json.loads(run(CARDPROF, *arguments, "--format", "json").output)["rows"]


def keep_only_raw_data(result: str) -> None:
    """Deletes a result's index and the names found, so that the next report does all the work."""
    shutil.rmtree(Path(result, "index"))
    if (found := Path(result, "found")).exists():
        shutil.rmtree(found)


def sample_bytes(result: Path | str) -> int:
    """Returns how many bytes of a result's raw data hold its samples."""
    with Path(result, "raw/0.chunks").open("rb") as file:
        frames = chunks.read_frames(file)
        return sum(len(frame) for chunk, frame in frames if chunk.source == Chunk.SAMPLES)


def cpu_s(pid: int) -> float:
    times = psutil.Process(pid).cpu_times()
    return times.user + times.system


def peak_mb(pid: int) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


@contextmanager
def scratch() -> Iterator[Path]:
    """Changes to a temporary folder, with a cardprof home of its own."""
    with tempfile.TemporaryDirectory(prefix="cardprof-bench-") as name:
        os.chdir(name)
        os.environ["CARDPROF_HOME"] = f"{name}/home"
        model = Path("/proc/cpuinfo").read_text().partition("model name")[2].split("\n")[0]
        print(f"{os.cpu_count()} CPUs{model.strip()}; Linux {os.uname().release}")
        yield Path(name)


@contextmanager
def service(*command: object, ready: str = "listening on") -> Iterator["subprocess.Popen[bytes]"]:
    with tempfile.NamedTemporaryFile() as log:
        process = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log)
        try:
            while ready not in (said := Path(log.name).read_text()):
                if process.poll() is not None:
                    sys.exit(said)
                time.sleep(0.1)
            yield process
        finally:
            process.terminate()
            process.wait()


@contextmanager
def agent(*flags: object, name: str = "bench") -> Iterator["subprocess.Popen[bytes]"]:
    """Runs an agent on loopback, and adds it as a card."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    run(CARDPROF, "card", "add", name, address, "--credentials", keys := f"{name}-keys")
    with service(
        f"{CARDPROF}-agent", "--listen", address, "--credentials", keys, *flags
    ) as process:
        yield process


@contextmanager
def through_daemon() -> Iterator[None]:
    """Runs a daemon, which then serves `--card bench`."""
    with agent(), service(CARDPROF, "daemon"):
        yield


def with_frame_pointers(name: str) -> Path:
    """Compiles one of the programs beside this file."""
    flags = ("-O1", "-fno-omit-frame-pointer", "-fno-optimize-sibling-calls")
    run("cc", *flags, HERE / f"{name}.c", "-o", name)
    return Path(name).absolute()


def verdict(what: str, figure: str, is_met: bool, goal: str) -> None:
    print(f"{'met   ' if is_met else 'MISSED'}  {what}: {figure} (goal: {goal})")

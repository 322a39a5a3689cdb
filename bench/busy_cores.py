"""The default call graph with every core busy: losses, and the agent's CPU time and memory.

Usage: busy_cores.py [SECONDS [RECORD-FLAGS...]]
It needs cc, but no perf. Run as root, it also measures the user nobody, with the usual limit of
8 MB on locked memory. That user must be able to read the installation.
"""

import os
import re
import resource
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil
from measuring import CARDPROF, HERE, cpu_s, peak_mb, rows, run, sample_bytes, scratch, verdict

DEPTH = 120  # About 14 KB of stack, as PyTorch has.
NOBODY, USUAL_LOCKED_BYTES = 65534, 8 << 20
_RING = re.compile(r"\[perf_event\]\nSize: +(\d+).*?\nRss: +(\d+)", re.S)


class Look(NamedTuple):
    """The CPU seconds of the program, the agent and the host so far, and the agent's memory."""

    program_s: float
    agent_s: float
    host_s: float
    resident_mb: float  # At its peak.
    rings_mb: float  # The part of the rings that Linux does not count as resident.


def look(host: psutil.Process) -> Look | None:
    """Returns the figures now, or None unless the program runs."""
    with suppress(psutil.Error, OSError, StopIteration, IndexError):
        family = host.children(recursive=True)
        program = next(p for p in family if p.name() == "busy_cores")
        agent = next(p for p in family if "cardprof.agent.embedded" in " ".join(p.cmdline()))
        rings = _RING.findall(Path(f"/proc/{agent.pid}/smaps").read_text())
        rings_mb = sum(int(size) - int(resident) for size, resident in rings) * 1024 / 1e6
        times = (cpu_s(process.pid) for process in (program, agent, host))
        return Look(*times, peak_mb(agent.pid), rings_mb)  # type: ignore[call-arg]
    return None


def measure(who: str, uid: int | None, seconds: float, flags: list[str]) -> None:
    folder = Path(who).absolute()
    folder.mkdir()
    folder.chmod(0o777)
    program = (folder.parent / "busy_cores", len(os.sched_getaffinity(0)), seconds, DEPTH)
    command = [CARDPROF, "record", "-q", "-o", "result", *flags, "--", *map(str, program)]
    if uid is not None:
        locked = min(USUAL_LOCKED_BYTES, resource.getrlimit(resource.RLIMIT_MEMLOCK)[1] % 2**64)
        user = (f"--reuid={uid}", f"--regid={uid}", "--clear-groups")
        command = ["prlimit", f"--memlock={locked}", "setpriv", *user, *command]
    variables = os.environ | {"HOME": str(folder), "CARDPROF_HOME": str(folder / "home")}
    looks = []
    with subprocess.Popen(command, cwd=folder, env=variables) as host:
        while host.poll() is None:
            time.sleep(0.5)
            looks.append(look(psutil.Process(host.pid)))
    if host.returncode or len(seen := list(filter(None, looks))) < 3:
        sys.exit(f"the recording as {who} failed, or was too short")
    first, last = seen[1], seen[-1]  # The first half second has the cost of starting.
    sampled_s = last.program_s - first.program_s
    row = rows("info", folder / "result")[0]
    print(f"As {who}: {row['samples']:,} samples, call graph {row['call_graph']}")
    verdict("lost samples", str(row["lost"]), row["lost"] == 0, "none")
    whole = 1 - row["cut_stacks"] / row["samples"]
    verdict("whole stacks", f"{whole:.2%}", whole >= 0.99, "99%")
    share, hosts = (last.agent_s - first.agent_s) / sampled_s, last.host_s - first.host_s
    figure = f"{share:.2%} of the sampled time; the host took {hosts / sampled_s:.2%}"
    verdict("the agent's CPU time", figure, share <= 0.03, "at most 3%, and 1% as the aim")
    memory = last.resident_mb + last.rings_mb
    figure = f"{memory:.1f} MB, of which {last.resident_mb:.1f} MB count as resident"
    verdict("the agent's memory with its rings", figure, memory <= 64, "at most 64 MB")
    size = sample_bytes(folder / "result") / row["samples"]
    verdict("bytes a sample", f"{size:.0f}", size <= 250, "at most 250")


def main() -> None:
    seconds, flags = float(sys.argv[1]) if sys.argv[1:] else 10, sys.argv[2:]
    with scratch() as folder:
        folder.chmod(0o755)
        run("cc", "-O2", "-pthread", HERE / "busy_cores.c", "-o", "busy_cores")
        measure("user" if os.geteuid() else "root", None, seconds, flags)
        if not os.geteuid() and shutil.which("setpriv"):
            measure("nobody", NOBODY, seconds, flags)


if __name__ == "__main__":
    main()

"""What tracing and sampling cost a CUDA program, beside ncu. It needs an NVIDIA GPU, and nvcc.

python bench/gpu.py                     slowdowns and start-up
python bench/gpu.py ANALYSIS [SECONDS]  memory over one long session, of 300 s by default
"""

import shutil
import subprocess
import sys
import time
from contextlib import suppress
from statistics import median

import psutil
from measuring import CARDPROF, HERE, rows, scratch, verdict

_ROUNDS, _AMOUNT = 3, 60
_LAUNCHES = {"long": 5, "waited": 5, "short": 100, "prompt": 100}  # For each unit of the amount.
_TITLES = {
    "long": "1 ms kernels",
    "waited": "1 ms kernels, each waited for",
    "short": "10 us kernels",
    "prompt": "10 us kernels, each waited for",
}
_NCU_METRICS = (
    "sm__warps_active.avg.pct_of_peak_sustained_active,dram__bytes_read.sum,dram__bytes_write.sum,"
    "l1tex__data_bank_conflicts_pipe_lsu_mem_shared.sum"
)


def _record(analysis: str) -> list[str]:
    shutil.rmtree("result", ignore_errors=True)
    return [CARDPROF, "record", "-o", "result", "--analysis", analysis, "--"]


def _times_ms(prefix: list[str], amount: int) -> dict[str, float]:
    """Returns the times of a launch in each phase, of CUDA's start, and of all around them."""
    began = time.monotonic()
    done = subprocess.run([*prefix, "./work", "cost", str(amount)], capture_output=True, check=True)
    lines = (line.split() for line in done.stdout.decode().splitlines() if line[:1].islower())
    times = {name: float(ms) for name, ms in lines}
    times["around"] = 1000 * (time.monotonic() - began) - sum(times.values())
    return times | {name: times[name] / (count * amount) for name, count in _LAUNCHES.items()}


def slowdowns() -> None:
    ways = ("alone", "hotspots", "gpu-hotspots", "gpu-counters")
    runs: dict[str, list[dict[str, float]]] = {way: [] for way in ways}
    for _ in range(_ROUNDS):
        for way in ways:
            runs[way].append(_times_ms([] if way == "alone" else _record(way), _AMOUNT))
    if shutil.which("ncu"):
        runs["ncu"] = [_times_ms(["ncu", "--clock-control=none", f"--metrics={_NCU_METRICS}"], 1)]
    times = {
        way: {k: median(r[k] for r in rounds) for k in rounds[0]} for way, rounds in runs.items()
    }
    alone = times.pop("alone")
    print(", ".join(f"{_TITLES[name]}: {1000 * alone[name]:,.1f} us alone" for name in _TITLES))
    for way, taken in times.items():
        for name, title in _TITLES.items():
            ratio = taken[name] / alone[name]
            figure = f"{ratio:.4f} times, {1000 * (taken[name] - alone[name]):+,.1f} us a launch"
            if way == "ncu" or name in ("short", "prompt"):
                print(f"        {way}, {title}: {figure}")
            else:
                verdict(f"{way}, {title}", figure, ratio <= 1.02, "at most 1.02")
        print(
            f"        {way}, start-up: {taken['start'] - alone['start']:+,.0f} ms in the program, "
            f"{taken['around'] - alone['around']:+,.0f} ms before and after it"
        )


def _role(process: psutil.Process) -> str:
    words = " ".join(process.cmdline())
    roles = {"gpu.nvidia.helper": "helper", "embedded": "agent", " record ": "host"}
    return next((role for mark, role in roles.items() if mark in words), "program")


def memory(analysis: str, seconds: int) -> None:
    """Prints the peak in each tenth of the session, and compares the second with the last."""
    command = [*_record(analysis), "./work", "busy", str(seconds)]
    sizes: dict[str, list[float]] = {}
    with psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as record:
        record.stdout.readline()
        end = time.monotonic() + seconds - 1
        while time.monotonic() < end:
            for process in (record, *record.children(recursive=True)):
                with suppress(psutil.NoSuchProcess):
                    sizes.setdefault(_role(process), []).append(process.memory_info().rss / 1e6)
            time.sleep(0.5)
    for role, megabytes in sizes.items():
        tenth = len(megabytes) // 10
        early, late = max(megabytes[tenth : 2 * tenth]), max(megabytes[-tenth:])
        figure = ", ".join(f"{max(megabytes[n * tenth :][:tenth]):.1f}" for n in range(10)) + " MB"
        verdict(f"{analysis}, memory of the {role}", figure, late <= 1.05 * early, "within 5%")
    print(rows("info", "result")[-1]["samples"], "samples")
    for span in ("0:5", f"{seconds - 5}:"):  # A clock that drifts would show here.
        (row,) = rows("kernels", "result", "--kernel", "heavy", "--time", span)
        print(f"seconds {span}: {row['count']} launches, active SMs {row.get('active_sms')}")


if __name__ == "__main__":
    with scratch():
        source = HERE.parent / "tests/programs/gpu/work.cu"
        subprocess.run(["nvcc", "-arch=native", source, "-lcuda", "-o", "work"], check=True)
        subprocess.run(["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"])
        if len(sys.argv) > 1:
            memory(sys.argv[1], int(sys.argv[2]) if len(sys.argv) > 2 else 300)
        else:
            slowdowns()

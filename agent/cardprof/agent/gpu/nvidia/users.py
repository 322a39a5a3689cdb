"""A helper that asks NVML which processes are on each GPU, until its input is closed.

For each answer that it has not given before, it prints the fields of `sharing.Users` as a line of
JSON. It loads no part of CUDA, so it is never among those processes.
"""

import json
import select
import sys
import time
from typing import Any

import pynvml

_INTERVAL_S = 0.25
_RECENT_S = 1.0  # The driver looks at who is working several times in this span.
_MOST_ANSWERS = 4096


def _working(handle: Any) -> set[int]:
    try:
        since_us = int((time.time() - _RECENT_S) * 1e6)
        samples = pynvml.nvmlDeviceGetProcessUtilization(handle, since_us)
    except pynvml.NVMLError:  # It also says so if nobody has worked.
        return set()
    return {sample.pid for sample in samples if sample.smUtil}


def _watch() -> None:
    pynvml.nvmlInit()
    count, handles = pynvml.nvmlDeviceGetCount(), {}
    for number in range(count):
        try:
            handle = pynvml.nvmlDeviceGetHandleByIndex(number)
        except pynvml.NVMLError_NoPermission:  # Then the program cannot use it either.
            continue
        name = pynvml.nvmlDeviceGetName(handle)
        handles[name if count == 1 else f"{name} (number {number} in nvidia-smi)"] = handle
    given: set[str] = set()
    while len(given) < _MOST_ANSWERS:
        for name, handle in handles.items():
            present = {each.pid for each in pynvml.nvmlDeviceGetComputeRunningProcesses(handle)}
            working = _working(handle) & present if len(present) > 1 else set()
            if (answer := json.dumps([name, sorted(present), sorted(working)])) not in given:
                given.add(answer)
                print(answer, flush=True)
        if select.select([sys.stdin], [], [], _INTERVAL_S)[0]:
            return


if __name__ == "__main__":
    try:
        _watch()
    except pynvml.NVMLError as error:
        sys.exit(f"NVML: {error}")

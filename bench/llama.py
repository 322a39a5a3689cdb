"""What recording costs a small Llama's training step. It needs a GPU, torch and transformers.

python bench/llama.py [eager|compile|graphs]...

The step is bound by the CPU, and a virtual machine's CPUs change their speed by more than the cost
that is measured here. So each way of running it is a process, the processes take short turns on one
CPU, and each turn is compared with the turn of the unrecorded program in the same round.
"""

import os
import random
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from statistics import quantiles

from measuring import CARDPROF, HERE, scratch, verdict

_PROGRAM = HERE.parent / "tests/programs/gpu/llama.py"
_ROUNDS, _STEPS_A_TURN = 24, 3
_MOST_SLOWDOWN = 1.15
_PEER = "torch.profiler"
_MOST_OF_PEER = {"eager": 0.8, "compile": 0.9, "graphs": 1.05}
# The options of `record`. The repeats show the noise, and the rest where the cost arises.
WAYS = {
    "alone": None,
    "alone again": None,
    "default": (),
    _PEER: None,
    "default again": (),
    "CPU samples only": ("--no-inject",),
    "tracing only": ("-F", "1"),
    "tracing without stacks": ("-F", "1", "--env", "CARDPROF_LAUNCH_STACKS=0"),
    "no Python frames in samples": ("--no-python-frames",),
}


class Trainer:
    """A process that trains whenever it is given a turn."""

    def __init__(self, mode: str, way: str, running: ExitStack) -> None:
        command = [
            sys.executable,
            str(_PROGRAM),
            mode,
            "profiled-turns" if way == _PEER else "turns",
        ]
        if (options := WAYS[way]) is not None:
            command = [CARDPROF, "record", "-o", f"{mode} {way}", *options, "--", *command]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        self._process = running.enter_context(subprocess.Popen(command, text=True, **pipes))
        self._pid = 0
        self.seconds: list[float] = []

    def await_start(self) -> None:
        self._pid = int(self._process.stdout.readline() or sys.exit(f"{_PROGRAM} did not start"))

    def take_turn(self, cpu: int) -> None:
        """Runs some steps. The two threads that launch kernels never run at once."""
        for thread in Path(f"/proc/{self._pid}/task").iterdir():
            with suppress(FileNotFoundError):
                if thread.name == str(self._pid) or "autograd" in (thread / "comm").read_text():
                    os.sched_setaffinity(int(thread.name), {cpu})
        print(_STEPS_A_TURN, file=self._process.stdin, flush=True)
        self.seconds.append(float(self._process.stdout.readline()))

    def stop(self) -> None:
        self._process.stdin.close()


def measure(mode: str) -> None:
    cpus = sorted(os.sched_getaffinity(0))
    with ExitStack() as running:
        ways = list(WAYS) if mode == "eager" else list(WAYS)[:4]
        trainers = {way: Trainer(mode, way, running) for way in ways}
        for trainer in trainers.values():
            trainer.await_start()
        for number in range(_ROUNDS):
            for trainer in random.sample(list(trainers.values()), len(trainers)):
                trainer.take_turn(cpus[number % len(cpus)])
        for trainer in trainers.values():
            trainer.stop()
    for way, trainer in trainers.items():
        pairs = zip(trainer.seconds, trainers["alone"].seconds, strict=True)
        low, ratio, high = quantiles(seconds / alone for seconds, alone in pairs)
        step_ms = 1000 * quantiles(trainer.seconds)[1]
        figure = f"{ratio:.3f} times (quartiles {low:.3f} and {high:.3f}), {step_ms:.2f} ms a step"
        if (mode, way) == ("eager", "default"):
            verdict(f"{mode}, {way}", figure, ratio <= _MOST_SLOWDOWN, f"at most {_MOST_SLOWDOWN}")
        else:
            print(f"        {mode}, {way}: {figure}")
    pairs = zip(trainers["default"].seconds, trainers[_PEER].seconds, strict=True)
    low, ratio, high = quantiles(ours / peers for ours, peers in pairs)
    figure, most = f"{ratio:.3f} times (quartiles {low:.3f} and {high:.3f})", _MOST_OF_PEER[mode]
    verdict(f"{mode}, default against {_PEER}", figure, ratio <= most, f"at most {most}")


if __name__ == "__main__":
    with scratch():
        subprocess.run(["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"])
        for chosen in sys.argv[1:] or ["eager"]:
            measure(chosen)

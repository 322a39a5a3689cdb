"""Recordings of NVIDIA GPUs: made on this machine, or replayed from tests/data/gpu."""

import csv
import importlib.util
import json
import os
import shutil
import subprocess
import sys
from functools import cache

import pytest

from support import gpu_captures, needs
from support.product import Cardprof, Recording

SOURCES = needs.PROGRAMS / "gpu"
CAPTURES = needs.ROOT / "tests/data/gpu"
HOTSPOTS, COUNTERS, KERNELS = (
    ("--analysis", f"gpu-{n}") for n in ("hotspots", "counters", "kernels")
)
NCU_METRICS = {
    "l1tex__data_bank_conflicts_pipe_lsu_mem_shared.sum": "bank_conflicts",
    "dram__bytes_read.sum": "dram_read_bytes",
    "dram__bytes_write.sum": "dram_write_bytes",
    "sm__warps_active.avg.pct_of_peak_sustained_active": "occupancy",
}
_OPENCL = ("--env", "OCL_ICD_FILENAMES=libnvidia-opencl.so.1", "--env", "OCL_ICD_VENDORS=/dev/null")
_NEEDS = {"training": ("torch", "triton"), "nvrtc": ("cupy",), "workers": ("torch",)}
_NEEDS |= {"llama-kernels": ("torch", "transformers"), "nvrtc-lines": ("cupy",)}
_NEEDS |= {"llama": ("torch", "transformers"), "cupy": ("cupy",), "jax": ("jax",)}
_STATUSES = {"fault": 134, "killed": 137}
_ASKED = "sm__inst_executed_realtime,dram__bytes_read.sum.pct_of_peak_sustained_elapsed"
_CHOSEN = (
    "--kernel",
    "sc*",
    "--kernel",
    "sums<48, 256>",
    "--launches",
    "3",
    "-e",
    "sm__inst_executed",
)
# The options, and the command.
SCENES = {
    "pair": (HOTSPOTS, "./work pair 100"),
    "known-hotspots": (HOTSPOTS, "./known_answers"),
    "known-counters": (COUNTERS, "./known_answers"),
    "asked": (("-e", _ASKED), "./known_answers 3"),
    "opencl": ((*COUNTERS, *_OPENCL), "./known_answers_opencl"),
    "everything-hotspots": (HOTSPOTS, "./work everything"),
    "everything-counters": ((*COUNTERS, "--gpu-interval", "0.0005"), "./work everything"),
    "shared": (COUNTERS, "./work pair 10"),
    "fault": (HOTSPOTS, "./work fault"),
    "abrupt": (HOTSPOTS, "./work abrupt"),
    "killed": ((), "./work killed"),
    "workers": ((), "python workers.py"),
    "training": (HOTSPOTS, "python training.py"),
    "nvrtc": (HOTSPOTS, "python compiled.py"),
    "nvrtc-lines": ((*HOTSPOTS, "--jit-lines"), "python compiled.py"),
    "llama": (HOTSPOTS, "python llama.py eager 1"),
    "cupy": ((), "python arrays.py cupy"),
    "jax": ((), "python arrays.py jax"),
    "sites": (HOTSPOTS, "./sites"),
    "measured": (KERNELS, "./measured"),
    "chosen": (_CHOSEN, "./measured"),
    "driver-only": ((*KERNELS, "--capture-range", "brief"), "python driver_only.py"),
    "llama-kernels": (KERNELS, "python llama.py eager 12"),
}
_WITH_STACKS = ("llama", "sites", "measured")


def toolkit():
    """CUDA's headers, libraries and compiler from PyPI."""
    return next(needs.fetched("cuda").glob("lib/*/site-packages/nvidia/cu13"))


def build_stand_in(output, *options):
    """Compiles the stand-in for CUPTI, or its program."""
    flags = ("-std=gnu2x", "-D_GNU_SOURCE", f"-I{needs.ROOT}/agent/shims")
    source = needs.PROGRAMS / "cuda_stand_in.c"
    subprocess.run(["cc", *flags, source, *options, "-ldl", "-lpthread", "-o", output], check=True)


def line_of(source, words):
    lines = (SOURCES / source).read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if words in line)


class Replayed:
    def __init__(self, folder):
        self.cardprof = Cardprof(folder)
        self.scene = cache(self._scene)

    def _scene(self, name):
        return Recording(self.cardprof, shutil.copytree(CAPTURES / name, self.cardprof.new_path()))

    def ncu(self):
        return json.loads((CAPTURES / "ncu.json").read_text())

    def torch_profiler(self):
        return json.loads((CAPTURES / "torch_profiler.json").read_text())

    def operators(self):
        return json.loads((CAPTURES / "operators.json").read_text())


class Live:
    """With CARDPROF_NEW_CAPTURES=FOLDER, it also writes what tests/data/gpu holds."""

    def __init__(self, folder):
        if not (os.path.exists("/dev/nvidiactl") and shutil.which("nvcc")):
            pytest.skip("needs an NVIDIA GPU, and nvcc")
        self.folder, self.cardprof = folder, Cardprof(folder)
        self.cardprof.env["PATH"] = f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
        self.scene = cache(self._scene)
        self._kept = os.environ.get("CARDPROF_NEW_CAPTURES")
        shutil.copytree(SOURCES, folder, dirs_exist_ok=True)
        nvcc = ("nvcc", "-arch=native", "-lineinfo", "-lcuda")
        builds = [
            subprocess.Popen([*nvcc, f"{name}.cu", "-o", name], cwd=folder)
            for name in ("known_answers", "work")
        ]
        builds += [
            subprocess.Popen([*nvcc, "-g", "-O2", f"{name}.cu", "-o", name], cwd=folder)
            for name in ("sites", "measured")
        ]
        assert not any(build.wait() for build in builds)

    def need(self, *modules):
        for module in modules:
            if not importlib.util.find_spec(module):
                pytest.skip(f"needs {module}")

    def _scene(self, name):
        options, command = SCENES[name]
        self.need(*_NEEDS.get(name, ()))
        if name == "opencl":
            source = SOURCES / "known_answers_opencl.c"
            if subprocess.run(
                ["cc", source, "-o", command, "-lOpenCL"], cwd=self.folder
            ).returncode:
                pytest.skip("needs OpenCL's headers and loader")
        other = None
        if name == "shared":
            other = subprocess.Popen(
                ["./work", "busy", "60"], cwd=self.folder, stdout=subprocess.PIPE
            )
            other.stdout.readline()
        try:
            status = _STATUSES.get(name, 0)
            recording = self.cardprof.record(*options, "--", *command.split(), status=status)
        finally:
            if other:
                other.kill()
                other.communicate()
        if self._kept:
            self._keep(recording, f"{self._kept}/{name}", name in _WITH_STACKS)
        return recording

    def _keep(self, recording, path, has_stacks):
        gpu_captures.shrink(recording.path, path, keeps_mappings=has_stacks)
        if has_stacks:  # This stores the frames' names and lines, which need this machine's files.
            self.cardprof.run("kernels", path, "--group-by", "line")
            shutil.rmtree(f"{path}/index")

    def operators(self):
        """Returns how many commands torch's profiler gives each operator in a step of the Llama."""
        command = [sys.executable, "llama.py", "eager", "profiler"]
        counts = json.loads(subprocess.check_output(command, cwd=self.folder))
        if self._kept:
            with open(f"{self._kept}/operators.json", "w") as file:
                print(json.dumps(counts, indent=1), file=file)
        return counts

    def torch_profiler(self):
        """Returns the number of commands that it sees in each child of the scene `workers`."""
        command = [sys.executable, "workers.py", "profiler"]
        counts = list(map(int, subprocess.check_output(command, cwd=self.folder).split()))
        if self._kept:
            with open(f"{self._kept}/torch_profiler.json", "w") as file:
                print(json.dumps(counts), file=file)
        return counts

    def ncu(self):
        """By kernel: the means of its launches."""
        if not shutil.which("ncu"):
            pytest.skip("needs ncu")
        command = ["ncu", "--clock-control=none", "--csv", f"--metrics={','.join(NCU_METRICS)}"]
        output = subprocess.check_output([*command, "./known_answers", "1"], cwd=self.folder)
        values = {}
        for row in csv.DictReader(line for line in output.decode().splitlines() if line[:1] == '"'):
            value = float(row["Metric Value"].replace(",", "")) / (1 + 99 * ("%" in row.values()))
            of_kernel = values.setdefault(row["Kernel Name"], {})
            of_kernel.setdefault(NCU_METRICS[row["Metric Name"]], []).append(value)
        means = {k: {key: sum(v) / len(v) for key, v in row.items()} for k, row in values.items()}
        if self._kept:
            with open(f"{self._kept}/ncu.json", "w") as file:
                print(json.dumps(means, indent=1), file=file)
        return means

"""Tools that a test needs. Without one it skips, except under CI, where it fails."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PROGRAMS = ROOT / "tests/programs"
TOOLS = Path(os.environ.get("CARDPROF_TEST_TOOLS", "/var/tmp/cardprof-test-tools"))


def missing(what):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def tool(name):
    return shutil.which(name) or missing(name)


def file(path):
    return Path(path) if Path(path).exists() else missing(path)


def fetched(name):
    """Something that .ci/setup downloads."""
    return TOOLS / name if (TOOLS / name).exists() else missing(f"{name}; run .ci/setup")


def opencl():
    """The system's headers and loader, for C programs."""
    file("/usr/include/CL/cl.h")


def samples_in_linux():
    if os.geteuid() and int(Path("/proc/sys/kernel/perf_event_paranoid").read_text()) > 1:
        missing("root, or a perf_event_paranoid of 1")


def root():
    if os.geteuid():
        missing("root")


def shifted_clock(seconds):
    """The start of a command that runs in a time namespace."""
    words = ("unshare", "--time", f"--monotonic={seconds}", f"--boottime={seconds}", "--fork")
    if subprocess.run([*words, "true"], capture_output=True).returncode:
        pytest.skip("needs root, and a Linux with time namespaces")
    return words


def machine(name):
    """Hardware cannot be installed, so this skips even under CI."""
    if os.uname().machine != name:
        pytest.skip(f"needs an {name} machine")

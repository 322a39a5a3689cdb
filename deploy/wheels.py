"""Gathers wheels for a machine that need not be this one. Debian packages are made of them."""

import argparse
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

DEPLOY = Path(__file__).resolve().parent
ROOT = DEPLOY.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
MACHINES = {"amd64": "x86_64", "arm64": "aarch64"}  # Debian's names, and Linux's.

GLIBC_MINOR = 34  # What cardprof's own C needs when it is built on Debian 12.


def add_architecture_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--arch",
        action="append",
        choices=MACHINES,
        help="Build for this architecture. The flag may be repeated. The default is both.",
    )


def run(*command: str | Path, **variables: str) -> None:
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{done.stdout}{done.stderr}\n{' '.join(map(str, command))} failed")


def build_cardprof(architecture: str, folder: Path) -> Path:
    """Builds and returns cardprof's wheel. It has no Python ABI, so one serves every Python."""
    machine = MACHINES[architecture]
    compiler = "cc" if machine == os.uname().machine else f"{machine}-linux-gnu-gcc"
    if not shutil.which(compiler):
        package = "gcc" if compiler == "cc" else f"gcc-{machine.replace('_', '-')}-linux-gnu"
        sys.exit(f"{compiler} is missing; install {package}, or leave {architecture} out by --arch")
    run(
        *(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, ROOT),
        CC=compiler,
        _PYTHON_HOST_PLATFORM=f"linux-{machine}",
    )
    return next(folder.glob(f"cardprof-*{machine}.whl"))


def agent_requirements() -> list[str]:
    lines = (DEPLOY / "agent-requirements.txt").read_text().splitlines()
    return [line for line in lines if line and not line.startswith("#")]


def download(requirements: list[str], architecture: str, python: str, folder: Path) -> list[Path]:
    """Returns the wheels of the requirements and their dependencies. `folder` must be new."""
    levels = ["2014", *(f"_2_{minor}" for minor in range(17, GLIBC_MINOR + 1))]
    run(
        *(sys.executable, "-m", "pip", "download", "--only-binary=:all:", "--dest", folder),
        *(f"--platform=manylinux{level}_{MACHINES[architecture]}" for level in levels),
        f"--python-version={python}",
        *requirements,
    )
    return sorted(folder.glob("*.whl"))

#!/usr/bin/env python3
"""Pins the newest versions of the bundle's parts by their hashes, in the files beside this one.

It needs pip and micromamba. Afterwards run the tests of `tests/card`.
"""

import hashlib
import json
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

HERE = Path(__file__).resolve().parent
PYTHON = "3.12"  # daemon/cardprof/daemon/bundles/parts.py has it too.
SUBDIRS = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}
# Of Python's libraries, the agent loads only these.
KEPT = ("python", "libffi", "libgcc", "libstdcxx", "libzlib", "openssl")
TOOLS = ("ziglang==0.14.1", "cmake", "ninja", "py-rattler")


def pinned_wheels(requirements: list[str], python: str, glibc_minor: int) -> str:
    """Returns a requirements file for pip, with the hashes of both machines' wheels."""
    hashes: dict[str, set[str]] = defaultdict(set)
    levels = ["2014", *(f"_2_{minor}" for minor in range(5, glibc_minor + 1))]
    for machine in SUBDIRS:
        with tempfile.TemporaryDirectory() as folder:
            download = [sys.executable, "-m", "pip", "download", "-q", "--only-binary=:all:"]
            platforms = [f"--platform=manylinux{level}_{machine}" for level in levels]
            target = [*platforms, f"--python-version={python}", f"--dest={folder}"]
            subprocess.run([*download, *target, *requirements, *hashes], check=True)
            for wheel in Path(folder).iterdir():
                name, version, *_ = wheel.name.split("-")
                hashes[f"{name}=={version}"].add(hashlib.sha256(wheel.read_bytes()).hexdigest())
    return "".join(
        " \\\n    --hash=sha256:".join([pin, *sorted(found)]) + "\n"
        for pin, found in sorted(hashes.items())
    )


def pinned_python(subdir: str) -> dict[str, str]:
    """Returns the hash of each of conda-forge's packages that Python needs, by its path."""
    with tempfile.TemporaryDirectory() as folder:
        solve = ["micromamba", "create", "--dry-run", "--json", f"--prefix={folder}/unused"]
        wanted = [f"--platform={subdir}", "-c", "conda-forge", f"python={PYTHON}", "libstdcxx"]
        packages = json.loads(subprocess.check_output([*solve, *wanted]))["actions"]["LINK"]
    return {f"{subdir}/{p['fn']}": p["sha256"] for p in packages if p["name"] in KEPT}


def main() -> None:
    lines = (HERE.parent / "agent-requirements.txt").read_text().splitlines()
    agents = [line for line in lines if not line.startswith("#")]
    (HERE / "libraries.txt").write_text(pinned_wheels(agents, PYTHON, 17))
    (HERE / "tools.txt").write_text(pinned_wheels(list(TOOLS), "3.11", 28))
    python = {machine: pinned_python(subdir) for machine, subdir in SUBDIRS.items()}
    (HERE / "python.json").write_text(json.dumps(python, indent=1, sort_keys=True) + "\n")


if __name__ == "__main__":
    main()

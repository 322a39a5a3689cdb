"""Runs `sweep` and `compile` with the runtimes and compilers that the tests have."""

import json
import os

from support import needs

TRIALS = needs.PROGRAMS / "kernels/trials.cl"
MATMUL = needs.ROOT / "examples/matmul"
MOODY = (TRIALS, "moody", "-DWORK=1", "--global=64", "--arg=in=float[64]", "--arg=out=float[64]")
MOODY += ("--arg=n=64",)
BUSY = (TRIALS, "busy", "-DMODE=0", "--global=256", "--local=16", "--arg=sums=uint[256]")


def swept(cardprof, *arguments, **options):
    """Returns the rows by their trials' numbers, and the notes as one text."""
    needs.opencl()
    table = json.loads(cardprof.run("sweep", *arguments, "--format=json", **options).stdout)
    return {row["trial"]: row for row in table["rows"]}, "\n".join(table["notes"])


def statuses(rows):
    return [rows[number]["status"] for number in sorted(rows)]


def with_ocloc():
    """The variables with which Intel's compiler is found."""
    needs.machine("x86_64")
    root = needs.fetched("ocloc") / "usr"
    path = f"{os.environ['PATH']}:{root}/bin"
    return {"PATH": path, "LD_LIBRARY_PATH": str(root / "lib/x86_64-linux-gnu")}


def cuda_root():
    (root,) = needs.fetched("cuda").glob("lib/python*/site-packages/nvidia/cu13")
    return root

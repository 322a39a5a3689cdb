"""`sweep` on an NVIDIA GPU, with CUDA and with its OpenCL runtime."""

import os

import numpy as np
import pytest

from support.product import Recording
from support.sweeps import MATMUL, statuses

SIZES = ("--global=n x n/ROWS", "--local=TILE x TILE/ROWS")
BUFFERS = [f"--arg={name}=float[n*n]" for name in "abc"]
MOODY = """
template <int mode, class T> __global__ void moody(T *out, int n) {
    extern __shared__ float room[];
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    room[threadIdx.x] = i;
    if (mode == 2) *(volatile int *)(size_t)(n & 8) = 1;
    if (i < n || mode == 4) out[i] = room[threadIdx.x] + (mode == 1);
}
"""
pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True)
def gpu():
    if not os.path.exists("/dev/nvidiactl"):
        pytest.skip("needs an NVIDIA GPU, and NVRTC")


def swept(cardprof, *arguments, **options):
    return {row["trial"]: row for row in cardprof.json("sweep", *arguments, **options)["rows"]}


@pytest.mark.parametrize("suffix", ["cu", "cl"])
def test_a_matrix_product_is_numpys(cardprof, suffix):
    a, b = np.random.default_rng(1).random((2, 512, 512), np.float32)
    for name, array in {"a": a, "b": b, "c": a.astype(float) @ b}.items():
        np.save(cardprof.folder / f"{name}.npy", array)
    words = ("--arg=a=a.npy", "--arg=b=b.npy", BUFFERS[2], "--arg=n=int:512", "--expect=c=c.npy")
    words += ("-DTILE=16,64", "-DROWS=1,4", *SIZES)
    rows = swept(cardprof, MATMUL / f"matmul.{suffix}", "matmul", *words)
    assert statuses(rows) == ["ok", "ok", "failed", "ok"] and "at most" in rows[3]["reason"]
    assert 2048 <= rows[1]["shared_bytes"] < 2064
    assert suffix == "cl" or rows[1]["registers"] > 8


def test_bad_trials_have_their_causes(cardprof):
    (cardprof.folder / "k.cu").write_text(MOODY)
    kernels = ",".join(f"moody<{mode},float>" for mode in (0, 1, 2, 4, 5))
    words = ("--arg=out=float[1000]", "--global=1000", "--local=256", "--shared=100000")
    rows = swept(cardprof, "k.cu", kernels, *words, "--arg=n=int:1000")
    assert statuses(rows) == ["ok", "wrong", "failed", "wrong", "ok"]
    assert "ILLEGAL_ADDRESS" in rows[3]["reason"] and "past the end" in rows[4]["reason"]
    assert "needs argument 2" in cardprof.fails("sweep", "k.cu", "moody<0,float>", *words)


@pytest.mark.parametrize("analysis", ["gpu-kernels", "gpu-hotspots"])
def test_the_gpus_analyses_work_on_each_trial(cardprof, analysis):
    words = (*BUFFERS, "--arg=n=int:2048", "-DTILE=32", "-DROWS=1,8", *SIZES)
    rows = swept(cardprof, MATMUL / "matmul.cu", "matmul", *words, "--analysis", analysis, "-or")
    result = Recording(cardprof, cardprof.folder / "r")
    for trial in (1, 2):
        (row,) = result.rows("kernels", "--trial", trial)
        assert row["mean_ns"] == pytest.approx(rows[trial]["median_ns"], rel=0.2)
        if analysis == "gpu-kernels":
            assert row["measured_launches"] and row["occupancy"] > 0
        else:
            lines = result.rows("annotate", "matmul", "--trial", trial, "--view", "source")
            assert any("sums[r] +=" in (line["source"] or "") and line["samples"] for line in lines)

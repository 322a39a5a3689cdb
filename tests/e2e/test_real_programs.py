"""Programs that others wrote give figures that can be true, in the tables and in the advice."""

import os
import re
from pathlib import Path

import pytest

from support import invariants, needs
from support.opencl import runtime

pytestmark = pytest.mark.runtimes

UNITS = {"s": 1e9, "ms": 1e6, "us": 1e3}


def checked(result):
    """Returns the findings by rule, after checking the tables' laws and the advice's figures."""
    invariants.check(result.path, seeds=range(2))
    table = result.table("advise")
    assert not any("it failed with" in note for note in table["notes"])
    elapsed_ns = result.rows("timeline")[-1]["end_ns"]
    variants = {(row["name"], row["variant"]) for row in result.rows("kernels", "--top", "0")}
    for row in table["rows"]:
        assert 0 < row["share"] <= 1, row
        assert all(float(n) <= 100 for n in re.findall(r"([\d.]+)%", row["evidence"])), row
        times_ns = [
            float(number.replace(",", "")) * UNITS[unit]
            for number, unit in re.findall(r"(\d[\d,.]*) (s|ms|us)\b", row["evidence"])
        ]
        assert all(ns <= 1.06 * elapsed_ns for ns in times_ns), row  # They are rounded.
        if "of the elapsed time" in row["evidence"]:
            assert pytest.approx(row["share"] * elapsed_ns, rel=0.06) in times_ns, row
        if row["variant"]:
            assert (row["function"], row["variant"]) in variants, row
    return {row["rule"]: row for row in reversed(table["rows"])}


def line_of(finding):
    return Path(finding["file"]).read_text().splitlines()[finding["line"] - 1]


def example(name):
    return needs.fetched("examples") / "usr/share/doc/python-pyopencl-doc/examples" / name


def test_clpeak_gives_true_figures(cardprof, tmp_path):
    variables = runtime("pocl", tmp_path)[1]
    result = cardprof.record("--", needs.tool("clpeak"), "--kernel-latency", env=variables)
    checked(result)
    assert sum(row["count"] for row in result.rows("kernels")) > 1000


def test_clblasts_tuner_is_told_that_building_dominates(cardprof, tmp_path):
    words = (needs.tool("clblast_tuner_xdot"), "-n", 4096, "-runs", 2)
    result = cardprof.record("--", *words, env=runtime("pocl", tmp_path)[1])
    assert "Cache the binaries" in checked(result)["build-bound"]["advice"]
    assert len({row["variant"] for row in result.rows("kernels", "--kernel", "Xdot")}) > 1


def test_pyopencls_median_filter_is_told_to_swap_its_dimensions(cardprof, tmp_path):
    source = example("median-filter.py").read_text()
    source = re.sub(r"from imageio.*|imsave\(.*|img = np.mean.*", "", source)
    source = re.sub(r"imread\(.*", "np.ones((2048, 2048), np.float32)", source)
    source = source.replace("\nprg.medianFilter", "\nfor _ in range(20): prg.medianFilter")
    (script := tmp_path / "median.py").write_text(source)
    python, variables = runtime("pocl", tmp_path)
    found = checked(cardprof.record("--", python, script, env=variables))
    finding = found.get("not-vectorised") or found["gather-scatter"]
    assert finding["function"] == "medianFilter" and "Swap dimensions" in finding["advice"]


def test_numba_is_told_to_cache_its_functions(cardprof):
    python = needs.fetched("intel") / "bin/python"
    tests = "numba.tests.test_sort.TestNumpySort.test_argsort_float"
    result = cardprof.record("--", python, "-m", "unittest", tests)
    assert "cache=True" in checked(result)["build-bound"]["advice"]


def test_pytorchs_spinning_is_not_counted_as_work(cardprof):
    python = needs.fetched("itt-clients") / "bin/python"
    variables = {"OMP_NUM_THREADS": "2", "MKL_NUM_THREADS": "2"}
    result = cardprof.record("--", python, needs.PROGRAMS / "encoder_layer.py", env=variables)
    found = checked(result)
    assert "scheduler-overhead" not in found
    assert result.by("category", "--module", "libgomp*")["spinning"] > 0.8
    if "spin-waiting" in found:
        assert "backward()" in line_of(found["spin-waiting"])


def test_open_mpis_spinning_is_not_counted_as_work(cardprof):
    needs.file("/usr/lib/python3/dist-packages/mpi4py")
    ranks = len(os.sched_getaffinity(0)) + 1
    words = ["--allow-run-as-root", "--bind-to", "none", "-H", f"localhost:{ranks}"]
    words += ["--mca", "btl", "self,vader", "--mca", "oob_tcp_if_include", "lo"]
    words += ["--mca", "mpi_yield_when_idle", "0"]
    words += ["/usr/bin/python3", "-m", "mpi4py.bench", "ringtest", "-l", 100]
    result = cardprof.record("--", needs.tool("mpirun"), *words)
    checked(result)
    assert result.by("category", "--module", "mca_btl_vader*")["spinning"] > 0.9

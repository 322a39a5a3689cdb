"""`sweep` runs a kernel from its file, checks every trial, and ranks those that are right."""

import os
import shlex
import shutil

import numpy as np
import pytest

from support import needs
from support.opencl import runtime
from support.sweeps import BUSY, MATMUL, MOODY, TRIALS, statuses, swept

QUIET = ("-DMODE=0", "-DWORK=1")


def test_trials_are_ranked_by_their_times(cardprof):
    rows, _ = swept(cardprof, *BUSY, "-DWORK=40000,2000,10000")
    assert list(rows) == [2, 3, 1] and statuses(rows) == ["ok"] * 3
    assert [rows[n]["is_best"] for n in (1, 2, 3)] == [False, True, False]
    assert rows[2]["ratio"] == 1 and rows[1]["ratio"] > rows[3]["ratio"] > 1
    assert rows[1]["ratio"] == pytest.approx(rows[1]["median_ns"] / rows[2]["median_ns"], rel=1e-3)
    assert rows[1]["defines"] == {"MODE": "0", "WORK": "40000"} and rows[1]["repeats"] >= 3
    assert (rows[1]["global_size"], rows[1]["local_size"]) == ([256], [16])
    assert rows[3]["checked_against"] == "trial 1"


def test_each_bad_trial_has_its_cause_and_the_sweep_goes_on(cardprof):
    rows, notes = swept(cardprof, *MOODY, "-DMODE=0,1,2,3,4,5,6,7,8,9", "--timeout=5")
    expected = "ok wrong failed failed wrong ok wrong wrong failed ok"
    assert statuses(rows) == expected.split()
    for number, words in {
        2: "against trial 1, 1 of the 64 values in out differs, and out[7] is",
        3: "crashed with signal 11",
        4: "hung, or took longer than the --timeout of 5 s",
        5: "writes past the end of out",
        7: "out[0] is nan",
        9: "trials.cl:15:",
    }.items():
        assert words in rows[number]["reason"] and words in notes
    assert all(
        row["ratio"] is None and not row["is_best"] for row in rows.values() if row["reason"]
    )


def test_no_right_trial_is_a_failure(cardprof):
    rows, _ = swept(cardprof, *MOODY, "-DMODE=0", "--local=7,128", status=1)
    assert statuses(rows) == ["failed"] * 2 and "does not divide" in rows[1]["reason"]


def test_every_launch_gets_fresh_inputs(cardprof):
    words = (TRIALS, "once", *QUIET, "--global=64", "--local=8,16")
    rows, _ = swept(cardprof, *words, "--arg=counts=int[64]:zeros")
    assert statuses(rows) == ["ok"] * 2 and rows[1]["repeats"] >= 7
    rows, _ = swept(cardprof, *words, "--arg=counts=int[64]:1", status=1)
    assert "crashed" in rows[1]["reason"]


def test_only_trials_with_equal_scalars_are_compared(cardprof):
    words = (TRIALS, "moody", *QUIET, "--arg=n=64,4096", "--global=n", "--local=8,16")
    rows, notes = swept(cardprof, *words, "--arg=in=float[n]", "--arg=out=float[n]")
    assert statuses(rows) == ["ok"] * 4 and "2 different problems" in notes
    assert [rows[n]["checked_against"] for n in range(1, 5)] == [None, "trial 1", None, "trial 3"]
    assert sorted(row["arguments"]["n"] for row in rows.values() if row["is_best"]) == [
        "4096",
        "64",
    ]


def test_every_kind_of_argument_arrives(cardprof):
    folder = cardprof.folder
    np.save(folder / "points.npy", np.arange(8, dtype=">f8") / 2)
    np.save(folder / "out.npy", [16, 2, 200, -(2**40), 1.5, 4, 0.1])
    given = "out=double[7] steps=short[4]:range:10:2 points=float:points.npy scratch=int[local_x]"
    given += " exact=0.1 small=200 lanes=1.5:2:3:4"
    words = [TRIALS, "kinds", *QUIET, "--global=4", "--local=4", "--expect=out=out.npy"]
    words += [f"--arg={each}" for each in given.split()]
    rows, _ = swept(cardprof, *words, "--arg=large=-(1<<40),5", "--tolerance=0")
    assert statuses(rows) == ["ok", "wrong"] and rows[1]["checked_against"] == "--expect"
    assert "out[3] is 5 instead of" in rows[2]["reason"] and rows[1]["shared_bytes"] >= 16


def test_typedefs_need_no_stated_type(cardprof):
    np.save(cardprof.folder / "out.npy", np.array([0, 0, 0, 2.5], np.float32))
    words = (TRIALS, "named", *QUIET, "--global=1", "--arg=out=float[4]:zeros", "--arg=factor=2.5")
    rows, _ = swept(cardprof, *words, "--arg=places=60000:3,70000:3", "--expect=out=out.npy")
    assert statuses(rows) == ["ok", "failed"] and "does not fit ushort2" in rows[2]["reason"]


def test_a_missing_argument_gets_a_command_that_works(cardprof):
    needs.opencl()
    message = cardprof.fails("sweep", TRIALS, "moody", *QUIET, "-o", "r")
    assert "moody(global float *in, global float *out, int n) needs in, out, n" in message
    assert not (cardprof.folder / "r").exists()
    words = shlex.split(message.partition("into: cardprof sweep ")[2].replace(" -o r", ""))
    assert statuses(swept(cardprof, *words)[0]) == ["ok"]


@pytest.mark.parametrize(
    "more, status, words",
    [
        (["--arg=inn=1"], 1, "has no argument inn; did you mean in?"),
        (["--arg=n=1"], 2, "given twice"),
        (["--arg=x=flaot[4]"], 2, "flaot is not a type"),
        (["--arg=x=none.npy"], 1, "none.npy: No such file"),
        (["--arg=x=float[4]:zero"], 2, "zero is not one of"),
        (["--local=TILE"], 2, "unknown name TILE"),
        (["--local=1x2x3x4"], 2, "more than three dimensions"),
        (["--only=MODE>5"], 1, "meets --only"),
        (["--device=abacus"], 1, "no device matches"),
        (["--expect=n=x.npy"], 2, "names none of the buffers"),
        (["--analysis=gpu-kernels"], 2, "add -o"),
        ([f"-D{name}={','.join(map(str, range(200)))}" for name in "ABC"], 1, "over the limit"),
    ],
)
def test_bad_input_gets_one_message(cardprof, more, status, words):
    needs.opencl()
    assert words in cardprof.fails("sweep", *MOODY, "-DMODE=0", *more, status=status)


def test_a_wrong_type_or_a_useless_define_is_pointed_out(cardprof):
    words = (TRIALS, "busy", *QUIET, "--global=4")
    rows, notes = swept(cardprof, *words, "--arg=sums=float[4]", "-DWROK=1", status=1)
    assert rows[1]["reason"] == "sums is given as float, but is uint"
    assert "-D WROK may have no effect" in notes
    (cardprof.folder / "k.cl").write_text("#define N 1\nkernel void k(global int *a) { *a = N; }")
    rows, _ = swept(cardprof, "k.cl", "k", "-DN=2", "--global=1", "--arg=a=int[1]", status=1)
    assert "the source defines N itself" in rows[1]["reason"]


def test_files_and_kernels_are_compared_with_their_includes(cardprof):
    (folder := cardprof.folder / "my kernels").mkdir()
    (folder / "step.h").write_text("#define STEP 2\n")
    body = '#include "step.h"\r\nkernel void %s(global T *a) { a[get_global_id(0)] %s; }\r\n'
    (folder / "a.cl").write_bytes(b"\xef\xbb\xbf" + (body % ("twice", "*= STEP")).encode())
    (folder / "b.CL").write_text(body % ("shifted", "<<= 1") + body % ("plus", "+= STEP"))
    words = (folder / "a.cl", folder / "b.CL", "twice,shifted,plus", "-DT=unsigned int")
    rows, _ = swept(cardprof, *words, "--global=64", "--arg=a=T[64]")
    found = {row["kernel"]: (os.path.basename(row["file"]), row["status"]) for row in rows.values()}
    assert found == {"twice": ("a.cl", "ok"), "shifted": ("b.CL", "ok"), "plus": ("b.CL", "wrong")}
    assert "has no kernel thrice" in cardprof.fails("sweep", *words[:2], "thrice", words[3])


@pytest.mark.slow
def test_a_yaml_file_gives_numpys_product_and_flags_override_it(cardprof):
    a, b = np.random.default_rng(1).random((2, 64, 64), np.float32)
    for name, array in {"a": np.asfortranarray(a), "b": b, "c": a.astype(float) @ b}.items():
        np.save(cardprof.folder / f"{name}.npy", array)
    words = ("--arg=n=64", "--arg=a=a.npy", "--arg=b=b.npy", "--expect=c=c.npy", "-DTILE=8,16")
    rows, _ = swept(cardprof, MATMUL / "sweep.yaml", *words, "--only=ROWS*8 == TILE")
    assert statuses(rows) == ["ok"] * 2
    assert [rows[n]["local_size"] for n in (1, 2)] == [[8, 8], [16, 8]]


def test_a_budget_takes_the_same_random_trials_each_time(cardprof):
    sizes = ",".join(str(size) for size in range(1, 2000))
    words = (*BUSY[:3], "-DWORK=1", f"--global={sizes}", "--arg=sums=uint[2000]", "--budget=3")
    (rows, notes), (again, _) = swept(cardprof, *words), swept(cardprof, *words)
    assert 1 in rows and "It has not tried" in notes and len(rows) < 1000
    assert rows.keys() <= again.keys() or again.keys() <= rows.keys()
    assert len(rows) < 3 or max(rows) > 2 * len(rows)


@pytest.mark.runtimes
def test_spirv_has_its_names_and_types_on_intels_runtime(cardprof, tmp_path):
    (module,) = needs.fetched("examples").rglob("add-vectors-64.spv")
    np.save(cardprof.folder / "sums.npy", np.arange(64) + 0.5)
    words = ("--arg=res_g=float[64]", "--arg=b_g=float[64]:0.5", "--arg=a_g=float[64]:range")
    words += ("--global=64", "--local=8,16", "--expect=res_g=sums.npy")
    rows, _ = swept(cardprof, module, "sum", *words, env=runtime("intel", tmp_path)[1])
    assert statuses(rows) == ["ok"] * 2


@pytest.mark.runtimes
def test_a_runtime_without_times_is_timed_by_the_host(cardprof):
    (library,) = needs.fetched("rusticl").glob("usr/lib/*/libRusticlOpenCL.so.1")
    variables = {"OCL_ICD_VENDORS": str(library), "RUSTICL_ENABLE": "llvmpipe", "LP_CL": "1"}
    (cardprof.folder / "k.cl").write_text("kernel void k(global int *a) { a[get_global_id(0)]++; }")
    rows, notes = swept(cardprof, "k.cl", "k", "--global=64", "--arg=a=int[64]", env=variables)
    assert "from the host's clock" in notes and rows[1]["median_ns"] > 1000


def test_cuda_without_a_gpu_says_what_to_do(cardprof):
    if shutil.which("nvidia-smi"):
        pytest.skip("needs a machine without an NVIDIA driver")
    assert "cardprof compile" in cardprof.fails("sweep", MATMUL / "matmul.cu", "matmul")

"""Which CUPTI a program gets, and what is said when another client wants it."""

import subprocess

import pytest

from cardprof.agent.gpu.nvidia import bindings, library
from cardprof.common.errors import CardprofError
from support import gpu

# It starts CUDA as the driver would, and launches through whichever CUPTI the shim has loaded.
PROGRAM = """
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
int main(int count, char **words) {
    dlopen("libcuda.so.1", RTLD_LAZY);
    void *shim = dlopen(getenv("CUDA_INJECTION64_PATH"), RTLD_LAZY);
    ((int (*)(void))dlsym(shim, "InitializeInjection"))();
    void *cupti = dlopen(words[1], RTLD_LAZY | RTLD_NOLOAD);
    if (!cupti) return 7;
    ((void (*)(int))dlsym(cupti, "call"))(1);
    int (*subscribe)(void *, void *, void *, void *) = count > 2 ? dlsym(cupti, words[2]) : NULL;
    return subscribe ? subscribe(&shim, NULL, NULL, NULL) : 0;
}
"""


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """Returns a folder with CUPTI 13 and the driver of CUDA 12.8, and one with CUPTI 12."""
    new, old = tmp_path_factory.mktemp("new"), tmp_path_factory.mktemp("old")
    gpu.build_stand_in(new / "libcupti.so.13", "-DLIBRARY", "-shared", "-fPIC")
    gpu.build_stand_in(old / "libcupti.so.12", "-DLIBRARY", "-DVERSION=26", "-shared", "-fPIC")
    driver = b"int cuDriverGetVersion(int *version) { return *version = 12080, 0; }"
    command = ["cc", "-xc", "-", "-shared", "-fPIC", "-o", new / "libcuda.so.1"]
    subprocess.run(command, input=driver, check=True)
    return new, old


def test_a_cupti_that_is_newer_than_the_driver_is_passed_over(cardprof, compile_c, folders):
    new, old = folders
    search = f"LD_LIBRARY_PATH={new}:{old}"
    recording = cardprof.record("--env", search, "--", compile_c(PROGRAM), "libcupti.so.12")
    assert recording.rows("kernels")[0]["count"] == 1


def test_the_helper_passes_over_it_too(compile_c, folders):
    source = "int cuptiGetVersion(int *version) { return !(*version = 18); }"
    old = compile_c(source, "-shared", name="libcupti.so.12").parent
    found = library.variables({b"LD_LIBRARY_PATH": f"{folders[0]}:{old}".encode()}, b"", b"/")
    with pytest.raises(CardprofError, match=r"version \(18\)"):
        bindings.Cupti(found, driver=12080)


def test_the_package_that_fits_the_driver_is_named(cardprof, compile_c, folders):
    new, _ = folders
    options = ("--env", f"LD_LIBRARY_PATH={new}", "--env", f"CARDPROF_CUPTI={new}/libcupti.so.13")
    recording = cardprof.record(*options, "--", compile_c(PROGRAM), "none", status=7)
    assert "newer than this driver's CUDA 12.8; run `pip install nvidia-cuda-cupti-cu12`" in (
        recording.notes()
    )


@pytest.mark.parametrize("function", ["cuptiSubscribe", "cuptiSubscribe_v2"])
def test_a_rival_that_looks_cupti_up_later_is_noticed(cardprof, compile_c, folders, function):
    path = folders[1] / "libcupti.so.12"
    command = (compile_c(PROGRAM), path, function)
    recording = cardprof.record("--env", f"CARDPROF_CUPTI={path}", "--", *command, status=39)
    assert "started another CUPTI client" in recording.notes()

"""Kernels of real OpenCL runtimes get their source names, with no variables set by the user."""

import os
import shutil

import psutil
import pytest

from support import needs, opencl
from support.binaries import copied
from support.product import wait_for
from support.services import isolated_card
from support.users import public_folder, unprivileged

INTEL = pytest.param("intel", marks=pytest.mark.runtimes)
RUNTIMES = ["pocl", pytest.param("pocl without cache", marks=pytest.mark.slow), INTEL]


@pytest.mark.parametrize("runtime", RUNTIMES)
@pytest.mark.parametrize("privileged", [True, False])
@pytest.mark.alone
def test_the_three_to_one_example(cardprof, runtime, privileged):
    with public_folder() as folder:
        runner = cardprof if privileged else unprivileged(folder)
        python, env = opencl.runtime(runtime, folder / "pocl")
        result = runner.record(
            "--", python, copied(opencl.THREE_TO_ONE, folder / "example.py"), env=env
        )
        shutil.rmtree(folder / "pocl", ignore_errors=True)
        result.resolve()
        opencl.assert_agrees_with_event_times(result)
        assert "was set so that" not in result.notes()
        if not privileged and "vmlinux" not in result.by("module"):
            assert "Linux itself was left out" in result.notes()


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_gaussian_elimination_on_a_card_that_shares_no_files(cardprof, spawn, tmp_path, runtime):
    needs.root()
    private = isolated_card(cardprof, spawn, tmp_path / "private")
    copied(opencl.GAUSSIAN, private / "gaussian.py")
    python, env = opencl.runtime(runtime, tmp_path / "private/pocl")
    flags = [f"--env={name}={value}" for name, value in env.items()]
    result = cardprof.record("--card", "card", *flags, "--", python, "gaussian.py")
    assert opencl.assert_kernels_named(result, "fan1", "fan2")["fan2"] > 0.9
    assert not os.listdir(tmp_path / "private")


@pytest.mark.runtimes
@pytest.mark.alone
def test_intels_kernels_are_named_without_injection(cardprof, tmp_path):
    python, env = opencl.runtime("intel", tmp_path)
    result = cardprof.record("--no-inject", "--", python, opencl.THREE_TO_ONE, env=env)
    opencl.assert_agrees_with_event_times(result)


@pytest.mark.parametrize("runtime", ["pocl", INTEL])
def test_kernels_built_before_attaching_are_named(cardprof, spawn, tmp_path, runtime):
    python, env = opencl.runtime(runtime, tmp_path)
    process = spawn([python, opencl.THREE_TO_ONE, "--seconds", 600], env=os.environ | env)
    wait_for(lambda: sum(t.user_time for t in psutil.Process(process.pid).threads()) > 8, 120)
    opencl.assert_kernels_named(
        cardprof.record("--pid", process.pid, "--duration", 1), "heavy", "light"
    )


@pytest.mark.runtimes
@pytest.mark.parametrize("runtime", ["pocl", "intel"])
def test_clpeak_shows_its_kernels(cardprof, tmp_path, runtime):
    env = opencl.runtime(runtime, tmp_path)[1]
    env |= {"POCL_MEMORY_LIMIT": "1", "CL_CONFIG_CPU_FORCE_MAX_MEM_ALLOC_SIZE": "128MB"}  # Quicker.
    result = cardprof.record("--", needs.tool("clpeak"), "--global-bandwidth", env=env)
    shares = result.by("function", "--module", "[Dynamic]")
    assert (
        sum(share for name, share in shares.items() if name.startswith("global_bandwidth_v"))
        >= 0.99
    )
    assert len(shares) >= 10

"""The unwinder inside the shims agrees with glibc's, and never invents a caller or faults."""

import os
import subprocess
from functools import partial
from typing import NamedTuple

import pytest

from support import needs
from support.processes import compile_into

SHIMS = needs.ROOT / "agent/shims"
WHOLE, NO_RULE, TOO_DEEP = range(3)
LIBRARY = """
void through(void (*inner)(void)) {
    char room[ROOM];
    __asm__ volatile("" : : "r"(room) : "memory");
    inner();
    __asm__ volatile("" : : "r"(room) : "memory");
}
"""
OPTIMISED = ("-O2", "-fomit-frame-pointer")
BUILDS = [
    pytest.param((False, *OPTIMISED), id="optimised"),
    pytest.param((False, "-O0"), id="unoptimised", marks=pytest.mark.slow),
    pytest.param((True, *OPTIMISED), id="arm64", marks=pytest.mark.slow),
    pytest.param(
        (True, "-O1", "-mbranch-protection=standard"), id="arm64-signed", marks=pytest.mark.slow
    ),
]


class Outcome(NamedTuple):
    end: int
    frames: int
    agreeing: int
    glibcs_frames: int


class Check:
    """tests/programs/unwinding_check.c, built in one way."""

    def __init__(self, folder, is_arm64, *flags):
        self._flags, self._prefix, compiler = flags, [], "cc"
        if is_arm64 and os.uname().machine != "aarch64":
            compiler = "aarch64-linux-gnu-gcc"
            self._prefix = [needs.tool("qemu-aarch64"), "-L", "/usr/aarch64-linux-gnu"]
        self.is_emulated = bool(self._prefix)
        self._compile = partial(compile_into, folder, compiler=compiler)
        sources = [SHIMS / f"stack/{name}.c" for name in ("unwind", "code", "eh_frame")]
        shim = self.library("", "shim", f"-I{SHIMS}", *sources)
        self._program = self._compile("unwinding_check.c", *flags, f"-I{SHIMS}", shim, "-pthread")

    def library(self, source, name, *flags):
        return self._compile(source, "-shared", "-fPIC", *self._flags, *flags, name=f"{name}.so")

    def __call__(self, *arguments):
        command = [*self._prefix, self._program, *arguments]
        lines = subprocess.run(command, capture_output=True, check=True).stdout.splitlines()
        assert lines
        return [Outcome(*map(int, line.split())) for line in lines]


@pytest.fixture(scope="module", params=BUILDS)
def check(request, tmp_path_factory):
    return Check(tmp_path_factory.mktemp("unwinder"), *request.param)


def assert_glibcs(outcomes):
    for outcome in outcomes:
        assert outcome.frames > 20
        assert outcome == (WHOLE, *[outcome.glibcs_frames] * 3)


@pytest.mark.parametrize(
    "case", ["plain", "realigned", "callback", "thread", "signalled", "other_stack", "forks"]
)
def test_a_stack_is_whole_and_the_same_as_glibcs(check, case):
    assert_glibcs(check(case))


def test_a_library_does_not_inherit_the_rules_of_the_one_whose_place_it_takes(check):
    paths = [check.library(LIBRARY, f"room{size}", f"-DROOM={size}") for size in (200, 360)]
    assert_glibcs(check("libraries", *paths, *paths))


def test_code_without_tables_cuts_the_stack(check):
    flags = ("-DROOM=8", "-fno-asynchronous-unwind-tables", "-fno-unwind-tables")
    for outcome in check("libraries", check.library(LIBRARY, "bare", *flags)):
        assert outcome == (NO_RULE, *[outcome.glibcs_frames] * 3)


def test_a_very_deep_stack_keeps_its_inner_frames(check):
    for outcome in check("too_deep"):
        assert outcome.end == TOO_DEEP and 1000 < outcome.frames == outcome.agreeing


def test_a_coroutines_stack_has_its_own_frames_and_no_others(check):
    for outcome in check("coroutine"):
        assert 22 <= outcome.frames == outcome.agreeing == outcome.glibcs_frames


@pytest.mark.parametrize("case", ["jit_framed", "jit_trampoline", "jit_with_data"])
def test_a_stack_goes_on_through_code_that_was_made_at_run_time(check, case):
    if case == "jit_with_data" and check.is_emulated:
        pytest.skip("QEMU has no process_vm_readv, without which such a stack is cut")
    *through_code, _, direct = check(case)
    for outcome in through_code:
        assert (outcome.end, outcome.frames) == (WHOLE, direct.frames + 1)


@pytest.mark.parametrize("case", ["jit_frameless", "jit_wild", "jit_hiding", "jit_hiding_jit"])
def test_run_time_code_without_a_sound_frame_pointer_gets_no_caller(check, case):
    assert {(outcome.end, outcome.frames) for outcome in check(case)} == {(NO_RULE, 2)}


@pytest.mark.slow
def test_damaged_tables_are_never_read_past_their_end(compile_c):
    flags = ("-fsanitize=address,undefined", "-fno-sanitize-recover", "--param=asan-globals=0")
    program = compile_c("eh_frame_fuzz.c", f"-I{SHIMS}", SHIMS / "stack/eh_frame.c", *flags)
    assert int(subprocess.run([program], capture_output=True, check=True).stdout) > 20

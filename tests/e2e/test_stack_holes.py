"""A frame's untouched pages, at which Linux stops copying, do not hide its callers."""

from support.stacks import OPTIMISED, having, stacks_of


def test_a_large_frame_that_is_hardly_used_has_its_caller(cardprof, compile_c):
    program = compile_c("stack_holes.c", *OPTIMISED, "-fno-stack-clash-protection")
    stacks = having(stacks_of(cardprof.record("--", program)), "under_large_frame")
    for caller in ("far_down", "in_thread"):  # Each has half of the time.
        assert having(stacks, caller).total() > 0.4 * stacks.total(), stacks

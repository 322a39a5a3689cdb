"""A CUDA process that runs no exit handlers keeps its commands, or has them counted."""

import re
import signal

import pytest

from support import gpu


@pytest.fixture(scope="module")
def stand_in(tmp_path_factory):
    """Returns a folder with the stand-in for CUPTI, and its program linked in two ways."""
    folder = tmp_path_factory.mktemp("stand-in")
    library = folder / "libcupti.so.13"
    for output, options in (
        (library, ("-DLIBRARY", "-shared", "-fPIC")),
        ("lazy", (library, "-no-pie", "-fno-pie")),
        ("eager", (library, "-fno-plt", "-Wl,-z,now,-z,relro")),
    ):
        gpu.build_stand_in(folder / output, *options)
    return folder


def record(cardprof, folder, program, way, status):
    setting = f"CARDPROF_CUPTI={folder}/libcupti.so.13"
    return cardprof.record("--env", setting, "--", folder / program, way, status=status)


@pytest.mark.parametrize(
    ("program", "way", "status"),
    [
        ("lazy", "_exit", 7),
        ("eager", "_exit", 7),
        ("lazy", "quick_exit", 7),
        ("eager", "exec", 7),
        ("lazy", "abort", 128 + signal.SIGABRT),
        ("lazy", "kill", 128 + signal.SIGKILL),
        ("eager", "raise", 128 + signal.SIGTERM),
        ("lazy", "waited", 128 + signal.SIGKILL),
    ],
)
def test_every_command_is_kept_however_the_process_leaves(cardprof, stand_in, program, way, status):
    recording = record(cardprof, stand_in, program, way, status)
    rows = recording.rows("kernels") + recording.rows("kernels", "--transfers")
    counts = {row["name"]: row["count"] for row in rows}
    assert counts == {"step": 2 * (1 + 3), "memcpy DtoD": 2, "memset": 2}
    assert recording.rows("info")[0]["trace_losses"] == {}


def test_a_worker_that_is_killed_for_its_answer_keeps_its_commands(cardprof, stand_in):
    recording = record(cardprof, stand_in, "eager", "answered", 128 + signal.SIGKILL)
    assert recording.process.stdout == "done\n"
    assert recording.rows("kernels")[0]["count"] == 2 * (1 + 3) + 1


def test_what_cannot_be_collected_is_counted_and_the_exit_goes_on(cardprof, stand_in):
    recording = record(cardprof, stand_in, "lazy", "stuck", 7)
    assert recording.rows("info")[0]["trace_losses"] == {"unfinished": 6, "unfinished_graphs": 2}
    assert re.search("2 graph launches .* an unknown number of commands", recording.notes())

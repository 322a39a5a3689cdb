"""Long work says what it is doing, on standard error alone. Short work says nothing."""

import os
import shutil
import sys
import time

import pytest

from cardprof.cli.render import progress as progress_module
from cardprof.cli.render.progress import Progress
from cardprof.formats.exports import archive
from cardprof.results.result import Result
from support import needs


@pytest.fixture
def no_delay(monkeypatch):
    monkeypatch.setattr(progress_module, "_DELAY_S", 0)
    monkeypatch.setattr(progress_module, "_FIRST_LINE_S", 0)


def test_short_work_shows_nothing(capfd):
    with Progress() as progress:
        progress("working")
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("options", "wanted"),
    [
        ({}, "cardprof: naming \\x1b[2J (0 s)\n"),
        ({"quiet": True}, ""),
        ({"only_on_terminal": True}, ""),
    ],
)
def test_a_log_gets_whole_lines_and_few(capfd, no_delay, options, wanted):
    with Progress(**options) as progress:
        for _ in range(10):
            progress("naming \x1b[2J")
            time.sleep(0.01)
    assert capfd.readouterr() == ("", wanted)


def test_a_terminal_gets_a_line_that_is_erased_and_none_of_the_output(
    capsys, monkeypatch, no_delay
):
    screen, device = os.openpty()
    with open(device, "w") as terminal, monkeypatch.context() as patch:
        patch.setenv("TERM", "xterm")
        patch.setattr(sys, "stderr", terminal)
        with Progress() as progress:
            progress("working")
            while b"working" not in os.read(screen, 4096):
                pass
            print("output")
        terminal.write("end\n")
        terminal.flush()
        rest = b""
        while b"end" not in rest:
            rest += os.read(screen, 4096)
    os.close(screen)
    assert rest.endswith(b"\x1b[2Kend\r\n")
    assert capsys.readouterr().out == "output\n"


def test_indexing_packing_and_unpacking_tell_how_far_they_are(tmp_path):
    shutil.copytree(needs.ROOT / "tests/data/released_result", tmp_path / "result")
    told = []
    with Result(tmp_path / "result", tmp_path / "cache", told.append) as result:
        assert "indexing: decoding the samples, 100%" in told
        archive.write(result, None, tmp_path / "result.zip")
    assert any(message.startswith("packing the archive: 0% of") for message in told)
    Result(tmp_path / "result.zip", tmp_path / "cache", told.append).close()
    assert "unpacking result.zip: 100%" in told

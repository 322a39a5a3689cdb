"""A reader that leaves early, as `head` does."""

import os
import subprocess

import pytest


@pytest.mark.parametrize("form", ["text", "json"])
def test_a_table_whose_reader_has_gone_prints_no_error(cardprof, form):
    result = cardprof.record("--", "true")
    reader, writer = os.pipe()
    os.close(reader)
    process = cardprof.start(
        *("info", result.path, "--format", form),
        env={"PYTHONUNBUFFERED": ""},
        stdout=writer,
        stderr=subprocess.PIPE,
    )
    os.close(writer)
    assert not process.communicate()[1]
    assert process.returncode == 1

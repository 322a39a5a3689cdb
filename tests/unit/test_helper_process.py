"""Helpers are cardprof's own Python modules, each in a process of its own."""

import logging
import os
import signal

from cardprof.common.helper_process import Helper


def test_the_programs_python_variables_do_not_reach_a_helper(tmp_path):
    (tmp_path / "json.py").write_text("raise SystemExit('the wrong module')")
    variables = {b"PYTHONPATH": bytes(tmp_path), b"PYTHONHOME": b"/nowhere", b"PYTHONINSPECT": b"1"}
    helper = Helper("json.tool", "--compact", env=os.environb | variables)
    assert helper.communicate(b"[1, 2]")[0] == b"[1,2]\n"
    assert helper.how_it_ended() == "status 0"


def test_a_failed_helpers_last_words_are_logged_and_kept(caplog):
    with caplog.at_level(logging.DEBUG, "cardprof"):
        helper = Helper("json.tool")
        helper.communicate(b"nonsense")
        ending = helper.how_it_ended()
    assert ending.startswith('status 1, after it wrote "Expecting value')
    assert f"process {helper.pid}: Expecting value" in caplog.text


def test_the_signal_that_ended_a_helper_is_named():
    with Helper("json.tool") as helper:
        helper.send_signal(signal.SIGKILL)
        assert helper.how_it_ended() == "signal 9 (Killed)"

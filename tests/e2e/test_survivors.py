"""A result names each descendant that outlived the program, and says what became of it."""

import os
import shutil
from contextlib import suppress

import psutil
import pytest

from support import needs
from support.services import Agent, Daemon


@pytest.fixture
def survivors(tmp_path):
    """Reads a result's list. Whatever still runs in the test's folder is killed afterwards."""
    yield lambda result: result.rows("info")[0]["survivors"]
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError, IndexError):
            newest = process.threads()[-1].id  # The first thread may have exited.
            if os.readlink(f"/proc/{process.pid}/task/{newest}/cwd") == str(tmp_path):
                process.kill()


def daemonising(*ways):
    """Returns a command that runs the program once for each way, and keeps each pid's file."""
    steps = (f"./daemonise {way}; until [ -s pid ]; do :; done; mv pid {way}.pid" for way in ways)
    return "--", "sh", "-c", "; ".join(steps)


def survivor(tmp_path, file, name, fate="left running", is_presumed=False):
    pid = int((tmp_path / file).read_text())
    return {"pid": pid, "name": name, "fate": fate, "is_presumed": is_presumed}


def by_pid(*entries):
    return sorted(entries, key=lambda entry: entry["pid"])


def runs(pid):
    try:
        process = psutil.Process(pid)
        return process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize("on_card", [False, True])
def test_every_daemon_is_named_with_its_true_fate(
    cardprof, compile_c, spawn, tmp_path, survivors, on_card
):
    compile_c("daemonise.c", "-pthread")
    where = ("--card", Agent(cardprof, spawn).name) if on_card else ()
    if on_card:
        Daemon(cardprof, spawn)
    result = cardprof.record(*where, *daemonising("plain", "exec", "thread", "group"))
    expected = by_pid(
        survivor(tmp_path, "plain.pid", "daemonise"),
        survivor(tmp_path, "exec.pid", "sleep"),
        survivor(tmp_path, "thread.pid", "daemonise"),
        survivor(tmp_path, "group.pid", "daemonise", "killed" if on_card else "left running"),
    )
    assert survivors(result) == expected
    for entry in expected:
        assert runs(entry["pid"]) == (entry["fate"] == "left running")
        assert f"{entry['name']} (pid {entry['pid']})" in result.process.stderr
    assert ("was then killed" in result.notes("report")) == on_card


def test_a_daemon_that_is_forked_as_the_program_ends_is_named(
    cardprof, compile_c, tmp_path, survivors
):
    result = cardprof.record("--", compile_c("daemonise.c", "-pthread"), "exec")
    assert survivors(result) == [survivor(tmp_path, "pid", "sleep")]


def test_no_process_that_had_ended_is_named(cardprof, compile_c, survivors):
    compile_c("daemonise.c", "-pthread")
    script = "setsid -f true; ./daemonise zombie; exec ./daemonise signalled"
    result = cardprof.record("--", "sh", "-c", script)
    assert survivors(result) == []
    assert "outlived" not in result.notes()


def test_info_lists_all_survivors_where_the_note_names_a_few(cardprof, survivors):
    script = "for n in 1 2 3 4 5 6 7; do sleep 120 >&- 2>&- & echo $!; done"
    result = cardprof.record("--", "sh", "-c", script)
    started = sorted(map(int, result.process.stdout.split()))
    assert [(s["pid"], s["name"]) for s in survivors(result)] == [(p, "sleep") for p in started]
    assert f"(pid {started[4]}) and 2 others" in result.notes()


def test_the_daemon_of_a_program_that_linux_hides_is_presumed_and_an_older_one_is_not(
    cardprof, compile_c, spawn, tmp_path, survivors
):
    needs.root()
    program = compile_c("daemonise.c", "-pthread")
    if os.statvfs(program).f_flag & os.ST_NOSUID:
        pytest.skip("needs a temporary folder that honours set-group-ID")
    shutil.chown(program, group=65534)
    program.chmod(0o2755)
    assert spawn(daemonising("plain")[1:], cwd=tmp_path).wait() == 0
    result = cardprof.record(*daemonising("plain"))
    assert survivors(result) == [survivor(tmp_path, "plain.pid", "daemonise", is_presumed=True)]
    assert "Linux hid who started daemonise" in result.notes()

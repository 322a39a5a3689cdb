"""A program that is asked to stop gets each request once, and the time to save its work."""

import os
import pty
import select
import signal
import subprocess
import sys
import time
from contextlib import suppress
from unittest.mock import Mock

import psutil
import pytest

from cardprof.common.launching.caller import Caller
from cardprof.recording import signals as signals_module
from cardprof.recording.signals import StopSignals
from support.product import Recording, wait_for
from support.services import Agent, Daemon, detach

pytestmark = pytest.mark.slow

# It logs each signal. After the first it computes until the file `finish` exists, and then saves.
SAVER = r"""
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>
static volatile int asked;
static void ask(int number) {
    int log = open("signals", O_WRONLY | O_APPEND | O_CREAT, 0666);
    dprintf(log, "%d\n", number);
    close(log);
    asked = 1;
}
__attribute__((noinline)) void save(void) {
    for (volatile int n = 0; n < 1000000; n++);
}
int main(void) {
    signal(SIGINT, ask), signal(SIGTERM, ask), signal(SIGHUP, ask);
    FILE *began = fopen("pid", "w");
    fprintf(began, "%d\n", getpid()), fclose(began);
    alarm(200);
    while (!asked) usleep(1000);
    while (access("finish", F_OK)) usleep(1000);
    for (int n = 0; n < 50; n++) save();
    fclose(fopen("saved", "w"));
    return 3;
}"""
INT, TERM, HUP = signal.SIGINT, signal.SIGTERM, signal.SIGHUP
CARD = ("--card", "card")


class Saver:
    def __init__(self, program):
        self.program, self.folder = program, program.parent

    def wait_until_it_runs(self):
        file = self.folder / "pid"
        self.process = psutil.Process(int(wait_for(lambda: file.exists() and file.read_text())))

    def signals(self):
        with suppress(FileNotFoundError):
            return list(map(int, (self.folder / "signals").read_text().split()))
        return []

    def let_finish(self):
        (self.folder / "finish").touch()

    def has_saved(self):
        return (self.folder / "saved").exists()


@pytest.fixture
def saver(compile_c):
    saver = Saver(compile_c(SAVER, name="saver"))
    yield saver
    saver.let_finish()


class Terminal:
    """Runs a command in the foreground of a pseudo-terminal."""

    def __init__(self, spawn, cardprof, command):
        self._ours, theirs = pty.openpty()
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
        command = ["setsid", "--ctty", *command]
        self.process = spawn(command, env=cardprof.env, cwd=cardprof.folder, **streams)
        os.close(theirs)
        self.shown = ""

    def press_ctrl_c(self):
        os.write(self._ours, b"\3")

    def read(self):
        assert select.select([self._ours], [], [], 30)[0], self.shown
        with suppress(OSError):  # The last writer has closed it.
            self.shown += os.read(self._ours, 4096).decode(errors="replace")
            return True

    def expect(self, text):
        while text not in self.shown:
            assert self.read(), self.shown

    def wait(self):
        while self.read():
            pass
        os.close(self._ours)
        assert "Traceback" not in self.shown, self.shown
        return self.process.wait(30)


@pytest.fixture
def place(request, cardprof, spawn):
    """The flags that record in one of the ways that a program can be run."""
    if request.param == "local":
        return ()
    if request.param == "while":
        return ("--pid", spawn(["sleep", 600]).pid, "--while")
    Agent(cardprof, spawn)
    if request.param == "running daemon":
        Daemon(cardprof, spawn)
    return CARD


def places(*names):
    return pytest.mark.parametrize("place", names, indirect=True)


@places("local", "while", "embedded daemon", "running daemon")
def test_each_ctrl_c_arrives_once_and_nothing_else_does(cardprof, spawn, saver, place, tmp_path):
    arguments = ("record", "-o", "out", "--grace", 0.1, *place, "--", saver.program)
    terminal = Terminal(spawn, cardprof, cardprof.command(*arguments))
    saver.wait_until_it_runs()
    terminal.press_ctrl_c()
    terminal.expect(f"Waiting for saver (pid {saver.process.pid}) to end. Each Ctrl-C")
    assert saver.signals() == [INT]
    terminal.press_ctrl_c()
    wait_for(lambda: len(saver.signals()) > 1)
    saver.let_finish()
    assert terminal.wait() == 3
    assert saver.signals() == [INT, INT]
    assert saver.has_saved()
    result = Recording(cardprof, tmp_path / "out")
    assert "The session was ended by Ctrl-C." in result.notes()
    assert "--while" in place or result.by(measure="samples")["save"] > 5


def test_a_program_outlives_any_number_of_ctrl_cs_that_are_far_apart(monkeypatch):
    """A prompt or a debugger takes them as input."""
    signals, stops = StopSignals(Caller({}, 0, 0, (), ())), []
    signals.set_program_runs(True)
    signals.pass_to(stops.append)
    with signals.handled(shares_terminal=False):
        for now_s in (0, 6, 12, 18, 100, 101, 102):
            monkeypatch.setattr(signals_module, "time", Mock(monotonic=Mock(return_value=now_s)))
            signal.raise_signal(INT)
    wait_for(lambda: len(stops) == 7)
    assert [stop.signal for stop in stops] == [INT] * 6 + [signal.SIGKILL]
    assert len(set(stops)) == 7  # The agent would ignore a repeat.


@places("local", "while", "running daemon")
def test_three_quick_ctrl_cs_kill_and_the_result_is_kept(cardprof, spawn, saver, place, tmp_path):
    command = cardprof.command("record", "-o", "out", *place, "--", "sh", "-c", "./saver; true")
    terminal = Terminal(spawn, cardprof, command)
    saver.wait_until_it_runs()
    for _ in range(3):
        terminal.press_ctrl_c()
        time.sleep(0.5)
    terminal.expect("SIGKILL was sent to")
    assert terminal.wait() in (128 + INT, 128 + signal.SIGKILL)  # Shells differ.
    assert not saver.has_saved()
    assert not Recording(cardprof, tmp_path / "out").rows("info")[0]["cut_short"]


@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.parametrize(
    ("place", "number"),
    [("local", INT), ("local", TERM), ("local", HUP), ("while", TERM)],
    indirect=["place"],
)
def test_a_signal_arrives_once_whoever_it_was_sent_to(cardprof, saver, place, send, number):
    process = cardprof.start("record", "-q", *place, "--", saver.program, start_new_session=True)
    saver.wait_until_it_runs()
    send(process.pid, number)
    assert "Waiting for saver" in process.stderr.readline()
    saver.let_finish()
    assert (process.communicate()[1], process.returncode) == ("", 3)
    assert saver.signals() == [TERM if (send, number) == (os.kill, HUP) else number]


@places("local", "embedded daemon")
@pytest.mark.parametrize("script", ["./saver; true", "trap true TERM; ./saver"])
def test_a_child_saves_after_its_shell_has_gone(cardprof, saver, place, script, tmp_path):
    process = cardprof.start("record", "-o", "out", *place, "--", "sh", "-c", script)
    saver.wait_until_it_runs()
    process.terminate()
    assert "saver (pid" in process.stderr.readline()
    saver.let_finish()
    process.communicate()
    assert saver.signals() == [TERM]
    assert Recording(cardprof, tmp_path / "out").by(measure="samples")["save"] > 5


@places("local", "while")
def test_ctrl_c_waits_for_the_child_of_a_program_that_it_killed(cardprof, spawn, saver, place):
    script = "import os, signal; signal.signal(signal.SIGINT, signal.SIG_DFL); "
    script += "os.spawnl(os.P_WAIT, 'saver', 'saver')"
    command = cardprof.command("record", *place, "--", sys.executable, "-c", script)
    terminal = Terminal(spawn, cardprof, command)
    saver.wait_until_it_runs()
    terminal.press_ctrl_c()
    terminal.expect("Waiting for saver")
    saver.let_finish()
    assert terminal.wait() == 128 + INT
    assert saver.has_saved()
    assert saver.signals() == [INT]


def test_a_program_that_handles_sigterm_keeps_its_workers_while_it_saves(cardprof):
    script = """
import signal, subprocess, time
worker = subprocess.Popen(["cat"], stdin=subprocess.PIPE)
def save(*_):
    time.sleep(0.3)
    worker.communicate(b"saved")
    raise SystemExit(worker.returncode)
signal.signal(signal.SIGTERM, save)
print(flush=True)
time.sleep(200)
"""
    process = cardprof.start("record", "-q", "--", sys.executable, "-c", script)
    process.stdout.readline()
    process.terminate()
    assert (process.communicate()[0], process.returncode) == ("saved", 0)


@places("local", "embedded daemon")
def test_duration_sends_sigkill_only_after_the_grace_and_says_so(cardprof, saver, place):
    flags = ("--duration", 1, "--grace", 0.5, *place)
    result = cardprof.record(*flags, "--", saver.program, status=128 + signal.SIGKILL)
    assert saver.signals() == [TERM]
    assert "had not ended 0.5 s after being asked to" in result.notes()
    assert result.rows("info")[0]["duration_ns"] >= 1.5e9


def test_duration_sends_nothing_after_ctrl_c(cardprof, saver):
    process = cardprof.start("record", "-q", "--duration", 2, "--grace", 0, "--", saver.program)
    saver.wait_until_it_runs()
    process.send_signal(INT)
    time.sleep(2.5)
    saver.let_finish()
    process.communicate()
    assert (saver.signals(), process.returncode) == ([INT], 3)


def test_what_a_program_leaves_on_a_card_may_save(cardprof, spawn, saver):
    Agent(cardprof, spawn)
    script = "./saver & until [ -s pid ]; do sleep 0.05; done"
    process = cardprof.start("record", "-q", *CARD, "--", "sh", "-c", script)
    assert "to end, for at most 120 s" in process.stderr.readline()
    saver.let_finish()
    process.communicate()
    assert (saver.signals(), saver.has_saved(), process.returncode) == ([TERM], True, 0)


def test_session_stop_waits_for_the_program(cardprof, spawn, saver):
    Agent(cardprof, spawn)
    Daemon(cardprof, spawn)
    session = detach(cardprof, *CARD, "--", saver.program)
    saver.wait_until_it_runs()
    process = cardprof.start("session", "stop", session)
    assert "Waiting for saver" in process.stderr.readline()
    saver.let_finish()
    assert "Finished" in process.communicate()[1]
    assert (saver.signals(), saver.has_saved()) == ([TERM], True)


@pytest.mark.parametrize("is_patient", [True, False])
def test_an_agent_that_shuts_down_waits_until_ctrl_c(cardprof, spawn, saver, is_patient):
    agent = Agent(cardprof, spawn)
    assert psutil.Process(agent.process.pid).name() == "cardprof-agent"
    Daemon(cardprof, spawn)
    detach(cardprof, *CARD, "--", saver.program)
    saver.wait_until_it_runs()
    agent.process.terminate()
    wait_for(lambda: "waiting for launched programs" in agent.log.read_text())
    if is_patient:
        saver.let_finish()
    else:
        agent.process.send_signal(INT)
    assert agent.process.wait(30) == 0
    assert (saver.signals(), saver.has_saved()) == ([TERM], is_patient)


def test_a_host_command_is_killed_only_after_the_grace(cardprof, spawn, saver, tmp_path):
    flags = ("-o", "out", "--grace", 0.5, "--pid", spawn(["sleep", 600]).pid, "--while")
    process = cardprof.start("record", *flags, "--", saver.program)
    saver.wait_until_it_runs()
    process.terminate()
    assert "had not ended 0.5 s after being asked to" in process.communicate()[1]
    assert (saver.signals(), process.returncode) == ([TERM], 128 + signal.SIGKILL)
    assert "had to be killed" in Recording(cardprof, tmp_path / "out").notes()


def test_an_orphan_that_nobody_asked_gets_half_of_the_grace(cardprof, saver):
    script = "import os, signal, subprocess; signal.signal(signal.SIGTERM, lambda *_: os._exit(5));"
    script += "subprocess.run('./saver')"
    process = cardprof.start("record", "-q", "--grace", 4, "--", sys.executable, "-c", script)
    saver.wait_until_it_runs()
    saver.let_finish()
    asked_s = time.monotonic()
    process.terminate()
    wait_for(saver.signals)
    assert time.monotonic() - asked_s >= 2
    process.communicate()
    assert (saver.signals(), saver.has_saved(), process.returncode) == ([TERM], True, 5)


@places("local", "while")
@pytest.mark.parametrize("kill", [os.kill, os.killpg])
def test_a_killed_record_leaves_no_temporary_folder(cardprof, saver, place, kill, tmp_path):
    (temporary := tmp_path / "tmp").mkdir()
    options = {"env": {"TMPDIR": str(temporary)}, "start_new_session": True}
    process = cardprof.start("record", *place, "--", saver.program, **options)
    saver.wait_until_it_runs()
    assert any(temporary.iterdir())
    kill(process.pid, signal.SIGKILL)
    saver.let_finish()
    process.communicate()
    wait_for(lambda: not any(temporary.iterdir()))
    assert saver.has_saved() == (kill is os.kill)


@pytest.mark.parametrize("from_terminal", [True, False])
def test_the_api_passes_on_each_interrupt_once(cardprof, spawn, saver, from_terminal, tmp_path):
    script = "import cardprof\ntry: cardprof.record(['./saver'], output='out', grace=0)\n"
    script += "except KeyboardInterrupt: raise SystemExit(9)"
    command = ["env", "--default-signal=INT", sys.executable, "-c", script]
    terminal = Terminal(spawn, cardprof, command)
    saver.wait_until_it_runs()
    for count in (1, 2):
        if from_terminal:
            terminal.press_ctrl_c()
        else:
            terminal.process.send_signal(INT)
        wait_for(lambda count=count: len(saver.signals()) >= count)
        if count == 1:
            terminal.expect("Waiting for saver")
    saver.let_finish()
    assert terminal.wait() == 9
    assert (saver.signals(), saver.has_saved()) == ([INT, INT], True)
    assert Recording(cardprof, tmp_path / "out").by(measure="samples")["save"] > 5


def test_the_last_words_of_a_crashed_agent_are_shown(cardprof, saver):
    process = cardprof.start("record", "-q", "--", saver.program, stdin=subprocess.DEVNULL)
    saver.wait_until_it_runs()
    agent = saver.process.parent()
    with open(f"/proc/{agent.pid}/fd/2", "w") as errors:
        errors.write("out of order\n")
    agent.kill()
    assert 'signal 9 (Killed), after it wrote "out of order"' in process.communicate()[1]
    assert process.returncode == 125

"""`--card ssh://` on an old card that has no Python, and to which nobody has root."""

import os
import signal

import pytest

from support import bundles
from support.processes import spawning
from support.product import assert_three_to_one, wait_for
from support.services import Daemon, Link
from support.sshd import OldCard

pytestmark = pytest.mark.runtimes


@pytest.fixture(scope="module")
def card(tmp_path_factory):
    with spawning() as spawn:
        yield OldCard(tmp_path_factory.mktemp("old"), spawn)


@pytest.fixture
def cardprof(cardprof, card):
    cardprof.env["CARDPROF_SSH"] = card.ssh
    return bundles.keeping_parts(cardprof)


@pytest.fixture
def program(compile_c):
    return compile_c("three_to_one.c", "-static")  # The card's glibc is older than this one's.


def test_one_command_sends_runs_and_names_a_program(cardprof, card, program, spawn):
    assert not [*card.root.glob("usr/bin/python*"), *card.root.glob("usr/lib/*/libstdc++*")]
    Daemon(cardprof, spawn)  # It must not be the one that logs in.
    arguments = "--card", card.name(), "--send", program, "--", "./three_to_one"
    assert_three_to_one((result := cardprof.record(*arguments)).by())
    assert result.by("function", measure="total_share")["_start"] > 0.95
    assert result.rows("info")[0]["card"] == card.name()
    before = card.logins()
    assert "Copying" not in cardprof.record(*arguments).process.stderr
    assert card.logins() == before + 1
    wait_for(lambda: not card.agents())
    assert sorted(path.name for path in card.home.iterdir()) == [".cache", ".local"]


def test_the_program_has_the_logins_user_and_environment(cardprof, card):
    script = "id -un; pwd; env | cut -d= -f1 >&2; exit 7"
    flags = "-q", "--no-inject", "--card", card.name()
    done = cardprof.record(*flags, "--", "sh", "-c", script, status=7).process
    assert done.stdout == "ordinary\n/home/ordinary\n"
    ours = [name for name in done.stderr.split() if name.startswith(("CARDPROF", "LC_", "GRPC"))]
    assert ours == ["CARDPROF_WHOLE_CPUS"]  # The card's sshd sets that.


def test_a_dropped_connection_loses_nothing(cardprof, card):
    script = "i=0; while test $i -lt 60; do echo $i; sleep 0.05; i=$((i+1)); done"
    with Link(card.port) as link:
        record = cardprof.start("record", "-q", "--card", card.name(link.port), "sh", "-c", script)
        lines = [record.stdout.readline()]
        link.is_up = False
        link.cut()
        wait_for(lambda: not any("sh" in p.name() for a in card.agents() for p in a.children()))
        link.is_up = True
        lines += record.stdout.readlines()
        assert record.wait() == 0, record.stderr.read()
    assert lines == [f"{number}\n" for number in range(60)]


def test_ctrl_c_reaches_the_program_and_not_ssh(cardprof, card):
    script = "trap 'echo saved; exit 3' INT; echo ready; while :; do sleep 0.05; done"
    before, arguments = card.logins(), ("--card", card.name(), "sh", "-c", script)
    record = cardprof.start("record", "-q", *arguments, process_group=0)
    assert record.stdout.readline() == "ready\n"
    logins = card.logins()
    os.killpg(record.pid, signal.SIGINT)
    assert (record.communicate()[0], record.returncode) == ("saved\n", 3)
    assert card.logins() == logins > before


def test_the_next_command_completes_a_killed_ones_result(cardprof, card, program):
    script = "echo ready; exec ./three_to_one 3000"
    arguments = "--card", card.name(), "--send", program
    record = cardprof.start("record", "-q", "-o", "killed", *arguments, "sh", "-c", script)
    assert record.stdout.readline() == "ready\n"
    wait_for(lambda: (cardprof.folder / "killed/raw/0.chunks").stat().st_size)
    record.kill()
    record.communicate()
    assert "Added what was left" in cardprof.record(*arguments, "true").process.stderr
    assert cardprof.json("info", "killed")["rows"][0]["samples"] > 0
    assert not list(card.home.glob(".local/state/cardprof/*/spool/*.spool"))


def test_doctor_and_events_log_in_too(cardprof, card):
    rows = {row["check"]: row for row in cardprof.json("doctor", "--card", card.name())["rows"]}
    assert "certificate" not in rows
    assert rows["launching"]["status"] == rows["stacks"]["status"] == "ok", rows
    assert "perf_event_paranoid=0" in rows["whole CPUs"]["fix"]
    assert "only the agent's PID namespace" in rows["whole CPUs"]["detail"]
    assert "cpu-clock" in cardprof.run("events", "--card", card.name()).stdout


def test_a_bundle_serves_a_host_without_internet(cardprof, card, tmp_path_factory):
    bundle = bundles.written("amd64", tmp_path_factory.mktemp("bundle"))
    change = "cardprof/common/link.py", "=cardprof.__version__,", "='99.0',"
    other = bundles.of_another_release(bundle, cardprof.folder, *change)
    (cardprof.home / "cache/bundles").unlink()
    wait_for(lambda: not card.agents())
    said = cardprof.run("doctor", "--card", card.name(), env={"CARDPROF_BUNDLE": str(other)})
    assert "agent 99.0" in said.stdout
    assert not (cardprof.home / "cache/bundles").exists()


def test_a_refused_login_is_one_clear_error(cardprof, card):
    name = card.name().replace("ordinary", "absent")
    message = cardprof.fails("record", "--card", name, "true", status=125)
    assert "Permission denied" in message and f"{name}` must work first" in message
    assert not list(cardprof.folder.glob("r0*"))

"""A session whose owner is gone ends, frees its place on the card, and loses no data."""

import json
import shutil
import signal
import time

import psutil
import pytest

from support.product import Recording, assert_three_to_one, wait_for
from support.services import Agent, Daemon, Link, detach, free_port, listed

pytestmark = pytest.mark.slow

# Says when it runs, and saves its state when it is asked to end.
SAVER = "trap 'sleep 0.3; touch saved; exit 0' TERM; echo ready; while :; do sleep 0.1; done"


def running_client(cardprof, *flags, script=SAVER):
    client = cardprof.start("record", "-o", "out", *flags, "--card", "card", "sh", "-c", script)
    assert client.stdout.readline() == "ready\n", client.communicate()
    return client


def kill(client):
    client.kill()
    client.communicate()


def programs(agent):
    return psutil.Process(agent.process.pid).children()


def assert_nothing_is_left(cardprof, agent):
    wait_for(lambda: not list(agent.spool.iterdir()) + list(cardprof.home.glob("claims/*")))
    assert not programs(agent)


def assert_is_whole(cardprof, path, cause):
    result = Recording(cardprof, path)
    (row,) = result.rows("info")
    assert (row["cut_short"], row["lost"]) == (None, 0)
    assert cause in result.notes()
    return result


@pytest.mark.parametrize("with_restart", [False, True])
def test_a_running_daemon_finishes_the_session_of_a_killed_client(
    cardprof, spawn, tmp_path, with_restart
):
    agent, daemon = Agent(cardprof, spawn, max_sessions=2), Daemon(cardprof, spawn)
    detached = detach(cardprof, "--card", "card", "--", "sleep", 600)
    script = SAVER.replace("sleep 0.1;", "sleep 0.1; [ ! -e ask ] || { rm ask; echo again; };")
    client = running_client(cardprof, script=script)
    if with_restart:
        daemon.kill()
        daemon.start()
        (tmp_path / "ask").touch()
        assert client.stdout.readline() == "again\n"
    (session,) = listed(cardprof).keys() - {detached}
    kill(client)
    wait_for(lambda: listed(cardprof)[session]["state"] == "finished")
    assert (tmp_path / "saved").exists()
    assert_is_whole(cardprof, daemon.results / session, "the loss of the command")
    cardprof.record("-q", "--card", "card", "--", "true")
    assert listed(cardprof)[detached]["state"] == "recording"
    cardprof.run("session", "stop", detached)
    assert_nothing_is_left(cardprof, agent)


def test_a_client_that_is_away_for_a_while_keeps_its_session(cardprof, spawn, tmp_path):
    """One loses its link, one is suspended, and one is busy with a command on the host."""
    Agent(cardprof, spawn)
    with Link(port := free_port()) as link:
        Daemon(cardprof, spawn, listen=f"127.0.0.1:{port}")
        cardprof.run("user", "add", "desk", "--credentials", "keys")
        wait = "echo ready; until [ -e done ]; do sleep 0.1; done"
        remote = ("--daemon", f"127.0.0.1:{link.port}", "--credentials", "keys")
        busy = ("-o", "busy", "--pid", spawn(["sleep", 600]).pid, "--while")
        clients = [
            running_client(cardprof, "-q", *flags, script=wait)
            for flags in (remote, ("-o", "suspended"), busy)
        ]
        link.is_up = False
        link.cut()
        clients[1].send_signal(signal.SIGSTOP)
        time.sleep(4)
        states = [row["state"] for row in listed(cardprof).values()]
        link.is_up = True
        clients[1].send_signal(signal.SIGCONT)
        (tmp_path / "done").touch()
        errors = [client.communicate()[1] for client in clients]
        assert [client.returncode for client in clients] == [0] * 3, errors
        assert states == ["recording"] * 3


@pytest.mark.parametrize("with_new_agent", [False, True])
def test_the_next_recording_completes_the_result_of_a_killed_embedded_daemon(
    cardprof, spawn, compile_c, tmp_path, with_new_agent
):
    """The work is done only after the kill, so all of its samples come from the spool."""
    agent = Agent(cardprof, spawn, max_sessions=1)
    work = f"{compile_c('three_to_one.c')} 600; touch worked; sleep 600"
    kill(running_client(cardprof, script=f"echo ready; until [ -e go ]; do sleep .1; done; {work}"))
    (tmp_path / "go").touch()
    wait_for((tmp_path / "worked").exists)
    assert Recording(cardprof, tmp_path / "out").rows("info")[0]["cut_short"]
    (tmp_path / "out").rename(tmp_path / "renamed")
    if with_new_agent:
        agent.process.terminate()
        agent.process.wait()
        agent.start()
        rows = cardprof.json("doctor", "--card", "card")["rows"]
        assert any("keeps data for 1 session" in row["detail"] for row in rows)
    done = cardprof.run("record", "-q", "-o", "out", "--card", "card", "--", "true")
    assert "renamed, the result of an interrupted session" in done.stderr
    result = assert_is_whole(cardprof, tmp_path / "renamed", "The session was ended by")
    assert_three_to_one(result.by("function", "--process", "three_to_one"), within=0.06)
    assert_nothing_is_left(cardprof, agent)


def test_a_live_embedded_daemon_keeps_its_session_and_a_deleted_result_frees_the_card(
    cardprof, spawn, tmp_path
):
    agent = Agent(cardprof, spawn)
    client = running_client(cardprof)
    assert not cardprof.record("-q", "--card", "card", "--", "true").process.stderr
    assert programs(agent) and client.poll() is None
    kill(client)
    shutil.rmtree(tmp_path / "out")
    done = cardprof.record("-q", "--card", "card", "--", "true").process
    assert "kept for a week" in done.stderr
    assert (tmp_path / "saved").exists() and not programs(agent)
    (claim,) = cardprof.home.glob("claims/*/claim.json")
    terms = json.loads(claim.read_text())
    terms["missed_s"]["card"] -= 8 * 24 * 3600
    claim.write_text(json.dumps(terms))
    done = cardprof.record("-q", "--card", "card", "--", "true").process
    assert "the rest of its data is dropped" in done.stderr
    assert_nothing_is_left(cardprof, agent)


def test_a_result_that_was_moved_away_is_completed_once_a_link_leads_to_it(
    cardprof, spawn, tmp_path
):
    agent = Agent(cardprof, spawn, max_sessions=1)
    kill(running_client(cardprof))
    (tmp_path / "elsewhere").mkdir()
    moved = (tmp_path / "out").rename(tmp_path / "elsewhere/out")
    assert "is gone" in cardprof.record("-q", "--card", "card", "--", "true").process.stderr
    assert not cardprof.record("-q", "--card", "card", "--", "true").process.stderr
    (tmp_path / "link").symlink_to(moved)
    cardprof.record("-q", "--card", "card", "--", "true")
    assert_is_whole(cardprof, moved, "could not find its result")
    assert_nothing_is_left(cardprof, agent)


def test_a_card_that_hears_nothing_ends_the_program_and_keeps_the_data(cardprof, spawn, tmp_path):
    (cardprof.home / "config.yaml").write_text("give_up_after_s: 1")
    agent = Agent(cardprof, spawn)
    kill(running_client(cardprof))
    wait_for(lambda: not programs(agent))
    assert (tmp_path / "saved").exists() and agent.spooled_bytes()
    Daemon(cardprof, spawn)
    assert_nothing_is_left(cardprof, agent)
    assert_is_whole(cardprof, tmp_path / "out", "without its host")


@pytest.mark.parametrize("has_claim", [True, False], ids=["with a claim", "from before claims"])
def test_a_card_that_was_given_up_completes_its_result_once_it_is_back(cardprof, spawn, has_claim):
    with Link(free_port()) as link:
        agent = Agent(cardprof, spawn, port=link.target_port, through=link.port)
        daemon = Daemon(cardprof, spawn, give_up_after_s=1)
        session = detach(cardprof, "--card", "card", "--", "sleep", 600)
        wait_for((daemon.results / session / "raw/0.chunks").read_bytes)
        link.is_up = False
        link.cut()
        cardprof.run("session", "wait", session, status=125)
        if not has_claim:
            daemon.kill()
            shutil.rmtree(cardprof.home / "claims")
            daemon.start()
        link.is_up = True
        cardprof.record("-q", "--card", "card", "--", "true")
        assert_nothing_is_left(cardprof, agent)
        wait_for(lambda: listed(cardprof)[session]["exit_status"] == 128 + signal.SIGTERM)
        assert_is_whole(cardprof, daemon.results / session, "The session was ended by")

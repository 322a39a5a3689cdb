"""Sessions on named cards, over TCP with mutual TLS."""

import signal
import subprocess

import pytest

from support import needs
from support.binaries import copied, split_debug
from support.product import Cardprof, Recording, assert_three_to_one, wait_for
from support.services import Agent, Daemon, detach, free_port, isolated_card, listed

pytestmark = pytest.mark.slow


@pytest.fixture
def agent(cardprof, spawn):
    return Agent(cardprof, spawn)


@pytest.mark.parametrize("with_daemon", [False, True])
def test_output_status_and_names_come_back(cardprof, spawn, agent, compile_c, with_daemon):
    daemon = Daemon(cardprof, spawn) if with_daemon else None
    script = f"echo $WORD $ONLY_HERE; echo oops >&2; {compile_c('three_to_one.c')}; exit 3"
    arguments = ("--card", "card", "--env", "WORD=hello", "--", "sh", "-c", script)
    result = cardprof.record(*arguments, status=3, env={"ONLY_HERE": "host"})
    assert result.process.stdout == "hello\n"
    assert result.process.stderr.startswith("oops\n")
    assert_three_to_one(result.by())
    assert list(result.by("card")) == ["card"]
    assert not daemon or len(listed(cardprof)) == 1
    assert not list(agent.spool.iterdir())
    assert "nonesuch" in cardprof.fails("record", "--card", "card", "--", "nonesuch", status=127)


def test_binaries_come_from_a_card_whose_files_the_host_cannot_see(
    cardprof, spawn, compile_c, tmp_path
):
    needs.root()
    private = isolated_card(cardprof, spawn, tmp_path / "private")
    copied(program := compile_c("three_to_one.c"), private / "program")
    program.unlink()
    assert not list((tmp_path / "private").iterdir())
    assert_three_to_one(cardprof.record("--card", "card", "--", "./program").by())


def test_an_unreachable_card_gets_one_message(cardprof, tmp_path):
    cardprof.run("card", "add", "far", f"127.0.0.1:{free_port()}", "--credentials", "keys")
    message = cardprof.fails("record", "-o", "out", "--card", "far", "--", "true", status=125)
    assert "far" in message and "start cardprof-agent" in message
    assert not (tmp_path / "out").exists()
    assert cardprof.json("card", "list")["rows"][0]["health"] == "down"
    (row,) = cardprof.json("doctor", "--card", "far", status=1)["rows"]
    assert (row["check"], row["status"], row["fix"]) == ("link", "failed", "start cardprof-agent")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("add ../x a:1", "name"),
        ("add local a:1", "this machine"),
        ("add x nowhere", "HOST:PORT"),
        ("renew x", "no card"),
    ],
)
def test_a_card_needs_a_sound_name_and_address(cardprof, arguments, cause):
    assert cause in cardprof.fails("card", *arguments.split(), "--credentials", "keys")
    assert cardprof.json("card", "list")["rows"] == []


@pytest.mark.parametrize("where", [(), ("--card", "card")])
def test_doctor_gives_a_fix_for_whatever_is_not_well(cardprof, agent, where):
    rows = {row["check"]: row for row in cardprof.json("doctor", *where)["rows"]}
    assert rows.keys() >= {
        "link",
        "versions",
        "clocks",
        "privileges",
        "PMU",
        "JIT runtimes",
        "spool",
    }
    assert all((row["status"] == "ok") == (row["fix"] is None) for row in rows.values())


def test_detached_sessions_run_side_by_side(cardprof, spawn, agent, compile_c, tmp_path):
    assert "no daemon" in cardprof.fails(
        "record", "--detach", "--card", "card", "--", "true", status=125
    )
    Daemon(cardprof, spawn)
    program = compile_c("three_to_one.c")
    long = detach(cardprof, "--card", "card", "--", program, 600000)
    short = detach(
        cardprof,
        "--card",
        "card",
        "-o",
        "wished",
        "--",
        "sh",
        "-c",
        f"{program}; echo done; exit 4",
    )
    assert cardprof.run("session", "wait", short, status=4).stdout == "done\n"
    assert_three_to_one(Recording(cardprof, tmp_path / "wished").by())
    assert {name: row["state"] for name, row in listed(cardprof).items()} == {
        long: "recording",
        short: "finished",
    }
    assert "still running" in cardprof.fails("session", "fetch", long)
    cardprof.run("session", "stop", long)
    cardprof.run("session", "fetch", long, "-o", "fetched")
    assert Recording(cardprof, tmp_path / "fetched").by()["heavy"] > 0.6
    assert "no session" in cardprof.fails("session", "wait", "../cards")


def test_a_remote_user_gets_a_result_that_they_can_resolve_again(
    cardprof, spawn, agent, compile_c, tmp_path
):
    address = f"127.0.0.1:{free_port()}"
    Daemon(cardprof, spawn, listen=address)
    cardprof.run("user", "add", "desk", "--credentials", tmp_path / "keys")
    (tmp_path / "desk").mkdir()
    desk, remote = (
        Cardprof(tmp_path / "desk"),
        ("--daemon", address, "--credentials", tmp_path / "keys"),
    )
    program = compile_c("three_to_one.c")
    split_debug(program, tmp_path / "desk/symbols/debug")
    result = desk.record(*remote, "--card", "card", "--search-dir", "symbols", "--", program)
    assert_three_to_one(result.by())
    (session,) = listed(desk, *remote).values()
    assert session["owner"] == "desk"
    assert session["unnamed_samples"] > 300  # The daemon never looked in the user's directory.
    program.unlink()
    result.resolve("--reset-search-dirs")
    assert result.rows("why")[0]["reason"].startswith("stripped:")


def test_a_reload_names_the_stored_results_that_it_can_improve(
    cardprof, spawn, agent, compile_c, tmp_path
):
    daemon = Daemon(cardprof, spawn)
    split_debug(program := compile_c("three_to_one.c"), tmp_path / "symbols/debug")
    cardprof.record("--card", "card", "--", program)
    (name,) = listed(cardprof)
    daemon.configure(serch_dirs=["symbols"])
    daemon.reload()
    assert "kept the old configuration" in daemon.log.read_text()
    daemon.configure(search_dirs=["symbols"])
    daemon.reload()
    wait_for(lambda: listed(cardprof)[name]["unnamed_samples"] < 20)
    (tmp_path / "symbols/debug").unlink()
    cardprof.run("session", "resolve", name)
    assert_three_to_one(Recording(cardprof, daemon.results / name).by())


@pytest.mark.parametrize("limit", [{"max_age_days": 1e-9}, {"max_size_mb": 0.001}])
def test_retention_never_removes_a_running_session(cardprof, spawn, agent, limit):
    daemon = Daemon(cardprof, spawn)
    running = detach(cardprof, "--card", "card", "--", "sleep", 600)
    cardprof.record("--card", "card", "--", "true")
    assert len(listed(cardprof)) == 2
    daemon.configure(retention=limit)
    daemon.reload()
    wait_for(lambda: list(listed(cardprof)) == [running])


def test_an_offload_server_is_sampled_while_the_host_command_runs(
    cardprof, spawn, agent, compile_c
):
    server = spawn([compile_c("three_to_one.c"), 600000])
    host = ("--while", "--", "sh", "-c", "echo host; sleep 1; exit 5")
    result = cardprof.record("--card", "card", "--pid", server.pid, *host, status=5)
    assert result.process.stdout == "host\n"
    assert result.by()["heavy"] > 0.5
    assert server.poll() is None
    assert "nonesuch" in cardprof.fails(
        "record", "--card", "card", "--pid", server.pid, "--while", "--", "nonesuch", status=127
    )


def test_several_cards_share_one_timeline(cardprof, spawn, agent, compile_c):
    """The second card starts its work late, and the third does not answer."""
    Agent(cardprof, spawn, "late", prefix=("env", "DELAY=1.5"))
    cardprof.run("card", "add", "dead", f"127.0.0.1:{free_port()}", "--credentials", "keys")
    script = f"sleep ${{DELAY:-0}}; {compile_c('three_to_one.c')} 200"
    cards = ("--card", "card", "--card", "late", "--card", "dead")
    result = cardprof.record(*cards, "--", "sh", "-c", script, status=125)
    assert "dead: Nothing was recorded" in result.process.stderr
    assert dict(result.by("card")) == pytest.approx({"card": 0.5, "late": 0.5}, abs=0.08)
    rows = {row["card"]: row for row in result.rows("info")}
    assert all(0 < row["clock_error_ns"] < 10**8 for row in rows.values())
    before = rows["late"]["start_ns"] / 1e9 + 1.4
    assert list(result.by("card", "--time", f":{before}", "--function", "heavy")) == ["card"]


def test_ctrl_c_ends_a_remote_program_and_all_that_it_started(cardprof, agent, tmp_path):
    script = "sleep 600 & echo $!; wait"
    process = cardprof.start("record", "-o", "out", "--card", "card", "--", "sh", "-c", script)
    straggler = process.stdout.readline().strip()
    process.send_signal(signal.SIGINT)
    assert "ended by Ctrl-C" in process.communicate()[1]
    assert process.returncode == 130
    wait_for(lambda: "S" not in subprocess.getoutput(f"ps -o state= -p {straggler}"))

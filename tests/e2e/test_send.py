"""`record --send` copies files to a new working directory on the card."""

import os
import re

import pytest

from support.binaries import split_debug
from support.product import assert_three_to_one
from support.services import Agent, Daemon


@pytest.fixture
def agent(cardprof, spawn):
    (directory := cardprof.folder / "on the card").mkdir()
    agent = Agent(cardprof, spawn, directory=str(directory))
    agent.directory = directory
    return agent


def run(cardprof, script, *paths, **options):
    sent = [word for path in paths for word in ("--send", path)]
    return cardprof.record("-q", "--card", "card", *sent, "--", "sh", "-c", script, **options)


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def test_only_what_changed_is_sent_and_the_folder_goes_again(cardprof, agent, spawn):
    Daemon(cardprof, spawn)
    write(cardprof.folder / "data/deep/same", "same\n")
    (cardprof.folder / "data/empty").mkdir()
    (cardprof.folder / "data/link").symlink_to("deep/same")
    edited = write(cardprof.folder / "src" / os.fsdecode(b"odd \xff;name"), "first\n")
    script = "cat odd* data/link; ls data"
    assert (
        run(cardprof, script, "data/", edited).process.stdout == "first\nsame\ndeep\nempty\nlink\n"
    )
    before = {path: path.stat().st_ino for path in (agent.spool / "sent").iterdir()}
    edited.write_text("other\n")
    assert run(cardprof, "cat odd*", "data", edited).process.stdout == "other\n"
    after = {path: path.stat().st_ino for path in (agent.spool / "sent").iterdir()}
    assert (len(before), len(after)) == (2, 3) and before.items() <= after.items()
    assert not list(agent.directory.iterdir())


def test_what_the_program_writes_is_kept_and_spoils_no_later_run(cardprof, agent):
    write(cardprof.folder / "in/changed", "old\n")
    write(cardprof.folder / "in/unchanged", "old\n")
    result = run(cardprof, "echo new >in/changed; echo made >out", "in")
    kept = re.search(r"left 2 files in (.*) on the card", result.notes())[1]
    assert [str(path) for path in agent.directory.iterdir()] == [kept]
    left = {p.name: p.read_text() for p in agent.directory.rglob("*") if p.is_file()}
    assert left == {"changed": "new\n", "out": "made\n"}
    assert run(cardprof, "cat *", ".", cwd=cardprof.folder / "in").process.stdout == "old\nold\n"


def test_sent_files_give_names(cardprof, agent, compile_c):
    debug = cardprof.folder / "elsewhere/program.debug"
    split_debug(program := compile_c("three_to_one.c"), debug)
    result = run(cardprof, "./three_to_one", program, debug)
    assert_three_to_one(result.by())
    result.resolve()
    assert_three_to_one(result.by())


def test_odd_entries_are_named_and_left_out(cardprof, agent):
    (folder := cardprof.folder / "odd").mkdir()
    os.mkfifo(folder / "pipe")
    (folder / "dangling").symlink_to("absent")
    (folder / "loop").symlink_to(".")
    done = run(cardprof, "ls odd", folder).process
    assert (done.stdout, done.stderr.count("is not sent")) == ("", 3)


@pytest.mark.parametrize(
    "arguments, said",
    [
        (("--send", "a/x", "true"), "on a --card"),
        (("--card", "c", "--send", "a/x", "--pid", 1), "on a --card"),
        (("--card", "c", "--send", "absent", "true"), "absent: No such file"),
        (("--card", "c", "--send", "a/x", "--send", "b/x", "true"), "both a/x and b/x at ./x"),
        (("--card", "ssh://-oProxyCommand=x", "true"), "is not [USER@]HOST"),
        (("--card", "ssh://", "true"), "is not [USER@]HOST"),
        (("--card", "ssh://c", "--detach", "true"), "needs an installed card"),
    ],
)
def test_a_mistake_is_refused_before_any_card_is_asked(cardprof, arguments, said):
    cardprof.env["CARDPROF_SSH"] = "false"
    write(cardprof.folder / "a/x")
    write(cardprof.folder / "b/x")
    assert said in cardprof.fails("record", *arguments, status=125)

"""Threads and processes that end within a period are sampled through whole CPUs."""

import subprocess

import pytest

from support.product import assert_three_to_one

pytest_plugins = ["support.card"]
pytestmark = pytest.mark.card

UNSAMPLED = "[unsampled]"


def record(cardprof, card_name, *arguments):
    return cardprof.record("--card", card_name, "-e", "cpu-clock", *arguments)


@pytest.mark.parametrize(
    "options, arguments",
    [
        ((), ("threads",)),
        (("--call-graph", "fp"), ("processes",)),
        (("--call-graph", "none", "-e", "page-faults"), ("threads", "late")),
    ],
)
def test_short_lives_rank_rightly(cardprof, card, compile_for_card, options, arguments):
    program = compile_for_card("short_lives.c")
    result = record(cardprof, card.name, *options, "--", program, *arguments)
    assert_three_to_one(result.by(), "brief", "lasting", least=0.25, within=0.08)
    row = result.rows("info")[0]
    assert 0.85 < row["samples"] / 997 / (row["count"] / 1e9) < 1.1  # None is counted twice.


def assert_has_few_samples(result):
    """The stranger ran for 200 ms or more. Without a name, its samples would have a reason."""
    assert result.rows("info")[0]["samples"] < 100
    assert not {"stranger", "heavy"} & result.by().keys()
    assert sum(row["samples"] for row in result.rows("why") if row["module"] != UNSAMPLED) < 5


def test_a_program_that_gets_an_ended_childs_pid_is_not_sampled(cardprof, card, compile_for_card):
    program = compile_for_card("reused_pids.c")
    card.run("mkfifo -m 666 /srv/given /srv/taken")
    with subprocess.Popen(card.command(f"{program} take </srv/given >/srv/taken")) as taker:
        script = f"exec {program} give >/srv/given </srv/taken"
        result = record(cardprof, card.name, "--", "sh", "-c", script)
    assert taker.returncode == 0
    assert_has_few_samples(result)


def test_a_young_child_that_becomes_another_user_is_not_sampled(
    cardprof, guest, installer, compile_for_card
):
    """The agent's own unit forbids that, so this one runs as root."""
    program = compile_for_card("three_to_one.c")
    guest.run(f"install -o ordinary -m 4755 {program} /srv/another")
    cardprof.run("card", "add", "root", guest.spare_address, "--credentials", "keys")
    for path in (cardprof.folder / "keys").iterdir():
        guest.put(path, "/srv/root-keys")
    guest.run(
        "systemd-run --unit as-root -p Type=notify cardprof-agent --config /dev/null "
        "--listen 0.0.0.0:50052 --credentials /srv/root-keys --spool /tmp/as-root"
    )
    try:
        script = "for i in 1 2 3 4 5 6 7 8; do (:); done; /srv/another 300; true"
        assert_has_few_samples(record(cardprof, "root", "--", "sh", "-c", script))
    finally:
        guest.run("systemctl stop as-root")

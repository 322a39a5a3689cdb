"""--verbose shows what the host, the agent and their helpers do."""

import click
import pytest

from cardprof.cli.main import cardprof_command
from support.services import Agent


def test_every_command_takes_verbose():
    context = click.Context(cardprof_command)
    commands = [cardprof_command]
    for command in commands:
        assert [option.name for option in command.params].count("verbose") == 1, command.name
        if isinstance(command, click.Group):
            names = command.list_commands(context)
            commands += [command.get_command(context, name) for name in names]
    assert {"record", "report", "fetch"} <= {command.name for command in commands}


@pytest.mark.parametrize("words", [("--verbose", "record"), ("record", "--verbose")])
def test_the_local_agents_log_is_shown_without_the_users_values(cardprof, words):
    secret = {"NODE_OPTIONS": "--title=hunter2"}
    done = cardprof.run(*words, "-q", "--", "sh", "-c", "echo out; exit 4", status=4, env=secret)
    assert done.stdout == "out\n"
    assert "cardprof.recording.attending: starting a session on local" in done.stderr
    assert "cardprof.agent.launch.launched_program: launching sh -c echo out" in done.stderr
    assert "hunter2" not in done.stderr


def test_verbose_before_record_keeps_its_exit_statuses(cardprof):
    cardprof.run("--verbose", "record", "--", "nonesuch", status=127)


def test_an_agent_logs_its_sessions_steps(cardprof, spawn):
    agent = Agent(cardprof, spawn, prefix=("sh", "-c", 'exec "$@" --verbose', "sh"))
    cardprof.record("-q", "--card", "card", "--", "true")
    assert "the program ended with status 0" in agent.log.read_text()

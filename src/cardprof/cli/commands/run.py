"""`cardprof run`: becomes a prepared program, which later sessions can trace."""

import os
import pickle
import signal
import sys

import click

from cardprof.common.errors import CardprofError
from cardprof.common.helper_process import Helper
from cardprof.common.launching.caller import Caller, has_signal
from cardprof.common.launching.program import failure_to_run
from cardprof.common.text import printable
from cardprof.host.cache_layout import STAND_INS
from cardprof.host.home import Home


@click.command("run", context_settings={"allow_interspersed_args": False})
@click.argument("command", metavar="-- COMMAND...", nargs=-1, required=True, type=click.UNPROCESSED)
def command(command: tuple[str, ...]) -> None:
    """Start a server so that `record --pid` and `--all` can trace it later.

    This command becomes the server, and keeps its process id. Nothing is recorded until a session
    asks for it.
    """
    caller, words = Caller.of_command(), [os.fsencode(word) for word in command]
    environment = _prepared(caller.environment, words)
    caller.close()
    for number in (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGCHLD):  # Those that were changed.
        is_ignored = has_signal(caller.ignored_signals, number)
        signal.signal(number, signal.SIG_IGN if is_ignored else signal.SIG_DFL)
    blocked = [n for n in signal.valid_signals() if has_signal(caller.blocked_signals, n)]
    signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
    try:
        os.execvpe(words[0], words, environment)
    except (OSError, ValueError) as error:
        raise failure_to_run(command[0], getattr(error, "errno", 2)) from None


def _prepared(environment: dict[bytes, bytes], words: list[bytes]) -> dict[bytes, bytes]:
    """Returns the environment with the variables that the agent chooses for this command."""
    stand_ins = os.fsencode(Home.of_user().cache.absolute() / STAND_INS)
    with Helper("cardprof.agent.launch.preparation") as helper:
        answer, _ = helper.communicate(pickle.dumps((environment, words, stand_ins)))
        if helper.returncode:
            raise CardprofError(f"choosing the variables ended with {helper.how_it_ended()}")
    prepared, notes = pickle.loads(answer)
    for note in notes:
        print(f"cardprof: {printable(note)}", file=sys.stderr, flush=True)
    return dict(prepared)

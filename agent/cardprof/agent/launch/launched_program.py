"""The program that a session launches, from its start to its exit status."""

import logging
import os
from contextlib import ExitStack

from cardprof.agent.launch.launcher import Surroundings
from cardprof.agent.launch.output import OutputRelay
from cardprof.agent.processes.tracker import Tracker
from cardprof.agent.sources.source import SessionContext
from cardprof.common import helper_process
from cardprof.common.errors import CardprofError
from cardprof.common.launching.ending import DEFAULT_GRACE_S, Ending
from cardprof.common.launching.family import Family
from cardprof.common.launching.group_signals import GroupSignals
from cardprof.common.text import text
from cardprof.common.trials import RUNNER
from cardprof.proto.agent_pb2 import Plan
from cardprof.proto.raw_pb2 import End

log = logging.getLogger(__name__)


def program_environment(plan: Plan, surroundings: Surroundings) -> dict[bytes, bytes]:
    """Returns the environment that the user wants for the program, before any injection."""
    environment = dict(surroundings.environment)
    for variable in plan.launch.variables:
        name, equals, value = variable.partition(b"=")
        if not (name and equals) or b"\0" in variable:
            raise CardprofError(f"{variable!r} is not NAME=VALUE")
        environment[name] = value
    return environment


def command_of(plan: Plan) -> list[bytes]:
    """Returns what to execute."""
    if plan.launch.runs_trials:
        return [*map(os.fsencode, helper_process.command_of(RUNNER)), *plan.launch.command[-1:]]
    return list(plan.launch.command)


class LaunchedProgram:
    """Starts a process that waits, and becomes the program only at `release`.

    Closing `cleanup` ends the process, however far the session got.
    """

    def __init__(self, context: SessionContext, tracker: Tracker, cleanup: ExitStack) -> None:
        plan, surroundings = context.plan, context.surroundings
        self._environment, self._tracker = context.environment, tracker
        self._has_caller = surroundings.inherited is not None
        log.debug("launching %s", " ".join(map(text, plan.launch.command)))
        group_signals = GroupSignals() if self._has_caller else None
        program = self._program = surroundings.launch(command_of(plan))
        self.pid = program.process.pid
        self.ending = Ending(
            Family(self.pid, tracker.pids),
            plan.grace_s if plan.HasField("grace_s") else DEFAULT_GRACE_S,
            group_signals,
            context.journal.note,
        )
        pipes = {1: program.process.stdout, 2: program.process.stderr}
        open_pipes = {number: pipe for number, pipe in pipes.items() if pipe}
        self._relay = OutputRelay(open_pipes, context.journal, context.spool, self._environment)
        cleanup.callback(self._relay.finish)
        cleanup.callback(program.wait)
        cleanup.callback(self.ending.close)
        cleanup.callback(self.ending.wait)
        cleanup.callback(program.let_go)
        program.wait_until_ready()

    def release(self) -> None:
        """Lets the program run."""
        self._program.release(self._environment)

    def finish(self) -> End:
        """Returns the exit status and the survivors of a program that has ended.

        The tracker's thread must have stopped.
        """
        self._tracker.drain()
        killed_group = None
        if not self._has_caller:  # Nobody is there on a card to end what is left.
            self.ending.end_leftovers()
            killed_group = self.pid
        self.ending.close()
        status = self._program.wait()
        log.debug("the program ended with status %d", status)
        end = End(signal=-status) if status < 0 else End(exit_code=status)
        end.survivors.extend(self._tracker.descendants.survivors(killed_group))
        end.lists_survivors = True
        self._relay.finish()
        return end

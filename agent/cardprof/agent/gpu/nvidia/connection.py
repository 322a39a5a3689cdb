"""Starts the helper, and carries the agent's messages to and from it."""

import os
import subprocess
import threading
from collections.abc import Mapping
from contextlib import suppress

from cardprof.agent.gpu.nvidia import library, messages
from cardprof.agent.launch.launcher import Surroundings
from cardprof.common.errors import CardprofError
from cardprof.common.helper_process import Helper
from cardprof.common.nvidia import cupti
from cardprof.proto.agent_pb2 import Failure, Plan

_STARTING_S, _ENDING_S = 60, 30
_CHOICE_OF_DEVICES = (b"CUDA_VISIBLE_DEVICES", b"CUDA_DEVICE_ORDER")


class Connection:
    """A helper that has accepted its job. `environment` is the program's."""

    def __init__(
        self,
        surroundings: Surroundings,
        plan: Plan,
        environment: Mapping[bytes, bytes],
        *job: str,
    ) -> None:
        variables = dict(os.environb)
        variables |= {name: environment[name] for name in _CHOICE_OF_DEVICES if name in environment}
        variables.pop(cupti.INJECTION_VARIABLE.encode(), None)
        variables.pop(cupti.LIBRARY_VARIABLE.encode(), None)
        variables |= _cupti_variables(surroundings, plan, environment)
        self._process = Helper("cardprof.agent.gpu.nvidia.helper", *job, env=variables)
        assert self._process.stdin and self._process.stdout
        self._in, self._out = self._process.stdin, self._process.stdout
        (timer := threading.Timer(_STARTING_S, self._process.kill)).start()
        with suppress(BrokenPipeError):
            messages.send(self._in, plan.gpu)
        outcome = self.receive()
        timer.cancel()
        if outcome == b"":
            return
        self.close()
        if outcome:
            raise CardprofError(Failure.FromString(outcome).message)
        raise CardprofError(
            "the process that loads NVIDIA's libraries crashed or hung, and ended with "
            f"{self._process.how_it_ended()}; check `nvidia-smi`"
        )

    def receive(self) -> bytes | None:
        """Returns the next message, or None once the helper has ended."""
        return messages.receive(self._out)

    def stop(self) -> str:
        """Waits while the helper sends its last messages. Returns how it ended, if that was bad."""
        with suppress(BrokenPipeError):
            self._in.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_ENDING_S)
        self._process.kill()
        return self._process.how_it_ended() if self._process.wait() else ""

    def close(self) -> None:
        self.stop()
        self._out.close()


def _cupti_variables(
    surroundings: Surroundings, plan: Plan, environment: Mapping[bytes, bytes]
) -> dict[bytes, bytes]:
    """Returns the variables that say which CUPTI the helper may load.

    The helper has the agent's privileges, so an agent that is a service takes no path from the
    program.
    """
    if surroundings.inherited is None:
        return library.variables(surroundings.environment, b"", surroundings.directory)
    program = next(iter(plan.launch.command), b"")
    return library.variables(environment, program, surroundings.directory)

"""The `LaunchingHelper` that runs the command of `--while`, and ends it as an agent would.

After the caller it reads the command with its grace period, and then a signal for each stop. It
sends the messages that `HostCommand` listens for.
"""

import ctypes
import os
import pickle
import sys
import threading
import time
from contextlib import suppress

from cardprof.common.errors import CardprofError
from cardprof.common.launching.caller import Caller
from cardprof.common.launching.ending import Ending
from cardprof.common.launching.family import Family
from cardprof.common.launching.group_signals import GroupSignals
from cardprof.common.launching.program import Program

_PR_SET_CHILD_SUBREAPER = 36
_REPORT_INTERVAL_S = 0.5


def _send(message: object) -> None:
    with suppress(BrokenPipeError):  # `record` was killed, and the command must still be ended.
        os.write(sys.stdout.fileno(), pickle.dumps(message))


def _pass_on_stops(ending: Ending) -> None:
    with suppress(EOFError):
        while True:
            ending.request(pickle.load(sys.stdin.buffer))
    ending.request(0)


def _report_waiting(ending: Ending) -> None:
    while True:
        time.sleep(_REPORT_INTERVAL_S)
        if waiting_for := ending.waiting_for:
            _send(("waiting", waiting_for))


def _run(caller: Caller, command: list[bytes], grace_s: float) -> int:
    # Adopting the command's orphans is how it finds those that are still saving.
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    group_signals = GroupSignals()
    program = Program(command, caller)
    program.wait_until_ready()
    program.release(caller.environment)
    family = Family(program.process.pid, followed_pids=list)
    ending = Ending(family, grace_s, group_signals, lambda note: _send(("killed", note)))
    for job in (_pass_on_stops, _report_waiting):
        threading.Thread(target=job, args=(ending,), daemon=True).start()
    while (child := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOWAIT)) and child.si_pid != family.pid:
        os.waitpid(child.si_pid, 0)
    ending.wait()
    ending.close()
    return program.wait()


def main() -> None:
    caller, (command, grace_s) = pickle.load(sys.stdin.buffer), pickle.load(sys.stdin.buffer)
    try:
        _send(("status", _run(caller, command, grace_s)))
    except CardprofError as error:
        _send(error)
    os._exit(0)  # Python's own exit would wait for the thread that reads standard input.


if __name__ == "__main__":
    main()

"""Chooses the variables of a prepared process: one that loads the shims without any session.

As a helper, this module serves `cardprof run`. It reads a pickled environment, command and folder
for stand-ins, and writes the new environment and a list of notes.
"""

import os
import pickle
import sys
from collections.abc import Callable, Mapping

from cardprof.agent.gpu import vendors
from cardprof.agent.launch import injection, opencl
from cardprof.agent.processes.users import User
from cardprof.common import runtimes
from cardprof.common.runtimes import RUNTIMES


def variables(
    environment: Mapping[bytes, bytes],
    note: Callable[[str], None],
    program: bytes = b"",
    stand_ins: bytes = b"",
) -> dict[bytes, bytes]:
    """Returns the variables to set. Lists of paths keep the entries that `environment` has.

    With the `program` and a folder for `stand_ins`, a loader without layers gets the OpenCL shim
    too. The variables replace none of a server's lists of options.
    """
    directory = os.getcwdb() if program else b"/"
    chosen = {runtimes.PREPARED_VARIABLE.encode(): b"1"} | injection.shims(environment, note)
    chosen |= injection.python_path(environment)
    chosen |= vendors.variables(environment, program, directory)
    if stand_ins:
        shim = opencl.OpenclShim(note, User.current())
        chosen |= shim.lasting_variables(environment, program, directory, stand_ins)
    else:
        chosen |= opencl.layers(environment)
    for runtime in RUNTIMES:
        if runtime.uses_collector and not runtime.changes_code:
            for name, value in runtime.variables.items():
                chosen[name.encode()] = environment.get(name.encode(), value.encode())
    return chosen


def main() -> None:
    environment, command, stand_ins = pickle.load(sys.stdin.buffer)
    notes: list[str] = []
    environment |= variables(environment, notes.append, command[0], stand_ins)
    pickle.dump((environment, notes), sys.stdout.buffer)


if __name__ == "__main__":
    main()

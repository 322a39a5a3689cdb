"""What the decoder asks about a location, and what it is told."""

import enum
from typing import NamedTuple

from cardprof.common import runtimes
from cardprof.symbols.model import Module, Way
from cardprof.symbols.unwind.kept import Reading
from cardprof.symbols.unwind.returns import Call
from cardprof.symbols.unwind.rules import Rule

# The code of these virtual machines keeps a frame pointer, and makes up some return addresses.
_VIRTUAL_MACHINES = frozenset({"node", "Java"})
_WAYS_OF_VIRTUAL_MACHINES = (Way.JVMTI, Way.JITDUMP, Way.PERF_MAP)


class Method(enum.IntEnum):
    """How the caller is found. These are the decoder's `enum rule_kind`."""

    UNKNOWN = 0  # The code's file is missing.
    TABLE = 1
    FRAME_POINTER = 2  # The code is known to keep one.
    INFERRED = 3
    GUESS = 4  # The code has no table, and may or may not keep a frame pointer.


class Question(enum.IntEnum):
    """Why the decoder asks about a location. These are its `enum question`."""

    INTERRUPTED = 0
    BEFORE_RETURN_ADDRESS = 1
    WITHOUT_FRAME_POINTER = 2  # Its rule needs the frame pointer, which a blocked thread hides.


class Guidance(NamedTuple):
    """What the decoder needs to know of a location."""

    method: Method
    rule: Rule | None = None
    call: Call = Call.UNKNOWN  # Only for the location of a return address.
    starts_thread: bool = False  # It is where the C library calls `main` or a thread's function.


def combined(from_table: Rule | None, reading: Reading, otherwise: Method) -> Guidance:
    """Returns the guidance from a table's rule and the machine code. Either may show nothing."""
    if from_table and from_table.is_signal_frame:
        return Guidance(Method.TABLE, from_table)
    if reading.rule:
        method = Method.TABLE if reading.rule.is_signal_frame else Method.INFERRED
        return Guidance(method, reading.rule, reading.call)
    method = Method.TABLE if from_table else otherwise
    return Guidance(method, from_table, reading.call, reading.starts_thread)


def without_table(module: Module) -> Method:
    """Returns how to leave a frame of this module where nothing gives a rule."""
    if module.load:
        keeps_one = module.load.way in _WAYS_OF_VIRTUAL_MACHINES
    elif module.process:
        keeps_one = not _VIRTUAL_MACHINES.isdisjoint(module.process.runtimes)
    else:
        runtime = runtimes.runtime_of(module.path)
        keeps_one = runtime is not None and runtime.name == "node"  # V8's built-in functions.
    return Method.FRAME_POINTER if keeps_one else Method.GUESS

"""Carries an error across a link, keeping the kind that decides `record`'s exit status."""

from cardprof.common.errors import CardprofError, ProgramMissing, ProgramNotRunnable
from cardprof.proto.agent_pb2 import Failure

_ERRORS = {
    Failure.PROGRAM_MISSING: ProgramMissing,
    Failure.PROGRAM_NOT_RUNNABLE: ProgramNotRunnable,
}


def to_failure(error: Exception) -> Failure:
    """Returns the message that carries an error to the other end."""
    kind = next((kind for kind, cls in _ERRORS.items() if isinstance(error, cls)), Failure.OTHER)
    message = str(error) if isinstance(error, CardprofError | OSError) else repr(error)
    return Failure(kind=kind, message=message.encode(errors="backslashreplace").decode())


def to_error(failure: Failure) -> CardprofError:
    """Returns the error that a message from the other end stands for."""
    return _ERRORS.get(failure.kind, CardprofError)(failure.message)

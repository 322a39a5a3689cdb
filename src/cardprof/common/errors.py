"""Expected failures. Each program's `main` turns them into one message."""


class CardprofError(Exception):
    """Its text names the cause and, where there is one, the next step."""


class ProgramMissing(CardprofError):
    """The program to profile does not exist."""


class ProgramNotRunnable(CardprofError):
    """The program to profile exists, but cannot be executed."""


class DamagedFile(CardprofError):
    """A file breaks its own format."""


class UsageError(CardprofError):
    """A flag or keyword has a value that it cannot take, or does not go with another."""


def described(error: Exception) -> str:
    """Returns the message that the user gets for an expected error, or for one of the system's."""
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error) or "out of memory"

"""A helper that runs a program in the caller's place, and exchanges pickled values with us."""

import pickle
from contextlib import suppress

from cardprof.common.helper_process import Helper
from cardprof.common.launching import group_signals
from cardprof.common.launching.caller import Caller


class LaunchingHelper(Helper):
    """A helper process that runs a program with the caller's terminal, environment and signals.

    It shares this process's group, and starts with the signals of `GroupSignals` blocked. The first
    value on its input is `caller`. When its input ends, it stops the program.
    """

    def __init__(
        self, module: str, caller: Caller, *arguments: str, pass_fds: tuple[int, ...] = ()
    ) -> None:
        descriptors = (*caller.all_descriptors, *pass_fds)
        with group_signals.blocked():
            super().__init__(module, *arguments, pass_fds=descriptors, shares_group=True)
        self.send(caller)

    def send(self, value: object) -> None:
        assert self.stdin
        with suppress(BrokenPipeError, ValueError):  # It has ended, and `receive` will say so.
            self.stdin.write(pickle.dumps(value))
            self.stdin.flush()

    def receive(self) -> object:
        """Returns the next value that it has sent, or None after its end."""
        assert self.stdout
        try:
            return pickle.load(self.stdout)
        except EOFError:
            return None

    def finish(self) -> None:
        """Stops any program that it still runs, and waits for its end."""
        assert self.stdin and self.stdout
        with suppress(BrokenPipeError):
            self.stdin.close()
        self.wait()
        self.stdout.close()

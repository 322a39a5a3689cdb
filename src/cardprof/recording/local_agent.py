"""Starts the agent for this machine. It imports little, so that the two start up side by side."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Self

from cardprof.common.errors import CardprofError
from cardprof.common.launching.caller import Caller
from cardprof.recording.launching_helper import LaunchingHelper
from cardprof.recording.private_folder import PrivateFolder


class LocalAgent:
    """The agent that records this machine for one command, in a helper process.

    Leaving it as a context stops any session, and waits for the agent's end. If the agent has
    crashed, `tell` then gets a sentence on how.
    """

    def __init__(self, caller: Caller, tell: Callable[[str], None] = lambda _: None) -> None:
        self._tell, self._has_served = tell, False
        with ExitStack() as cleanup:
            self.folder = cleanup.enter_context(PrivateFolder())
            self.socket = self.folder.path / "agent.sock"
            self._helper = LaunchingHelper(
                "cardprof.agent.embedded",
                caller,
                str(self.folder.path),
                pass_fds=(self.folder.lease,),
            )
            cleanup.callback(self._helper.finish)
            self._cleanup = cleanup.pop_all()

    def wait_until_ready(self) -> None:
        assert self._helper.stdout
        if not self._helper.stdout.read(1):
            raise CardprofError(
                "the agent for this machine did not start: it ended with "
                f"{self._helper.how_it_ended()}; --verbose shows all that it wrote"
            )
        self._has_served = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()
        # Its socket closes before it has a status, so only now can a crash not be missed.
        if self._has_served and self._helper.returncode:
            self._tell(f"The agent for this machine ended with {self._helper.how_it_ended()}.")

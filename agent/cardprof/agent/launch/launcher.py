"""Where, and as whom, an agent runs the programs that it launches."""

from dataclasses import dataclass

from cardprof.agent.launch.limits import Limits
from cardprof.agent.processes.users import User
from cardprof.common.launching.caller import Caller
from cardprof.common.launching.program import Account, Program


@dataclass
class Surroundings:
    """The working directory, environment, limits and user that launched programs get."""

    directory: bytes
    environment: dict[bytes, bytes]
    limits: Limits
    user: User | None = None
    inherited: Caller | None = None  # Only an embedded agent has a caller to inherit from.

    def launch(self, command: list[bytes]) -> Program:
        """Returns a new process, which waits to be released before it runs the command."""
        user = self.user
        account = Account(user.uid, user.gid, user.groups) if user else None
        return Program(command, self.inherited, self.directory, account, *self.limits)

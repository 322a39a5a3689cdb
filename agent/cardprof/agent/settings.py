"""The agent's configuration: a file, overridden by flags."""

import dataclasses
import os
import pwd
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cardprof.agent.launch.launcher import Surroundings
from cardprof.agent.launch.limits import Limits
from cardprof.agent.processes.users import User
from cardprof.common.environment import original_environment
from cardprof.common.errors import CardprofError

SYSTEM_FILE = Path("/etc/cardprof/agent.yaml")
_PATHS = ("credentials", "spool", "directory")
_KINDS = {str: "text", int: "a whole number above 0", bool: "true or false"}
_TRUTHS = {"true": True, "false": False}
# These belong to the agent's own service, and would mislead a program into acting as it.
_SERVICE_VARIABLES = (
    b"NOTIFY_SOCKET", b"WATCHDOG_", b"INVOCATION_ID", b"JOURNAL_STREAM", b"LISTEN_",
    b"SYSTEMD_EXEC_PID", b"STATE_DIRECTORY", b"CREDENTIALS_DIRECTORY", b"GRPC_VERBOSITY",
)  # fmt: skip


@dataclass
class Settings:
    """The keys of agent.yaml, with their defaults."""

    listen: str = "0.0.0.0:50051"
    credentials: str = ""
    spool: str = ""
    spool_limit_mb: int = 1024
    max_sessions: int = 8
    run_as: str = ""
    directory: str = ""
    allow_attach: bool = True
    allow_all: bool = True

    @classmethod
    def read(cls, path: Path) -> "Settings":
        from cardprof.common.config import YamlFile  # An embedded agent has no file to read.

        file = YamlFile(path)
        kinds = {field.name: field.type for field in dataclasses.fields(cls)}
        for key, value in file.data.items():
            if key not in kinds:
                raise file.error([key], f"unknown setting `{key}`; choose from {', '.join(kinds)}")
            if isinstance(value, str) and kinds[key] is not str:  # It was put in quotes.
                word = value.strip().lower()
                is_number = word.isdecimal() and len(word) < 20
                value = file.data[key] = int(word) if is_number else _TRUTHS.get(word)
            if type(value) is not kinds[key] or (type(value) is int and value < 1):
                expected = next(name for kind, name in _KINDS.items() if kind is kinds[key])
                raise file.error([key], f"`{key}` must be {expected}")
        paths = {key: str(file.resolve_path(file.data[key])) for key in _PATHS if key in file.data}
        # Attaching reaches other users' processes, so with run_as it must be allowed explicitly.
        defaults = dict.fromkeys(("allow_attach", "allow_all"), "run_as" not in file.data)
        values: dict[str, Any] = defaults | file.data | paths
        return cls(**values)

    def surroundings(self, limits: Limits) -> Surroundings:
        """Returns where, and as whom, programs are launched under these settings."""
        original = original_environment()
        environment = {k: v for k, v in original.items() if not k.startswith(_SERVICE_VARIABLES)}
        if not self.run_as:
            return Surroundings(os.fsencode(self.directory or os.getcwd()), environment, limits)
        user = User.named(self.run_as)
        if user.uid in (0, os.geteuid()):
            raise CardprofError("run_as must be an unprivileged user other than the agent's own")
        home = os.fsencode(pwd.getpwuid(user.uid).pw_dir)
        name = os.fsencode(self.run_as)
        environment |= {b"HOME": home, b"USER": name, b"LOGNAME": name}
        directory = os.fsencode(self.directory) or (home if os.path.isdir(home) else b"/")
        return Surroundings(directory, environment, limits, user)

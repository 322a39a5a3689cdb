"""Starts the agent for this machine. It imports little, so that the two start up side by side."""

import socket
import subprocess
import sys
from pathlib import Path

from cardprof.common.environment import original_environment
from cardprof.common.errors import CardprofError


class LocalAgent:
    def __init__(self, private_folder: Path) -> None:
        self.socket = private_folder / "agent.sock"
        self._link, theirs = socket.socketpair()
        with theirs:
            theirs.set_inheritable(True)
            command = [
                sys.executable,
                "-P",
                "-m",
                "cardprof.agent.embedded",
                str(private_folder),
                str(theirs.fileno()),
            ]
            # The program is to inherit whatever descriptors the caller gave us.
            self._process = subprocess.Popen(command, env=original_environment(), close_fds=False)

    def wait_until_ready(self) -> None:
        if not self._link.recv(1):
            raise CardprofError("the agent for this machine did not start; reinstall cardprof")

    def close(self) -> None:
        self._link.close()
        self._process.wait()

"""What the emulated card and the container have in common."""

import shlex
import subprocess
from abc import ABC, abstractmethod
from pathlib import Path


class Machine(ABC):
    @abstractmethod
    def command(self, script, user="root"):
        """What runs a shell script there."""

    def run(self, script, user="root", status=0, input=b""):
        done = subprocess.run(self.command(script, user), input=input, capture_output=True)
        out, err = (stream.decode(errors="replace") for stream in (done.stdout, done.stderr))
        assert status is None or done.returncode == status, f"{script}: {out}{err}"
        return subprocess.CompletedProcess(script, done.returncode, out, err)

    def put(self, path, folder="/srv"):
        """Copies a file there, for every user to read and run. Returns its path there."""
        there = f"{folder}/{Path(path).name}"
        self.run(f"install -D /dev/stdin {shlex.quote(there)}", input=Path(path).read_bytes())
        return there

"""A temporary folder that is removed even if this process is killed."""

import os
import subprocess
import tempfile
from pathlib import Path
from typing import Self

_REMOVE_WHEN_INPUT_ENDS = 'trap "" HUP INT TERM; read -r line; command -p rm -rf -- "$1"'


class PrivateFolder:
    """A temporary folder that only this user can read.

    A shell outside this process's group removes it once no process holds the pipe `lease` open.
    """

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="cardprof-")).absolute()
        watched, self.lease = os.pipe()
        try:
            self._remover = subprocess.Popen(
                ["/bin/sh", "-c", _REMOVE_WHEN_INPUT_ENDS, "cardprof-cleanup", self.path],
                env={},
                stdin=watched,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        except BaseException:
            os.close(self.lease)
            self.path.rmdir()
            raise
        finally:
            os.close(watched)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self.lease)
        self._remover.wait()

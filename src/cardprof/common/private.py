"""Files and folders that only their owner may read, however open the umask is.

Results hold Linux's addresses and a program's names. The umask itself is left alone, because the
profiled program inherits it.
"""

import os
from pathlib import Path
from typing import BinaryIO, Literal

FILE_MODE, FOLDER_MODE = 0o600, 0o700


def make_private_folder(path: Path) -> None:
    """Makes the folder and its missing parents. Those that exist keep their modes."""
    try:
        path.mkdir(FOLDER_MODE, exist_ok=True)
    except FileNotFoundError:
        make_private_folder(path.parent)
        path.mkdir(FOLDER_MODE, exist_ok=True)


def open_private(path: Path, how: Literal["wb", "ab", "xb"], mode: int = FILE_MODE) -> BinaryIO:
    """Opens a file for writing. One that exists keeps its mode."""
    return open(path, how, opener=lambda name, flags: os.open(name, flags, mode))

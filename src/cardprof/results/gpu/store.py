"""The GPUs' part of an index. Times count from the card's start."""

from pathlib import Path

import numpy as np

from cardprof.common.errors import DamagedFile
from cardprof.results.index.summary import GpuDevice
from cardprof.results.trace.arrays import Array

FOLDER = "gpu"
# For each of the rows of GPU samples, in their order: its row among the commands, or -1.
LAUNCHES = "launches"


def layout(device: GpuDevice) -> np.dtype[np.void]:
    return np.dtype([("start", "<i8"), ("end", "<i8"), ("values", "<f4", (len(device.metrics),))])


def readings_path(folder: Path, number: int) -> Path:
    return folder / f"readings{number}"


def read(folder: Path, number: int, device: GpuDevice) -> Array:
    """Returns one device's readings. They are in order, and never overlap."""
    return _mapped(readings_path(folder, number), layout(device))


def launches(folder: Path) -> Array:
    return _mapped(folder / LAUNCHES, np.dtype("<i4"))


def _mapped(path: Path, kind: np.dtype[np.generic]) -> Array:
    try:
        return np.asarray(np.memmap(path, kind, "r")) if path.stat().st_size else np.empty(0, kind)
    except (OSError, ValueError) as error:
        index = path.parent.parent
        raise DamagedFile(f"{index} is damaged; remove it, and it will be rebuilt") from error

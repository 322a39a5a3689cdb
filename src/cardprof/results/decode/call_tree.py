"""Grows the prefix tree of call stacks, from the decoder's moves."""

import weakref
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cardprof.results.decode import native


class CallTree:
    def __init__(self) -> None:
        if not (handle := native.new_tree()):
            raise MemoryError
        self._handle = handle
        self.close = weakref.finalize(self, native.free_tree, handle)
        self.close.atexit = False  # Another thread may still be using it as Python exits.

    def add(self, moves: NDArray[np.void], frames: NDArray[np.uint32]) -> NDArray[np.uint32]:
        """Adds the decoder's stacks, and returns the innermost node of each."""
        leaves = np.empty(len(moves), np.uint32)
        stacks = moves.ctypes.data, len(moves), frames.ctypes.data
        if not native.add_stacks(self._handle, *stacks, leaves.ctypes.data):
            raise MemoryError
        return leaves

    def extend(
        self, nodes: NDArray[Any], locations: NDArray[Any], bounds: NDArray[Any]
    ) -> NDArray[np.uint32]:
        """Returns the nodes of stacks that continue those in `nodes`.

        The nth gains locations[bounds[n] : bounds[n + 1]], outermost first.
        """
        leaves = np.array(nodes, np.uint32)
        edges, frames = np.array(bounds, np.uint64), np.array(locations, np.uint32)
        if len(edges) != len(leaves) + 1 or edges.max() > len(frames):
            raise ValueError("the bounds do not fit the stacks")
        paths = edges.ctypes.data, frames.ctypes.data
        if not native.extend_stacks(self._handle, leaves.ctypes.data, len(leaves), *paths):
            raise MemoryError
        return leaves

    def take_nodes(self) -> NDArray[np.void]:
        """Returns the nodes made since the last call, as a view that the next add spoils."""
        return native.viewed(native.take_nodes, self._handle, native.NODE)

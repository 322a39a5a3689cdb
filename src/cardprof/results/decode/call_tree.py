"""Grows the prefix tree of call stacks, from the decoder's moves."""

import weakref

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
        stacks = moves.ctypes.data, len(moves), frames.ctypes.data, len(frames)
        if not native.add_stacks(self._handle, *stacks, leaves.ctypes.data):
            raise MemoryError
        return leaves

    def add_alone(self, locations: NDArray[np.uint32]) -> NDArray[np.uint32]:
        """Adds stacks of one frame, and returns their nodes.

        This overwrites a stack that the decoder's moves refer to, so `add` must not follow it.
        """
        distinct, numbers = np.unique(locations, return_inverse=True)
        moves = np.zeros(len(distinct), native.MOVE)
        moves["added"] = 1
        return self.add(moves, distinct.astype(np.uint32))[numbers]

    def take_nodes(self) -> NDArray[np.void]:
        """Returns the nodes made since the last call, as a view that the next add spoils."""
        return native.viewed(native.take_nodes, self._handle, native.NODE)

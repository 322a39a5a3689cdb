"""Puts the stacks of one log's calls into the index's tree. agent/shims/stack/ writes them.

A logged stack has Python frames and addresses. Other code may come to lie at those, so a stack has
a *version* for each stretch of time in which its addresses kept their meaning.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from cardprof.results.decode.native import CUT_NODE, ROOT_NODE
from cardprof.results.decode.past import Changed, Past
from cardprof.results.process_history import Image
from cardprof.results.python.codes import PythonCodes
from cardprof.results.trace import records
from cardprof.results.trace.arrays import Array, groups
from cardprof.results.trace.log import Log, LoggedStack
from cardprof.results.trace.records import FRAME, StackEnd
from cardprof.symbols.model import Explanation, Kind, Module

NO_STACK = "[no launch stack]"
_UNKNOWN = -1
_END_OF_TIME = 1 << 62
_NOWHERE = Module(Kind.UNMAPPED)

NOT_RECORDED = Explanation(
    NO_STACK,
    "not recorded: the cardprof that made this result kept no stacks of launches",
    "record again with this version, on the card too",
)
TURNED_OFF = Explanation(
    NO_STACK,
    "turned off: the program ran with --no-launch-stacks or CARDPROF_LAUNCH_STACKS=0",
    "record again without that",
)
LOST = Explanation(
    NO_STACK,
    "lost: the record of the call or of its stack is missing from the trace",
    "see what `cardprof info` says of lost trace records; a call that was under way when tracing "
    "began has none either",
)


@dataclass
class Tree:
    """What stacks need of the index that is being built."""

    locate: Callable[[Module, int], int]
    extend: Callable[[Array, Array, Array], Array]  # As RowWriter's.
    past_of: Callable[[Image], Past | None]
    python: PythonCodes
    _marks: dict[Explanation, int] = field(default_factory=dict)

    def marked(self, why: Explanation) -> int:
        """Returns the node of the stack whose only frame says why there is none."""
        if why not in self._marks:
            location = self.locate(Module(Kind.MARK, why.module.encode(), why=why), 0)
            nodes = self.extend(np.array([ROOT_NODE]), np.array([location]), np.arange(2))
            self._marks[why] = int(nodes[0])
        return self._marks[why]


class Stacks:
    """One log's stacks. `events` are its rare ones."""

    def __init__(self, log: Log, events: Array, tree: Tree, past: Past | None) -> None:
        self._tree = tree
        for text in events["name"][events["kind"] == records.Kind.PYTHON_CODE].tolist():
            tree.python.describe(log.content(text) or b"")
        self._logged = sorted(log.stacks.values(), key=lambda stack: stack.time_ns)
        ids = np.array([stack.id for stack in self._logged], np.int64)
        self._order = np.argsort(ids)
        self._ids = ids[self._order]
        self._versions = _Versions(self._logged, tree, past)
        self._node_of_version = np.full(len(self._versions.locations), _UNKNOWN)

    def is_changing(self, ids: Array) -> Array:
        """Returns which of these stacks have several versions."""
        return self._versions.are_changing(self._places(ids))

    def nodes(self, ids: Array, monotonic_ns: Array, roots: Array | None = None) -> Array:
        """Returns the node of each of these stacks at its time. One that is missing gets a mark.

        A stack whose node in `roots` is not the tree's root continues that node.
        """
        places = self._places(ids)
        nodes = np.zeros(len(ids), np.uint32)
        if not (is_known := places != _UNKNOWN).all():
            nodes[~is_known] = self._tree.marked(LOST if self._logged else NOT_RECORDED)
        versions = self._versions.at(places[is_known], monotonic_ns[is_known])
        is_used = np.bincount(versions, minlength=len(self._node_of_version)) > 0
        self._add(np.flatnonzero(is_used & (self._node_of_version == _UNKNOWN)).tolist())
        nodes[is_known] = self._node_of_version[versions]
        if roots is not None and (is_moved := roots[is_known] != ROOT_NODE).any():
            rows = np.flatnonzero(is_known)[is_moved]
            nodes[rows] = self._continuing(roots[rows], versions[is_moved])
        return nodes

    def _continuing(self, roots: Array, versions: Array) -> Array:
        """Returns the nodes of these versions of stacks, each under its root."""
        pairs, places = np.unique(roots.astype(np.int64) << 32 | versions, return_inverse=True)
        paths = [self._versions.locations[version] for version in (pairs & 0xFFFFFFFF).tolist()]
        bounds = np.cumsum([0, *map(len, paths)])
        return np.asarray(self._tree.extend(pairs >> 32, np.concatenate(paths), bounds)[places])

    def _places(self, ids: Array) -> Array:
        """Returns each stack's place among the logged ones, or _UNKNOWN."""
        found = np.searchsorted(self._ids, ids)
        is_found = np.append(self._ids, _UNKNOWN)[found] == ids
        return np.where(is_found, np.append(self._order, _UNKNOWN)[found], _UNKNOWN)

    def _add(self, versions: list[int]) -> None:
        """Adds these versions of stacks to the tree."""
        if not versions:
            return
        paths = [self._versions.locations[version] for version in versions]
        starts = [self._start(self._logged[self._versions.stacks[v]]) for v in versions]
        bounds = np.cumsum([0, *map(len, paths)])
        nodes = self._tree.extend(np.array(starts), np.concatenate(paths), bounds)
        self._node_of_version[versions] = nodes

    def _start(self, stack: LoggedStack) -> int:
        """Returns the node under which a stack's outermost frame lies."""
        if stack.end == StackEnd.TURNED_OFF:
            return self._tree.marked(TURNED_OFF)
        return ROOT_NODE if stack.end == StackEnd.WHOLE and len(stack.frames) else CUT_NODE


class _Versions:
    """The versions of a log's stacks, found by going through the address space's past."""

    def __init__(self, logged: list[LoggedStack], tree: Tree, past: Past | None) -> None:
        # For each version: its stack's place, and its frames' locations.
        self.stacks: list[int] = []
        self.locations: list[Array] = []
        self._tree, self._past = tree, past
        self._is_whole = [stack.end == StackEnd.WHOLE for stack in logged]
        self._firsts: list[int] = []  # Each stack's first version.
        self._later: dict[int, list[tuple[int, int]]] = {}  # By stack: times and versions.
        frames = np.concatenate([np.empty(0, FRAME), *(stack.frames for stack in logged)])
        self._bounds = np.cumsum([0, *(len(stack.frames) for stack in logged)])
        # A frame is known by its number among the distinct ones, of which the native come first.
        is_python = frames["is_python"] != 0
        self._addresses, native = np.unique(frames["place"][~is_python], return_inverse=True)
        keys, codes = np.unique(frames["place"][is_python], return_inverse=True)
        lines, python = np.unique(codes << 32 | frames["line"][is_python], return_inverse=True)
        self._frames = np.empty(len(frames), np.intp)
        self._frames[~is_python], self._frames[is_python] = native, python + len(self._addresses)
        modules = list(map(tree.python.module, keys.tolist()))
        of_python = [tree.locate(modules[n >> 32], n & 0xFFFFFFFF) for n in lines.tolist()]
        self._location_now = np.array([_UNKNOWN] * len(self._addresses) + of_python, np.int64)
        self._is_interpreter = np.zeros(len(self._location_now), bool)

        changes = past.rewind()[::-1] if past and logged else []
        for place, stack in enumerate(logged):
            while changes and changes[-1].time_ns <= stack.time_ns:
                self._apply(changes.pop())
            self._firsts.append(self._new_version(place))
        while changes:
            self._apply(changes.pop())

    def are_changing(self, places: Array) -> Array:
        return np.isin(places, list(self._later))

    def at(self, places: Array, monotonic_ns: Array) -> Array:
        """Returns the version that each of these stacks had at its time."""
        versions = np.array(self._firsts, np.int64)[places]
        changing = np.flatnonzero(self.are_changing(places))
        for group in groups(places[changing]):
            rows = changing[group]
            place = int(places[rows[0]])
            times, later = zip(*self._later[place], strict=True)
            passed = np.searchsorted(np.array(times, np.int64), monotonic_ns[rows], "right")
            versions[rows] = np.array([self._firsts[place], *later])[passed]
        return versions

    def _new_version(self, place: int) -> int:
        frames = self._frames[self._bounds[place] : self._bounds[place + 1]]
        for frame in frames[self._location_now[frames] == _UNKNOWN].tolist():
            self._location_now[frame] = self._location(frame)
        if (frames >= len(self._addresses)).any():  # Python's frames stand for its interpreter's.
            is_kept = ~self._is_interpreter[frames]
            is_kept[0] |= self._is_whole[place]  # The thread's entry stays, as in samples.
            frames = frames[is_kept]
        self.stacks.append(place)
        self.locations.append(self._location_now[frames])
        return len(self.stacks) - 1

    def _location(self, frame: int) -> int:
        """Returns a native frame's present location, and notes whether it is the interpreter's."""
        address = int(self._addresses[frame])
        module, offset = self._past.place(address) if self._past else (_NOWHERE, address)
        self._is_interpreter[frame] = self._tree.python.hides(module)
        return self._tree.locate(module, offset)

    def _apply(self, changed: Changed) -> None:
        """Applies a change, and makes new versions of the stacks so far that it affects."""
        assert self._past
        self._past.apply(changed)
        first = int(self._addresses.searchsorted(np.uint64(changed.start)))
        end = int(self._addresses.searchsorted(np.uint64(max(changed.end, 1) - 1), "right"))
        moved = []
        for frame in range(first, end):
            before = self._location_now[frame]
            if before != _UNKNOWN and (location := self._location(frame)) != before:
                self._location_now[frame] = location
                moved.append(frame)
        if moved:
            frames_so_far = self._frames[: self._bounds[len(self._firsts)]]
            places = self._bounds.searchsorted(
                np.flatnonzero(np.isin(frames_so_far, moved)), "right"
            )
            for place in np.unique(places - 1).tolist():
                time_ns = min(changed.time_ns, _END_OF_TIME)
                self._later.setdefault(place, []).append((time_ns, self._new_version(place)))

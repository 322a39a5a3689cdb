"""Switches node's announcements on, and takes the files that this causes off the program's disk.

Under --perf-prof, node writes jit-PID.dump to its working directory, and a log for its main thread
and for each worker. NODE_OPTIONS allows no option that moves them. So each is unlinked as soon as
it appears, and its bytes are freed as it grows. Files that the user asked for are left alone.

Where it cannot create the log, V8 prints it on standard output. So the option goes only to a node
that is itself the launched command, and shims/node/preload.cjs decides for that one's children.
"""

import os
import re
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from cardprof.agent.jit.outlet import Outlet
from cardprof.agent.launch.command_file import command_file
from cardprof.agent.processes.process import Process
from cardprof.agent.processes.users import User, acting_as
from cardprof.common import sample_clock
from cardprof.common.native import native_path
from cardprof.common.perf_abi import DELETED
from cardprof.common.runtimes.languages import EVERY_NODE_VARIABLE

# The second spelling tells cardprof's option from one that the program gives its own children.
_OPTIONS = b"--perf-prof --perf_prof"

_PROGRAM = re.compile(rb"/node(js)?$")
_SCRIPT = re.compile(rb"#! *(\S*/env +(-S +)?|\S*/)node(js)?(\s|$)")
# With these, node may not read the preloaded script, or starts other programs without running it.
_REFUSES_PRELOAD = re.compile(
    rb"(^|\s)--((experimental-)?(permission|policy)|build-snapshot|run)\b"
)
_READ_ONLY = (
    "The working directory is read-only, so node was not asked for a jitdump, and its code has no "
    "names. Record again from a directory that the program can write to."
)
_NOT_ASKED = (
    "A node process was not asked for a jitdump, so its code has no names: cardprof could not "
    "check its working directory beforehand, and in a read-only one V8 would print its log. Record "
    f"node itself, or add --env {EVERY_NODE_VARIABLE}=1 to ask every node."
)

_ASKS_FOR_DUMP = re.compile(rb"--perf-prof")
_ASKS_FOR_MAP = re.compile(rb"--perf-basic-prof(-only-functions)?")
_ASKS_FOR_LOG = re.compile(
    rb"--(perf-|perf-basic-|ll-)?prof|--prof-cpp"
    rb"|--log(-(all|code.*|deopt|function-events|ic|maps.*|source-.*|.*timer-events))?"
)

# A worker opens its log a little after its thread starts. Listing a large folder is slow, so the
# looks for that log come at doubling intervals.
_FIRST_LOOK_NS, _LAST_LOOK_NS = 2_000_000, 5_000_000_000
_EMPTYING_INTERVAL_NS = 2_000_000_000


@dataclass
class _Node:
    """One process that runs node."""

    process: Process
    is_examined: bool = False
    # Which of its files exist only because of cardprof's option.
    dump_is_ours: bool = False
    logs_are_ours: bool = False
    folders: set[bytes] = field(default_factory=set)  # Where its logs may be.
    looked_ns: int = 0
    look_after_ns: int = _LAST_LOOK_NS
    emptied_ns: int = field(default_factory=sample_clock.now_ns)


class NodeFiles:
    """Chooses one session's options for node, and removes the files that they cause."""

    def __init__(self, note: Callable[[str], None], user: User) -> None:
        self._note, self._user = note, user
        self._has_added_options = False
        self._why_left_out = ""
        self._launch_words: list[bytes] = []
        self._nodes: dict[int, _Node] = {}

    def options(
        self, environment: Mapping[bytes, bytes], command: list[bytes], directory: bytes
    ) -> bytes:
        """Returns what to add to NODE_OPTIONS, which may be nothing."""
        users = environment.get(b"NODE_OPTIONS", b"").split()
        if _asks(_ASKS_FOR_DUMP, users) or _asks(_ASKS_FOR_MAP, users):
            return b""
        if not _can_create_files(directory, self._user):
            self._why_left_out = _READ_ONLY
            return b""
        self._launch_words = [*users, *b" ".join(command).split()]
        options = _OPTIONS
        if environment.get(EVERY_NODE_VARIABLE.encode(), b"") in (b"", b"0"):
            preload = os.fsencode(native_path("node/preload.cjs"))
            program = command_file(command, environment, directory, self._user)
            if not self._can_preload(preload, *program):
                self._why_left_out = _NOT_ASKED
                return b""
            options += b' --require "%s"' % preload
        self._has_added_options = True
        return options

    def _can_preload(self, preload: bytes, program: bytes, head: bytes) -> bool:
        """Returns whether the launched command is a node that will run the script `preload`."""
        words = self._launch_words
        if _SCRIPT.match(head):
            words = [*words, head.partition(b"\n")[0]]
        elif not (head.startswith(b"\x7fELF") and _PROGRAM.search(program)):
            return False
        if any(map(_REFUSES_PRELOAD.search, words)) or re.search(rb'["\\]', preload):
            return False
        with acting_as(self._user), suppress(OSError), open(preload, "rb"):
            return True
        return False

    def loaded(self, process: Process) -> None:
        """Starts to follow a process that has mapped node."""
        if self._why_left_out:
            self._explain(process, self._why_left_out)
        elif self._has_added_options and process.pid not in self._nodes:
            self._nodes[process.pid] = _Node(process)

    def take_dump(self, process: Process, path: bytes) -> bool:
        """Unlinks a jitdump, and the log beside it, if they are ours. Returns whether it did."""
        if not self._has_added_options:
            return False
        folder, name = os.path.split(path)
        if _logs_in(process, folder):  # A program may hold node under any name.
            self.loaded(process)
        node = self._examined(process.pid)
        if not node or node.folders:  # Node's own is the first. A library may write another.
            return False
        node.folders.add(folder)
        _remove_logs(node)
        return node.dump_is_ours and _unlink(process, folder, name)

    def thread_started(self, process: Process) -> None:
        """Starts to look for a new log, since the thread may be a worker."""
        node = self._nodes.get(process.pid)
        if node and node.logs_are_ours and node.folders:
            _add_working_directory(node)
            node.looked_ns, node.look_after_ns = sample_clock.now_ns(), _FIRST_LOOK_NS

    def poll(self) -> None:
        """Unlinks the logs that have appeared, and frees the bytes of those unlinked before."""
        now_ns = sample_clock.now_ns()
        for node in self._nodes.values():
            if not node.is_examined and node.process.read("environ"):  # It is empty during exec.
                self._examine(node)
            if not node.logs_are_ours:
                continue
            if node.look_after_ns < _LAST_LOOK_NS and now_ns - node.looked_ns >= node.look_after_ns:
                node.looked_ns, node.look_after_ns = now_ns, 2 * node.look_after_ns
                _add_working_directory(node)
                _remove_logs(node)
            if now_ns - node.emptied_ns >= _EMPTYING_INTERVAL_NS:
                node.emptied_ns = now_ns
                _empty_unlinked_logs(node.process)

    def ended(self, process: Process) -> None:
        """Forgets a process that has ended, has replaced its program, or outlives the session."""
        if node := self._nodes.pop(process.pid, None):
            _remove_logs(node)
            if node.logs_are_ours:
                for link in _unlinked_logs(process):
                    with suppress(OSError):
                        Outlet(process, link).shut()

    def _explain(self, process: Process, note: str) -> None:
        """Says why a node has no names, unless the user has asked it for them."""
        words = re.split(rb"[\0 =]", process.read("environ") + process.read("cmdline"))
        if not (_asks(_ASKS_FOR_DUMP, words) or _asks(_ASKS_FOR_MAP, words)):
            self._note(note)

    def _examined(self, pid: int) -> _Node | None:
        node = self._nodes.get(pid)
        if node and not node.is_examined:
            self._examine(node)
        return node

    def _examine(self, node: _Node) -> None:
        """Finds which files the process asked for itself."""
        node.is_examined, process = True, node.process
        command, variables = process.read("cmdline"), process.read("environ")
        words = self._launch_words  # The best guess for a process that is already gone.
        if variables:
            options = re.search(rb"(?:^|\0)NODE_OPTIONS=([^\0]*)", variables)
            if not options or _OPTIONS not in options[1]:
                self._explain(process, _NOT_ASKED)
                return
            words = [*options[1].replace(_OPTIONS, b"", 1).split(), *command.split(b"\0")]
        node.dump_is_ours = not _asks(_ASKS_FOR_DUMP, words)
        node.logs_are_ours = not _asks(_ASKS_FOR_LOG, words)
        directory = b"/proc/%d/cwd" % process.pid
        if not _can_create_files(directory, process.user) and process.alive():
            self._note(
                "A node process ran in a read-only working directory, where it cannot write a "
                "jitdump, and prints V8's log on its standard output. Record without "
                f"{EVERY_NODE_VARIABLE}."
            )


def _asks(option: re.Pattern[bytes], words: list[bytes]) -> bool:
    """Returns whether one of the words is this option. Node takes `_` and `-` as the same."""
    return any(option.fullmatch(word.replace(b"_", b"-")) for word in words)


def _can_create_files(folder: bytes, user: User) -> bool:
    with acting_as(user), suppress(OSError), tempfile.TemporaryFile(dir=folder):
        return True
    return False


def _add_working_directory(node: _Node) -> None:
    with suppress(OSError):
        node.folders.add(os.readlink(b"/proc/%d/cwd" % node.process.pid))


def _log_name(process: Process) -> bytes:
    return rb"isolate-0x[0-9a-f]+-%d-v8\.log" % process.namespace_pid


def _logs_in(process: Process, folder: bytes) -> list[bytes]:
    try:
        names = os.listdir(process.folder(folder))
    except OSError:
        return []
    return list(filter(re.compile(_log_name(process)).fullmatch, map(os.fsencode, names)))


def _remove_logs(node: _Node) -> None:
    if not node.logs_are_ours:
        return
    for folder in node.folders:
        for name in _logs_in(node.process, folder):
            _unlink(node.process, folder, name)


def _unlink(process: Process, folder: bytes, name: bytes) -> bool:
    try:
        descriptor = process.folder(folder)
        with acting_as(process.user):
            os.unlink(name, dir_fd=descriptor)
    except OSError:
        return False
    return True


def _unlinked_logs(process: Process) -> Iterator[str]:
    """Yields the links in /proc to the logs that the process still has open."""
    unlinked_log = re.compile(b".*/" + _log_name(process) + re.escape(DELETED), re.DOTALL)
    return (link for link, path in process.open_files() if unlinked_log.fullmatch(path))


def _empty_unlinked_logs(process: Process) -> None:
    """Frees the logs' bytes. V8 adds a line whenever its heap grows or shrinks."""
    for link in _unlinked_logs(process):
        with suppress(OSError):
            file = process.reopen_unlinked(link)
            try:
                os.ftruncate(file, 0)
            finally:
                os.close(file)

"""Chooses the options that load the JVMTI agent (shims/java/) into a launched program's JVMs.

A JVM refuses to start if it cannot use an agent that it is given. So the agent is left out
wherever that is foreseen, and is otherwise named by a path that every user can read.
"""

import os
import re
import shutil
import stat
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from cardprof.agent.processes.process import Process
from cardprof.agent.processes.users import User, acting_as
from cardprof.common.atomic import write_atomically
from cardprof.common.native import native_path
from cardprof.common.runtimes.languages import JAVA, JAVA_AGENT

# A copy stays for good, because a child of the program may start a JVM long after the session.
_PUBLIC_COPIES = Path("/var/cache/cardprof-jvmti")
_LIBRARIES = (JAVA_AGENT, "libcardprof_jvmti.so")
_OPTION_VARIABLES = (b"JAVA_TOOL_OPTIONS", b"JDK_JAVA_OPTIONS", b"_JAVA_OPTIONS")
_WRITES_CLASS_ARCHIVE = re.compile(
    rb"-Xshare:dump|-XX:(ArchiveClassesAtExit|\+AutoCreateSharedArchive|\+RecordDynamicDumpInfo)"
)
_ELF_32 = b"\x7fELF\x01"


class JavaAgent:
    """Chooses one session's options for Java, and explains why a JVM ran without the agent."""

    def __init__(self, note: Callable[[str], None], user: User) -> None:
        self._note, self._user = note, user
        self._path = Path(native_path(JAVA_AGENT))
        self._why_left_out = ""
        self._waiting: set[int] = set()  # The JVMs that have not loaded it yet.

    def options(
        self, environment: Mapping[bytes, bytes], command: list[bytes], directory: bytes
    ) -> bytes:
        """Returns what to add to JAVA_TOOL_OPTIONS."""
        options = JAVA.variables["JAVA_TOOL_OPTIONS"].encode()
        words = [*command, *(environment.get(name, b"") for name in _OPTION_VARIABLES)]
        if any(map(_WRITES_CLASS_ARCHIVE.search, words)):
            self._why_left_out = "a JVM that writes a class archive (CDS) refuses every agent"
        elif command and _is_32_bit(command[0], environment, directory):
            self._why_left_out = "the program is 32-bit"
        elif not self._choose_path():
            self._why_left_out = (
                f"a JVM cannot load {self._path}; install cardprof in a folder that the program's "
                "user can read, and that has no `=` or `'` in its path"
            )
        else:
            option = b"-agentpath:" + bytes(self._path)
            options += b" '%s'" % option if re.search(rb'[\s"]', option) else b" " + option
        return options

    def mapped(self, process: Process, path: bytes) -> None:
        """Follows which JVMs load the agent."""
        if path.endswith(b"/libjvm.so"):
            self._waiting.add(process.pid)
        elif path.endswith(JAVA_AGENT.encode()):
            self._waiting.discard(process.pid)

    def ended(self, process: Process) -> None:
        """Adds a note if the process was a JVM that never loaded the agent."""
        if process.pid not in self._waiting:
            return
        self._waiting.remove(process.pid)
        if self._why_left_out:
            self._note(f"Java's code has no names. Its agent was left out: {self._why_left_out}.")
        else:
            self._note(
                "A JVM did not load cardprof's agent. If it refused to start because of "
                f"{JAVA_AGENT}, it is 32-bit, cannot see that file or writes a class archive "
                "(CDS); start it without JAVA_TOOL_OPTIONS, or record with --no-inject."
            )

    def _choose_path(self) -> bool:
        """Returns whether there is a path by which the program can load the agent."""
        # Root's programs may change to any user, and take the variable with them.
        if os.geteuid() == 0 and not (_fits_in_option(self._path) and _is_public(self._path)):
            with suppress(OSError):
                self._path = _public_copy(self._path.parent) / JAVA_AGENT
        with acting_as(self._user), suppress(OSError), open(self._path, "rb"):
            return _fits_in_option(self._path)
        return False


def _fits_in_option(path: Path) -> bool:
    """Returns whether -agentpath can name this path.

    The JVM takes an `=` for the end of the path, and has no way to escape a quote.
    """
    return not re.search("[=']", str(path))


def _is_public(path: Path) -> bool:
    """Returns whether every user can read the file."""
    folders = {*path.parents, *path.resolve().parents}
    can_enter = all(folder.stat().st_mode & stat.S_IXOTH for folder in folders)
    return can_enter and bool(path.stat().st_mode & stat.S_IROTH)


def _public_copy(source: Path) -> Path:
    """Returns a folder in which every user can read this build of the agent."""
    contents = {name: (source / name).read_bytes() for name in _LIBRARIES}
    folder = _PUBLIC_COPIES / format(zlib.crc32(b"".join(contents.values())), "08x")
    for level in (_PUBLIC_COPIES, folder):
        level.mkdir(exist_ok=True)
        level.chmod(0o755)
    if os.statvfs(folder).f_flag & os.ST_NOEXEC:
        raise PermissionError(f"no library can be loaded from {folder}")
    for name, content in contents.items():
        if not (folder / name).exists():
            write_atomically(folder / name, content, mode=0o644, durable=True)
        (folder / name).chmod(0o644)  # Whatever the umask is.
    return folder


def _is_32_bit(program: bytes, environment: Mapping[bytes, bytes], directory: bytes) -> bool:
    if b"/" in program:
        program = os.path.join(directory, program)
    path = shutil.which(program, path=os.fsdecode(environment.get(b"PATH", b"")))
    if path and os.path.isfile(path):
        with suppress(OSError), open(path, "rb") as file:
            return file.read(len(_ELF_32)) == _ELF_32
    return False

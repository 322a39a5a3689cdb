"""Gets the JVMTI agent (shims/java/) into a launched program's JVMs.

A JVM refuses to start if it cannot use an agent that an option names. So only a JVM that is itself
the launched command gets such an option, which the agent removes from its environment. To all
others the agent is attached once they run.
"""

import os
import re
import stat
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from cardprof.agent.jit.java_attach import LISTEN_OPTION, WRITES_CLASS_ARCHIVE, Attachment
from cardprof.agent.launch.command_file import command_file
from cardprof.agent.processes.process import Process
from cardprof.agent.processes.users import User, acting_as
from cardprof.common.atomic import write_atomically
from cardprof.common.native import native_path
from cardprof.common.runtimes.languages import JAVA, JAVA_AGENT

# A copy stays for good, because other sessions may be using it.
_PUBLIC_COPIES = Path("/var/cache/cardprof-jvmti")
_LIBRARIES = (JAVA_AGENT, "libcardprof_jvmti.so")
_OPTION_VARIABLES = (b"JAVA_TOOL_OPTIONS", b"JDK_JAVA_OPTIONS", b"_JAVA_OPTIONS")
_OPTION_FILE = re.compile(rb"(?:^|\s)(?:-J)?(?:@|-XX:(?:VMOptionsFile|Flags)=)")
_ELF_64 = b"\x7fELF\x02"
_LAUNCHERS = re.compile(rb"/bin/(?:java|javac|javadoc|javap|jar|jdeps|jshell)$")
_LAUNCHER_LIBRARIES = [
    b"/lib/%slibjli.so" % folder for folder in (b"", b"jli/", b"amd64/jli/", b"aarch64/jli/")
]


class JavaAgent:
    """Gets the agent into one session's JVMs, and explains why a JVM ran without it."""

    def __init__(self, note: Callable[[str], None], user: User) -> None:
        self._note, self._user = note, user
        self._path = Path(native_path(JAVA_AGENT))
        self._can_load = False
        # By pid: each JVM, with the attempt to attach to it, if one could be made.
        self._jvms: dict[int, Attachment | None] = {}
        self._with_agent: set[int] = set()

    def options(
        self, environment: Mapping[bytes, bytes], command: list[bytes], directory: bytes
    ) -> bytes:
        """Returns what to add to JAVA_TOOL_OPTIONS."""
        options = JAVA.variables["JAVA_TOOL_OPTIONS"].encode()
        self._can_load = self._choose_path()
        if not self._can_load:
            return options
        words = [*command, *(environment.get(name, b"") for name in _OPTION_VARIABLES)]
        may_refuse = any(WRITES_CLASS_ARCHIVE.search(w) or _OPTION_FILE.search(w) for w in words)
        if may_refuse or not _is_jvm(*command_file(command, environment, directory, self._user)):
            return options + b" " + LISTEN_OPTION
        option = b"-agentpath:%s=launched" % bytes(self._path)
        return options + (b" '%s'" % option if re.search(rb'[\s"]', option) else b" " + option)

    def mapped(self, process: Process, path: bytes) -> None:
        """Starts to attach to each new JVM, and follows which ones load the agent."""
        if path.endswith(b"/libjvm.so") and process.pid not in self._jvms:
            self._jvms[process.pid] = None
            if self._can_load and LISTEN_OPTION in process.read("environ"):
                with suppress(OSError, RuntimeError):  # It has no /tmp, or no thread can start.
                    self._jvms[process.pid] = Attachment(process, bytes(self._path))
        elif path.endswith(JAVA_AGENT.encode()) and process.pid in self._jvms:
            self._with_agent.add(process.pid)
            if attachment := self._jvms[process.pid]:
                attachment.cancel()

    def ended(self, process: Process) -> None:
        """Stops following a JVM, and adds a note if it never loaded the agent."""
        if (pid := process.pid) not in self._jvms:
            return
        problem = "it ended at once, lacked cardprof's JAVA_TOOL_OPTIONS, or had no /tmp"
        if attachment := self._jvms.pop(pid):
            attachment.cancel()
            problem = attachment.problem
            if not process.alive():  # It may only have outlived the session.
                attachment.remove_socket()
        elif not self._can_load:
            problem = (
                f"it cannot load {self._path}; install cardprof in a folder that the program's "
                "user can read, and that has no `=` or `'` in its path"
            )
        if problem and pid not in self._with_agent:
            self._note(f"A JVM ran without cardprof's agent, so its code has no names: {problem}.")
        self._with_agent.discard(pid)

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


def _is_jvm(path: bytes, head: bytes) -> bool:
    """Returns whether a program is a 64-bit launcher of a JDK, such as java or javac."""
    home = os.path.dirname(os.path.dirname(path))
    has_library = any(os.path.exists(home + place) for place in _LAUNCHER_LIBRARIES)
    return head.startswith(_ELF_64) and has_library and bool(_LAUNCHERS.search(path))

"""Loads the JVMTI agent into a running JVM, through HotSpot's attach socket.

A JVM that cannot use an agent which it is offered this way runs on, and prints nothing.
"""

import os
import re
import socket
import struct
import threading
import time
from contextlib import suppress

from cardprof.agent.processes.process import Process
from cardprof.agent.processes.users import acting_as

# With this option a JVM opens its socket as it starts. Otherwise it would have to be sent SIGQUIT.
LISTEN_OPTION = b"-XX:+StartAttachListener"
WRITES_CLASS_ARCHIVE = re.compile(
    rb"-Xshare:dump|-XX:(ArchiveClassesAtExit|\+AutoCreateSharedArchive|\+RecordDynamicDumpInfo)"
)

_FIRST_JDK_THAT_WARNS = 21
_JDK_VERSION = re.compile(rb"^JDK (\d+)", re.M)
_WARNING_IS_OFF = re.compile(rb"EnableDynamicAgentLoading += true .*command line")
_LOAD_STATUS = re.compile(rb"0\n(?:return code: )?(-?\d+)")
_NOT_READY = b"1"  # What Agent_OnAttach returns while the JVM still starts.
_RETRY_S, _PATIENCE_S = 0.02, 10.0
_LONGEST_REPLY = 1 << 20


class Attachment:
    """One attempt to load the agent, in a thread of its own. Making it may raise OSError.

    `problem` says why the JVM has no agent so far, and is empty once it has.
    """

    def __init__(self, process: Process, library: bytes) -> None:
        self.problem = "it ended before the agent could be attached, or allows no attaching"
        self._pid, self._user, self._library = process.pid, process.user, library
        self._socket_name = f".java_pid{process.namespace_pid}"
        self._is_cancelled = threading.Event()
        self._folder = process.folder(b"/tmp")
        # The thread may outlast the process's own descriptor.
        threading.Thread(target=self._run, args=(os.dup(self._folder),), daemon=True).start()

    def cancel(self) -> None:
        """Stops waiting for the JVM to open its socket."""
        self._is_cancelled.set()

    def remove_socket(self) -> None:
        """Removes the socket of a JVM that has ended. One that is killed leaves it behind."""
        with suppress(OSError), acting_as(self._user):
            os.unlink(self._socket_name, dir_fd=self._folder)

    def _run(self, folder: int) -> None:
        path = f"/proc/self/fd/{folder}/{self._socket_name}"
        try:
            with suppress(OSError):
                if version := self._first_answer(path):
                    self.problem = self._objection(path, version) or self._load(path)
        finally:
            os.close(folder)

    def _first_answer(self, path: str) -> bytes:
        """Waits for the JVM to listen, and returns its version."""
        deadline = time.monotonic() + _PATIENCE_S
        while time.monotonic() < deadline and not self._is_cancelled.wait(_RETRY_S):
            with suppress(FileNotFoundError, ConnectionRefusedError):
                return self._ask(path, b"jcmd", b"VM.version")
        return b""

    def _objection(self, path: str, version: bytes) -> str:
        """Returns how the agent would change this JVM, or nothing."""
        if not (jdk := _JDK_VERSION.search(version)):
            return self.problem
        if WRITES_CLASS_ARCHIVE.search(self._ask(path, b"jcmd", b"VM.command_line")):
            return "it writes a class archive (CDS), and such a JVM refuses every agent"
        if int(jdk[1]) >= _FIRST_JDK_THAT_WARNS and not _WARNING_IS_OFF.search(
            self._ask(path, b"jcmd", b"VM.flags -all")
        ):
            return (
                f"Java {int(jdk[1])} prints a warning when an agent is attached; record `java` "
                "itself, or add --env JDK_JAVA_OPTIONS=-XX:+EnableDynamicAgentLoading"
            )
        return ""

    def _load(self, path: str) -> str:
        """Loads the agent. Returns why that failed, or nothing."""
        deadline = time.monotonic() + _PATIENCE_S
        while status := _LOAD_STATUS.match(self._ask(path, b"load", self._library, b"true")):
            if status[1] == b"0":
                return ""
            if status[1] != _NOT_READY or time.monotonic() > deadline:
                break
            time.sleep(_RETRY_S)
        return (
            f"it could not load {os.fsdecode(self._library)}, as happens if it is 32-bit, or runs "
            "in a container or a chroot that lacks that folder"
        )

    def _ask(self, path: str, *words: bytes) -> bytes:
        """Returns the JVM's reply to a command, which always has three arguments."""
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(_PATIENCE_S)
            with acting_as(self._user):
                connection.connect(path)
            peer = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
            if struct.unpack("iII", peer)[0] != self._pid:
                raise PermissionError(f"another process listens on {path}")
            connection.sendall(b"\0".join([b"1", *words, b"", b""][:5]) + b"\0")
            with connection.makefile("rb") as reply:
                return reply.read(_LONGEST_REPLY)

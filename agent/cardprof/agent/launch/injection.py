"""Sets the variables that load the shims and make runtimes announce code, and cleans up after."""

import fnmatch
import os
import re
from collections.abc import Callable
from contextlib import suppress

from cardprof.agent.gpu.nvidia import library
from cardprof.agent.launch import opencl
from cardprof.agent.processes.process import Process
from cardprof.agent.processes.users import User, acting_as
from cardprof.agent.tracing.mailbox import Mailbox
from cardprof.common import cupti, runtimes
from cardprof.common.native import native_path
from cardprof.common.runtimes import RUNTIMES
from cardprof.common.runtimes.runtime import Runtime

_SHIMS = dict.fromkeys(runtimes.COLLECTOR_VARIABLES, runtimes.COLLECTOR_LIBRARY) | dict.fromkeys(
    (cupti.INJECTION_VARIABLE, cupti.NVTX_VARIABLE), cupti.SHIM
)


def server_variables() -> dict[str, str]:
    """For a process that no agent launches: only the switches that leave no files behind."""
    variables = dict.fromkeys(runtimes.COLLECTOR_VARIABLES, native_path(runtimes.COLLECTOR_LIBRARY))
    for runtime in RUNTIMES:
        if runtime.uses_collector and not runtime.changes_code:
            variables |= runtime.variables
    return variables


class Injection:
    def __init__(
        self, note: Callable[[str], None], jit_lines: bool, user: User | None = None
    ) -> None:
        # Only what cardprof added. Results store it, and the user's part may hold a password.
        self.variables: dict[bytes, bytes] = {}
        self.mailbox: Mailbox | None = None
        self._note, self._jit_lines, self._user = note, jit_lines, user
        self._switched_on: set[str] = set()
        self._command: list[bytes] = []
        self._directory = b"/"
        self._litter: dict[int, set[tuple[bytes, str]]] = {}  # By pid: folder and pattern.

    def switch_on(
        self, environment: dict[bytes, bytes], command: list[bytes], directory: bytes
    ) -> None:
        """Adds to `environment`. What the user has set there wins."""
        self._command, self._directory = command, directory
        program = command[0] if command else b""
        self.mailbox = Mailbox()
        chosen = self.variables | {runtimes.SESSION_VARIABLE.encode(): self.mailbox.name.encode()}
        chosen |= opencl.variables(environment, program, directory)
        if cupti_path := library.find(environment, program, directory):
            chosen[cupti.LIBRARY_VARIABLE.encode()] = cupti_path
        for name, shim in _SHIMS.items():
            collector = os.fsencode(native_path(shim))
            if (environment.get(name.encode()) or collector) == collector:
                chosen[name.encode()] = collector
            else:
                self._note(
                    f"{name} names another collector, so cardprof's was not loaded that way."
                )
        self.variables = _without_users_entries(chosen, environment)
        environment.update(chosen)
        for runtime in RUNTIMES:
            if self._jit_lines or not runtime.changes_code:
                self._switch_on_runtime(runtime, environment)

    def _switch_on_runtime(self, runtime: Runtime, environment: dict[bytes, bytes]) -> None:
        for name, value in runtime.variables.items():
            key, added = name.encode(), value.encode()
            users = environment.get(key)
            if users is None:
                environment[key] = added
            elif runtime.is_option_list and not _asks_for_files(runtime, users.split()):
                # The user's options come last, where they override these.
                environment[key] = (added + b" " + users).strip()
            else:
                continue
            self.variables[key] = added
            self._switched_on.add(runtime.name)

    def loaded(self, process: Process, path: bytes) -> None:
        runtime = runtimes.runtime_of(path)
        if not runtime or runtime.name not in self._switched_on:
            return
        if runtime.effect:
            self._note(
                f"{' and '.join(runtime.variables)} was set so that {runtime.name} "
                f"{runtime.purpose}; {runtime.effect}. --no-inject sets nothing."
            )
        command = process.read("cmdline").split(b"\0")[:-1] or self._command
        if not runtime.litter or _asks_for_files(runtime, command):
            return
        directory = self._directory
        with suppress(OSError):
            directory = os.readlink(f"/proc/{process.pid}/cwd".encode())
        for pattern in runtime.litter:
            folder, name = os.path.split(pattern)
            self._expect(process, folder.encode() or directory, name)

    def forked(self, parent: Process, child: Process) -> None:
        for folder, pattern in self._litter.get(parent.pid, ()):
            if folder == b"/tmp":  # A perf map: the only litter that a child makes without exec.
                self._expect(child, folder, pattern)

    def _expect(self, process: Process, folder: bytes, pattern: str) -> None:
        self._litter.setdefault(process.pid, set()).add((folder, pattern))
        with suppress(OSError):
            process.folder(folder)

    def sweep(self, process: Process, folder: bytes) -> None:
        """Removes the litter in one folder early, before the program can trip over it."""
        for _, pattern in self._litter.get(process.pid, ()):
            if not pattern.endswith(".map"):
                _remove(process, folder, pattern)

    def ended(self, process: Process) -> None:
        for folder, pattern in self._litter.pop(process.pid, ()):
            _remove(process, folder, pattern)


def _without_users_entries(
    chosen: dict[bytes, bytes], environment: dict[bytes, bytes]
) -> dict[bytes, bytes]:
    """Returns what `chosen` adds to `environment`, taking each value as a list of paths."""
    added = {}
    for name, value in chosen.items():
        users = environment.get(name, b"").split(b":")
        if entries := [entry for entry in value.split(b":") if entry not in users]:
            added[name] = b":".join(entries)
    return added


def _asks_for_files(runtime: Runtime, words: list[bytes]) -> bool:
    return any(re.fullmatch(runtime.own_flag.encode(), word) for word in words)


def _remove(process: Process, path: bytes, pattern: str) -> None:
    pattern = pattern.format(pid=process.own_pid)
    with suppress(OSError):
        folder = process.folder(path)
        with acting_as(process.user):
            for name in (
                fnmatch.filter(os.listdir(folder), pattern) if "*" in pattern else [pattern]
            ):
                os.unlink(name, dir_fd=folder)

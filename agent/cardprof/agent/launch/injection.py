"""Sets the variables that load the shims and make runtimes announce code, and cleans up after."""

import os
from collections.abc import Callable, Mapping

from cardprof.agent.gpu import vendors
from cardprof.agent.jit.java import JavaAgent
from cardprof.agent.jit.node import NodeFiles
from cardprof.agent.launch import opencl
from cardprof.agent.processes.process import Process
from cardprof.agent.processes.tracker import ProcessListener
from cardprof.agent.processes.users import User
from cardprof.agent.tracing.mailbox import Mailbox
from cardprof.common import runtimes
from cardprof.common.native import native_path
from cardprof.common.runtimes import RUNTIMES
from cardprof.common.runtimes.languages import JAVA, NODE
from cardprof.common.runtimes.runtime import Runtime
from cardprof.common.side_band import Mapped
from cardprof.proto import raw_pb2

_SHIMS = dict.fromkeys(runtimes.COLLECTOR_VARIABLES, runtimes.COLLECTOR_LIBRARY) | vendors.SHIMS


def shims(environment: Mapping[bytes, bytes], note: Callable[[str], None]) -> dict[bytes, bytes]:
    """Returns the variables that each name one shim, apart from those that name another tool."""
    chosen = {}
    for name, shim in _SHIMS.items():
        collector = os.fsencode(native_path(shim))
        if (environment.get(name.encode()) or collector) == collector:
            chosen[name.encode()] = collector
        else:
            note(f"{name} names another collector, so cardprof's was not loaded that way.")
    return chosen


def python_path(environment: Mapping[bytes, bytes]) -> dict[bytes, bytes]:
    """Returns the variable that makes CPython load the Python shim."""
    folder, users = os.fsencode(native_path("python")), environment.get(b"PYTHONPATH")
    others = [entry for entry in users.split(b":") if entry != folder] if users else []
    return {b"PYTHONPATH": b":".join([folder, *others])}


class Injection(ProcessListener):
    """One session's changes to its program's environment, and the files that they cause."""

    def __init__(self, note: Callable[[str], None], jit_lines: bool, user: User) -> None:
        # Only what cardprof added. Results store it, and the user's part may hold a password.
        self.variables: dict[bytes, bytes] = {}
        self.mailbox: Mailbox | None = None  # Only a session that launches a program has one.
        # Only a session that launches none has these: the sources' variables, for prepared shims.
        self.settings: dict[bytes, bytes] = {}
        self.takes_prepared = False
        self.user = user
        self.node_files = NodeFiles(note, user)
        self._opencl_shim = opencl.OpenclShim(note, user)
        self._java_agent = JavaAgent(note, user)
        self._note, self._jit_lines = note, jit_lines
        self._injected_runtimes: set[str] = set()

    def add_variables(
        self,
        environment: dict[bytes, bytes],
        command: list[bytes],
        directory: bytes,
        for_sources: dict[bytes, bytes],
    ) -> None:
        """Adds the variables `for_sources`, and those of the shims and runtimes, to `environment`.

        A collector or a runtime's option that the user has set there is kept.
        """
        program = command[0] if command else b""
        self.mailbox = Mailbox()
        chosen = for_sources | {runtimes.SESSION_VARIABLE.encode(): self.mailbox.name.encode()}
        chosen |= self._opencl_shim.variables(environment, program, directory)
        chosen |= vendors.variables(environment, program, directory)
        if self._jit_lines:
            chosen |= vendors.line_variables(environment)
        chosen |= shims(environment, self._note)
        self.variables = _without_users_entries(chosen, environment)
        environment.update(chosen)
        # These runtimes' options depend on the program and its surroundings.
        choosers = {NODE.name: self.node_files.options, JAVA.name: self._java_agent.options}
        for runtime in RUNTIMES:
            if runtime.changes_code and not self._jit_lines:
                continue
            variables = {name.encode(): value.encode() for name, value in runtime.variables.items()}
            if choose := choosers.get(runtime.name):
                variables = dict.fromkeys(variables, choose(environment, command, directory))
            self._add_runtime_variables(runtime, variables, environment)

    def is_log(self, prefix: bytes, path: bytes) -> bool:
        """Returns whether a mapped file is a log of that kind, and is this session's to read."""
        if self.mailbox:
            return path.startswith(prefix + self.mailbox.name.encode())
        return self.takes_prepared and path.startswith(prefix + runtimes.PREPARED_NAME)

    def _add_runtime_variables(
        self, runtime: Runtime, variables: dict[bytes, bytes], environment: dict[bytes, bytes]
    ) -> None:
        for name, added in variables.items():
            users = environment.get(name)
            if not added or (users is not None and not runtime.is_option_list):
                continue
            # The user's options come last, where they override these.
            environment[name] = added + b" " + users if users else added
            self.variables[name] = added
            self._injected_runtimes.add(runtime.name)

    def on_mapping(self, process: Process, mapped: Mapped) -> None:
        if mapped.mapping.kind != raw_pb2.Mapping.FILE:
            return
        path = mapped.mapping.path
        if JAVA.name in self._injected_runtimes:
            self._java_agent.mapped(process, path)
        runtime = runtimes.runtime_of(path)
        if runtime is NODE:
            self.node_files.loaded(process)
        if runtime and runtime.effect and runtime.name in self._injected_runtimes:
            self._note(
                f"{' and '.join(runtime.variables)} was set so that {runtime.name} "
                f"{runtime.purpose}; {runtime.effect}. --no-inject sets nothing."
            )

    def on_exec(self, process: Process) -> None:
        self.on_exit(process)

    def on_exit(self, process: Process) -> None:
        self.node_files.ended(process)
        self._java_agent.ended(process)

    def close(self, has_survivors: bool) -> None:
        """Frees what the shims needed. `has_survivors` is whether any process still runs."""
        self._opencl_shim.close(has_survivors)
        if self.mailbox:
            self.mailbox.close()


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

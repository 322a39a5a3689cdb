"""Has CPython load the Python shim, and keeps a timer on each thread of a process that did."""

import os
from collections.abc import Mapping as Variables

from cardprof.agent.launch.injection import python_path
from cardprof.agent.processes.process import Process
from cardprof.agent.processes.tracker import ProcessListener
from cardprof.agent.python import interpreter
from cardprof.agent.python.evaluators import Evaluators
from cardprof.agent.python.exchange import Exchange, LogState
from cardprof.agent.sources.source import SessionContext, Source
from cardprof.agent.system_calls import SEAL_SHRINK, seals
from cardprof.agent.tracing import prepared
from cardprof.common import sample_clock
from cardprof.common.runtimes import PYTHON_LOG
from cardprof.common.side_band import Mapped
from cardprof.proto.agent_pb2 import Plan
from cardprof.proto.raw_pb2 import Header, Mapping, Record

_DRAIN_INTERVAL_S = 0.1
_MOST_TIMERS = 2048  # Each takes one of the agent's descriptors.
_BRIEF_NS = 250_000_000  # An interpreter that ends sooner may not have got as far as the shim.
_NOT_LOADED = (
    "cardprof's sitecustomize module was not loaded. That happens under -I, -E and -S, if "
    "PYTHONPATH was replaced and not extended, in a container, in an embedded interpreter that "
    "ignores the environment, and without glibc. Leave those options out, and extend the variable "
    "as in PYTHONPATH=yours:$PYTHONPATH"
)

_NOT_PREPARED = (
    "the program was not prepared. Start it with `cardprof run`, or with the variables of "
    "`cardprof-agent --print-env`. `record --waits` reads them from outside, for `--event "
    "wall-time`"
)


class PythonFrames(Source, ProcessListener):
    @classmethod
    def is_wanted(cls, context: SessionContext) -> bool:
        return not context.plan.launch.runs_trials  # That Python is cardprof's own.

    def __init__(self, context: SessionContext) -> None:
        super().__init__(context)
        self._exchange: Exchange | None = None  # It is made for the first log.
        self._timed: dict[Process, set[int]] = {}  # The threads of each process that has a log.
        # The interpreters that have no log yet, each with its name and the time of its start.
        self._expected: dict[Process, tuple[str, int]] = {}
        self._evaluators = Evaluators(context.journal, context.files)
        self._obstacle = _obstacle(context)
        self._is_stopped = False

    def variables(self) -> Variables[bytes, bytes]:
        if self._obstacle or not self.context.plan.HasField("launch"):
            return {}
        return python_path(self.context.environment)

    def describe(self, header: Header) -> None:
        header.interpreter_frames = self.context.plan.interpreter_frames

    def on_mapping(self, process: Process, mapped: Mapped) -> None:
        mapping, injection = mapped.mapping, self.context.injection
        if not self._obstacle:
            self._evaluators.record(process, mapped)
        if (name := interpreter.file_name(mapping)) and process not in self._timed:
            self._expected.setdefault(process, (name, mapping.time_ns))
        elif mapping.kind == Mapping.MEMORY and not self._obstacle:
            is_log = injection.is_log(PYTHON_LOG, mapping.path)
            if is_log and process not in self._timed and not self._is_stopped:
                name, _ = self._expected.pop(process, ("Python", 0))
                try:
                    take = injection.mailbox.open if injection.mailbox else prepared.take_log
                    self._open(process, name, take(process, mapped))
                except OSError as error:
                    if process.alive():
                        self._explain(name, f"the agent could not open its log ({error.strerror})")

    def on_thread(self, process: Process, tid: int) -> None:
        if process in self._timed:
            self._add_timer(process, tid)

    def on_fork(self, parent: Process, child: Process) -> None:
        if parent in self._timed:  # Its log is about to come.
            self.context.python_pids.add(child.pid)

    def on_exec(self, process: Process) -> None:
        self.on_exit(process)

    def on_exit(self, process: Process) -> None:
        name, since_ns = self._expected.pop(process, ("", 0))
        if name and (self._obstacle or sample_clock.now_ns() - since_ns > _BRIEF_NS):
            is_launched = self.context.plan.HasField("launch")
            subject = f"some processes of {name}" if self._exchange else name
            self._explain(
                subject, self._obstacle or (_NOT_LOADED if is_launched else _NOT_PREPARED)
            )
        self.context.python_pids.discard(process.pid)
        is_timed = self._timed.pop(process, None) is not None
        if is_timed and self._exchange and self._exchange.end_log(process.pid):
            self.context.journal.note(
                "A Python process began to handle, block or wait for SIGURG, which cardprof uses "
                "to read Python frames. Its later samples have only native frames."
            )

    def drain(self) -> None:
        if self._exchange:
            self._forget_ended_threads(self._exchange)
            if descriptions := self._exchange.take_descriptions():
                self.context.journal.add(Record(python_codes=descriptions))

    def stop(self, end_ns: int) -> None:
        self._is_stopped = True
        self.drain()
        for process in list(self._timed):
            self.on_exit(process)

    def close(self) -> None:
        if self._exchange:
            self._exchange.close()

    def _open(self, process: Process, name: str, file: int) -> None:
        """Takes a process's log, and closes the file."""
        try:
            if not self._exchange:
                self._exchange = Exchange(self.context.events)
                self._exchange.switch_timers(self.context.switch.is_on)
                self.context.switch.listeners.append(self._exchange.switch_timers)
            is_sealed = seals(file) & SEAL_SHRINK
            state = self._exchange.add_log(process.pid, file) if is_sealed else LogState.UNUSABLE
        finally:
            os.close(file)
        if state == LogState.OPEN:
            self.interval_s = _DRAIN_INTERVAL_S
            self._timed[process] = set()
            self.context.python_pids.add(process.pid)
            for tid in process.threads():
                self._add_timer(process, tid)
        elif state == LogState.UNKNOWN_INTERPRETER:
            self._explain(name, interpreter.UNKNOWN)
        else:
            self._explain(name, "its log is damaged")

    def _add_timer(self, process: Process, tid: int) -> None:
        threads = self._timed[process]
        if not self._exchange or tid in threads:
            return
        if sum(map(len, self._timed.values())) >= _MOST_TIMERS:
            self._explain("some threads", f"at most {_MOST_TIMERS} at a time get them")
            return
        try:
            self._exchange.add_timer(process.pid, tid, process.user)
            threads.add(tid)
        except ProcessLookupError:
            pass
        except OSError as error:
            if os.path.exists(f"/proc/{tid}/exe"):  # A thread that is ending refuses too.
                self._explain("some threads", f"Linux refused a timer for them ({error.strerror})")

    def _forget_ended_threads(self, exchange: Exchange) -> None:
        for process, threads in self._timed.items():
            if len(threads) > 1:
                for tid in threads.difference(process.threads()):
                    exchange.end_timer(tid)
                    threads.remove(tid)

    def _explain(self, subject: str, reason: str) -> None:
        self.context.journal.note(f"The samples of {subject} have no Python frames: {reason}.")


def _obstacle(context: SessionContext) -> str:
    """Returns why no sample of this session can have Python frames, or an empty string."""
    plan = context.plan
    if plan.no_inject:
        return "--no-inject was given"
    if plan.no_python_frames:
        return "--no-python-frames was given"
    if plan.call_graph != Plan.SPARSE or not context.events.filters:
        return "they need the default --call-graph"
    if not context.events.sampled_choices[0].attributes.user_stack_bytes:
        return "they need copies of the stack, for which this rate leaves no room"
    return ""

"""One recording on this card, from its plan to its last chunk."""

import dataclasses
import logging
import threading
from concurrent.futures import Future
from contextlib import ExitStack, closing
from functools import partial

from cardprof.agent.header import new_header
from cardprof.agent.launch.injection import Injection
from cardprof.agent.launch.launched_program import LaunchedProgram, command_of, program_environment
from cardprof.agent.launch.launcher import Surroundings
from cardprof.agent.launch.sent_files import SentFiles, WorkingDirectory
from cardprof.agent.loop import Loop
from cardprof.agent.perf.events import Events
from cardprof.agent.processes.files import FileKeeper
from cardprof.agent.processes.running import RunningTarget
from cardprof.agent.processes.tracker import ProcessListener, Tracker
from cardprof.agent.processes.users import NOBODY, User
from cardprof.agent.sources.registry import SOURCES
from cardprof.agent.sources.runner import SourceRunner
from cardprof.agent.sources.source import SessionContext, Source
from cardprof.agent.spool.journal import Journal
from cardprof.agent.spool.spool import Spool
from cardprof.agent.switch import Switch
from cardprof.common import sample_clock
from cardprof.common.errors import CardprofError
from cardprof.common.text import text
from cardprof.proto.agent_pb2 import Plan
from cardprof.proto.raw_pb2 import End, EventIds, Header, Record

log = logging.getLogger(__name__)


class Session:
    """Carries out a plan on a thread of its own. `started` tells whether the recording began."""

    def __init__(
        self,
        plan: Plan,
        spool: Spool,
        surroundings: Surroundings,
        sent: SentFiles,
        may_sample_cpus: bool,
    ) -> None:
        self.started: Future[None] = Future()
        self._sent, self._may_sample_cpus = sent, may_sample_cpus
        self._plan, self._spool, self._surroundings = plan, spool, surroundings
        self._journal = Journal(spool)
        self.files = FileKeeper(self._journal)
        self._end = End()
        self._stopping = threading.Event()
        self._program: LaunchedProgram | None = None
        self._running: RunningTarget | None = None
        self._stops: set[tuple[int, str]] = set()
        self._stops_lock = threading.Lock()
        # The program is killed when the thread that launched it ends, so one thread does it all.
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def stop(self, signal: int, cause: str) -> None:
        """Asks the session to end, and does not wait. See `StopRequest` in agent.proto."""
        with self._stops_lock:
            if (signal, cause) in self._stops:
                return
            if not self._stops and not self._end.time_ns:
                self._end.stopped_by = cause
            self._stops.add((signal, cause))
        log.debug("stopping because of %s", cause)
        self._stopping.set()
        self.started.add_done_callback(lambda _: self._stop_program(signal))

    def _stop_program(self, signal: int) -> None:
        if self._program:
            self._program.ending.request(signal)

    def _stop_unless_stopping(self, cause: str) -> None:
        """Stops at one of the agent's limits, but never hurries a program that had a Ctrl-C."""
        if not self._stopping.is_set():
            self.stop(0, cause)

    @property
    def waiting_for(self) -> str:
        """The processes that are slow to end after a stop, as a phrase for the user."""
        return self._program.ending.waiting_for if self._program else ""

    def wait(self) -> None:
        self._thread.join()

    def _run(self) -> None:
        try:
            with ExitStack() as cleanup:
                self._record(cleanup)
        except Exception as error:
            if not isinstance(error, CardprofError):
                log.exception("a session failed")
            if not self.started.done():
                self.started.set_exception(error)
        finally:
            self._spool.close()

    def _record(self, cleanup: ExitStack) -> None:
        plan, journal = self._plan, self._journal
        if plan.WhichOneof("target") is None:
            raise CardprofError("the plan names nothing to record")
        user = NOBODY
        if plan.HasField("launch"):
            user = self._surroundings.user or User.current()
        after_program = cleanup.enter_context(ExitStack())
        directory = self._make_directory(user, after_program) if plan.launch.files else None
        switch = Switch(plan, journal)
        events = Events(plan, journal.note, self._may_sample_cpus, switch.is_on)
        cleanup.callback(events.close)
        switch.listeners.append(events.switch)
        tracker = Tracker(events.side_band_rings, journal, self.files, user)
        context = SessionContext(
            plan=plan,
            journal=journal,
            spool=self._spool,
            events=events,
            switch=switch,
            files=self.files,
            injection=Injection(journal.note, plan.jit_lines, user),
            surroundings=self._surroundings,
            environment=program_environment(plan, self._surroundings),
            complete_ns=lambda: tracker.complete_ns,
        )
        if context.is_slow:
            self._spool.send_seldom()
        sources = [
            cleanup.enter_context(closing(source_type(context)))
            for source_type in SOURCES
            if source_type.is_wanted(context)
        ]
        tracker.listeners += [source for source in sources if isinstance(source, ProcessListener)]
        tracker.listeners.append(context.injection)  # It removes files that the sources read.
        tracking = cleanup.enter_context(ExitStack())  # A launch that fails must close it too.
        tracking.callback(lambda: context.injection.close(has_survivors=tracker.finish()))

        header = new_header(plan)
        journal.add_clocks()
        _inject(context, sources, header)
        if plan.HasField("launch"):
            self._program = LaunchedProgram(context, tracker, cleanup)
            events.attach(self._program.pid, on_exec=True)
        else:
            self._running = RunningTarget(plan, events, tracker, self._surroundings, journal.note)
            cleanup.callback(self._running.close)
            self._running.attach(header.start_ns)
        self._write_header(header, sources)
        events.on_new_ids = lambda place, ids: journal.add(
            Record(event_ids=EventIds(event=place, ids=ids))
        )

        runner = SourceRunner(sources, context, tracker, self._cut_short, self._on_full_spool)
        pid = self._program.pid if self._program else plan.pid
        with runner.running(pid or None, lambda: self._end.time_ns or sample_clock.now_ns()):
            if self._program:
                self._program.release()
            switch.started_ns = sample_clock.now_ns()
            while self._running and not (switch.is_ready.wait(0.05) or self._stopping.is_set()):
                pass
            self.started.set_result(None)
            self._wait_for_end(runner)
            # Forks must still be reported, since a child may be half way to a daemon.
            if self._program:
                with runner.tracker_lock:
                    tracker.descendants.look(tracker.drain, user.uid)
            self._end.time_ns = sample_clock.now_ns()

        if self._program:
            self._end.MergeFrom(self._program.finish())
        tracking.close()
        if directory:
            directory.is_in_use = bool(self._end.survivors)
        after_program.close()
        self._write_end(runner)

    def _make_directory(self, user: User, cleanup: ExitStack) -> WorkingDirectory:
        """Makes the program start in a new folder, with the files that were sent for it."""
        directory = WorkingDirectory(self._surroundings.directory, user, self._journal.note)
        cleanup.enter_context(closing(directory))
        directory.fill(self._plan.launch.files, self._sent)
        environment = self._surroundings.environment | {b"PWD": directory.path}
        self._surroundings = dataclasses.replace(
            self._surroundings, directory=directory.path, environment=environment
        )
        return directory

    def _write_header(self, header: Header, sources: list[Source]) -> None:
        for source in sources:
            source.describe(header)
        log.debug("sampling %s", ", ".join(event.name for event in header.events) or "nothing")
        self._journal.add(Record(header=header))
        for key, value in self._plan.card_labels.items():
            self._journal.label(key, value)
        self._journal.flush()

    def _wait_for_end(self, runner: SourceRunner) -> None:
        limit_s = self._plan.delay_s + self._plan.duration_s
        timer = threading.Timer(limit_s, self._stop_unless_stopping, ["--duration"])
        if self._plan.duration_s > 0:
            timer.start()
        if self._program:
            self._program.ending.wait()
        if target := self._running:
            step = partial(self._keep_up, target, runner)
            following = Loop(target.descriptors, step, self._cut_short)
            self._stopping.wait()
            following.stop()
        timer.cancel()

    def _keep_up(self, target: RunningTarget, runner: SourceRunner) -> float | None:
        with runner.tracker_lock:
            if not target.keep_up():
                self._stopping.set()
        return target.interval_s

    def _write_end(self, runner: SourceRunner) -> None:
        journal = self._journal
        journal.flush()
        self._end.cut_short = self._end.cut_short or self._spool.full
        journal.add_clocks()
        journal.add(Record(losses=runner.losses()))
        journal.add(Record(end=self._end))
        journal.flush(essential=True)

    def _on_full_spool(self) -> None:
        self._stop_unless_stopping("a full spool")

    def _cut_short(self, why: str) -> None:
        self._end.cut_short = why
        if not self._program:  # The user's program is not made to pay for the agent's fault.
            self._stopping.set()


def _inject(context: SessionContext, sources: list[Source], header: Header) -> None:
    """Adds cardprof's variables to the program's environment, and lists them in the header.

    Without a program, they are kept for the shims of prepared processes.
    """
    plan, injection = context.plan, context.injection
    for_sources = dict(pair for source in sources for pair in source.variables().items())
    if not plan.HasField("launch"):
        injection.takes_prepared, injection.settings = True, for_sources
    elif not plan.no_inject:
        directory = context.surroundings.directory
        injection.add_variables(context.environment, command_of(plan), directory, for_sources)
    log.debug("setting %s", ", ".join(map(text, injection.variables)) or "no variables")
    header.variables.extend(b"%s=%s" % pair for pair in injection.variables.items())

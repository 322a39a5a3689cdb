"""One recording on this card, from its plan to its last chunk."""

import logging
import os
import threading
import time
from concurrent.futures import Future
from contextlib import ExitStack
from functools import partial

import cardprof
from cardprof.agent.gpu import vendors
from cardprof.agent.launch.injection import Injection
from cardprof.agent.launch.launcher import Surroundings
from cardprof.agent.launch.output import OutputRelay
from cardprof.agent.loop import Loop
from cardprof.agent.perf import event_choice, event_trial, pmus
from cardprof.agent.perf.events import Events
from cardprof.agent.perf.linux import LinuxImage
from cardprof.agent.perf.python_perf import PythonPerf
from cardprof.agent.perf.readings import Readings
from cardprof.agent.perf.sampler import Sampler
from cardprof.agent.processes import attach
from cardprof.agent.processes.files import FileKeeper
from cardprof.agent.processes.process import Process
from cardprof.agent.processes.tracker import Tracker
from cardprof.agent.processes.users import NOBODY, User
from cardprof.agent.spool.journal import Journal
from cardprof.agent.spool.spool import Spool
from cardprof.common import sample_clock
from cardprof.common.errors import CardprofError
from cardprof.common.launching.ending import DEFAULT_GRACE_S, Ending
from cardprof.common.launching.family import Family
from cardprof.common.launching.group_signals import GroupSignals
from cardprof.common.launching.program import Program
from cardprof.common.perf_abi import Flag
from cardprof.common.text import text
from cardprof.proto.agent_pb2 import Plan
from cardprof.proto.raw_pb2 import End, Header, Losses, Record

log = logging.getLogger(__name__)

_TARGETS = {"launch": Header.LAUNCH, "pid": Header.PID, "all": Header.ALL}
_ACCOUNTING_INTERVAL_S = 2.0


class Session:
    def __init__(self, plan: Plan, spool: Spool, surroundings: Surroundings) -> None:
        self.started: Future[None] = Future()
        self._plan, self._spool, self._surroundings = plan, spool, surroundings
        self._journal = Journal(spool)
        self.files = FileKeeper(self._journal)
        self._end = End()
        self._stopping = threading.Event()
        self._program: Program | None = None
        self._ending: Ending | None = None
        self._stops: set[tuple[int, str]] = set()
        self._stops_lock = threading.Lock()
        self._tracker_lock = threading.Lock()
        self._accounted_s = 0.0
        self._losses = Losses()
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
        if self._ending:
            self._ending.request(signal)

    def _stop_unless_stopping(self, cause: str) -> None:
        """For the agent's own limits, which must not cut short a program that had a Ctrl-C."""
        if not self._stopping.is_set():
            self.stop(0, cause)

    @property
    def waiting_for(self) -> str:
        """The processes that are slow to end after a stop, as a phrase for the user."""
        return self._ending.waiting_for if self._ending else ""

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
        if (target := plan.WhichOneof("target")) is None:
            raise CardprofError("the plan names nothing to record")
        side_band = event_choice.side_band_attributes()
        choices = event_choice.choose(plan, side_band.read_format, journal.note)
        sampled = [choice for choice in choices if not choice.is_counted]
        opened_here = choices[len(sampled) :] if plan.python_perf else choices
        events = Events(opened_here, side_band, switches=not plan.no_switches)
        cleanup.callback(events.close)
        python_perf = PythonPerf(plan, sampled, journal) if plan.python_perf else None
        if python_perf:
            cleanup.callback(python_perf.close)
            events.on_attach.append(python_perf.attach)
        user = (self._surroundings.user or User.current()) if target == "launch" else None
        injection = Injection(journal.note, plan.jit_lines, user)
        tracker = Tracker(
            events.side_band_rings, journal, self.files, injection, user, user or NOBODY
        )
        tracking = cleanup.enter_context(ExitStack())  # A launch that fails must close it too.
        tracking.callback(tracker.finish)
        sampler = Sampler(events, self._spool, journal, lambda: tracker.complete_ns)
        linux = LinuxImage(journal)
        with_linux = any(not c.attributes.flags & Flag.EXCLUDE_KERNEL for c in sampled)
        if with_linux:
            linux.describe()

        environment = self._environment()
        gpu = None
        if plan.gpu.kind:
            gpu = vendors.sampler(plan, environment, self._surroundings, journal)
            cleanup.callback(gpu.finish)
            injection.variables |= gpu.variables
        header = _header(plan)
        journal.add_clocks()
        watched = Process(plan.pid, NOBODY, 0) if target == "pid" else None
        if target == "launch":
            self._prepare_launch(environment, events, injection, tracker, cleanup)
            header.variables.extend(b"%s=%s" % pair for pair in injection.variables.items())
        elif watched:
            attach.to_process(watched, events, tracker, header.start_ns)
        else:
            attach.to_card(events, tracker, header.start_ns)
        header.events.extend([python_perf.description] if python_perf else events.descriptions)
        header.counted.extend(events.counted)
        log.debug("sampling %s", ", ".join(event.name for event in header.events) or "nothing")
        journal.add(Record(header=header))
        journal.flush()

        pid = self._program.process.pid if self._program else plan.pid
        readings = Readings(events, journal, pid or None)
        with ExitStack() as running:
            rings = events.sample_rings + events.switch_rings
            running.callback(Loop(rings, sampler.step, self._cut_short).stop)
            running.callback(Loop((), readings.step, self._cut_short).stop)
            if python_perf:
                step = partial(python_perf.step, lambda: tracker.complete_ns)
                running.callback(python_perf.finish)
                running.callback(Loop((), step, self._cut_short).stop)
            running.callback(
                Loop(
                    events.side_band_rings, lambda: self._track(tracker, sampler), self._cut_short
                ).stop
            )
            if gpu:
                running.callback(gpu.finish)
                gpu.relay()
            running.callback(events.disable)
            if self._program:
                self._program.release(environment)
            self.started.set_result(None)
            self._wait_for_end(watched)
            if user:  # Forks must still be reported, since a child may be half way to a daemon.
                with self._tracker_lock:
                    tracker.descendants.look(tracker.drain, user.uid)
            self._end.time_ns = sample_clock.now_ns()

        sampler.drain()
        readings.finish(self._end.time_ns)
        if self._program and self._ending:
            tracker.drain()
            self._finish_program(self._program, self._ending, tracker)
        tracking.close()
        if with_linux:
            linux.describe_new_modules()
        journal.flush()
        self._end.cut_short = self._end.cut_short or self._spool.full
        journal.add_clocks()
        journal.add(Record(losses=sampler.losses()))
        journal.add(Record(end=self._end))
        journal.flush(essential=True)

    def _environment(self) -> dict[bytes, bytes]:
        environment = dict(self._surroundings.environment)
        for variable in self._plan.launch.variables:
            name, equals, value = variable.partition(b"=")
            if not (name and equals) or b"\0" in variable:
                raise CardprofError(f"{variable!r} is not NAME=VALUE")
            environment[name] = value
        return environment

    def _prepare_launch(
        self,
        environment: dict[bytes, bytes],
        events: Events,
        injection: Injection,
        tracker: Tracker,
        cleanup: ExitStack,
    ) -> None:
        launch = self._plan.launch
        if not self._plan.no_inject:
            injection.switch_on(environment, list(launch.command), self._surroundings.directory)
        log.debug("launching %s", " ".join(map(text, launch.command)))
        log.debug("setting %s", ", ".join(map(text, injection.variables)) or "no variables")
        group_signals = GroupSignals() if self._surroundings.inherited else None
        program = self._program = self._surroundings.launch(list(launch.command))
        self._ending = Ending(
            Family(program.process.pid, tracker.pids),
            self._plan.grace_s if self._plan.HasField("grace_s") else DEFAULT_GRACE_S,
            group_signals,
            self._journal.note,
        )
        pipes = {1: program.process.stdout, 2: program.process.stderr}
        open_pipes = {number: pipe for number, pipe in pipes.items() if pipe}
        self._relay = OutputRelay(open_pipes, self._journal, self._spool, environment)
        cleanup.callback(self._relay.finish)
        cleanup.callback(program.wait)
        cleanup.callback(self._ending.close)
        cleanup.callback(self._ending.wait)
        cleanup.callback(program.let_go)
        program.wait_until_ready()
        events.attach(program.process.pid, on_exec=True)

    def _wait_for_end(self, watched: Process | None) -> None:
        timer = threading.Timer(self._plan.duration_s, self._stop_unless_stopping, ["--duration"])
        if self._plan.duration_s > 0:
            timer.start()
        if self._ending:
            self._ending.wait()
        else:
            while not self._stopping.wait(0.05):
                if watched and not watched.alive():
                    break
        timer.cancel()

    def _finish_program(self, program: Program, ending: Ending, tracker: Tracker) -> None:
        killed_group = None
        if not self._surroundings.inherited:  # Nobody is there on a card to end what is left.
            ending.end_leftovers()
            killed_group = program.process.pid
        ending.close()
        status = program.wait()
        log.debug("the program ended with status %d", status)
        self._end.MergeFrom(End(signal=-status) if status < 0 else End(exit_code=status))
        self._end.survivors.extend(tracker.descendants.survivors(killed_group))
        self._end.lists_survivors = True
        self._relay.finish()

    def _track(self, tracker: Tracker, sampler: Sampler) -> float:
        if time.monotonic() - self._accounted_s >= _ACCOUNTING_INTERVAL_S:
            self._accounted_s = time.monotonic()
            self._journal.add_clocks()
            if (losses := sampler.losses()) != self._losses:
                self._losses = losses
                self._journal.add(Record(losses=losses))
        if self._spool.full:
            self._stop_unless_stopping("a full spool")
        with self._tracker_lock:
            return tracker.step()

    def _cut_short(self, why: str) -> None:
        self._end.cut_short = why
        if not self._program:  # The user's program is not made to pay for the agent's fault.
            self._stopping.set()


def _header(plan: Plan) -> Header:
    system = os.uname()
    recorder = f"cardprof-agent {cardprof.__version__}"
    if plan.python_perf:
        recorder += " with python-perf"
    return Header(
        recorder=recorder,
        architecture=system.machine,
        linux_release=os.fsencode(system.release),
        hostname=os.fsencode(system.nodename),
        cpus=len(pmus.online_cpus()),
        start_ns=sample_clock.now_ns(),
        target=_TARGETS[plan.WhichOneof("target") or ""],
        command=plan.launch.command,
        starts_paused=plan.starts_paused,
        injected=plan.HasField("launch") and not plan.no_inject,
        max_stack=event_trial.setting("perf_event_max_stack"),
        analysis=plan.analysis if plan.HasField("analysis") else None,
        jit_lines=plan.jit_lines,
        has_switches=not plan.no_switches,
        gpu=plan.gpu if plan.gpu.kind else None,
    )

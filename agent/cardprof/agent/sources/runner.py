"""Runs a session's sources and its tracker, each on the right thread."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

from cardprof.agent.loop import Loop
from cardprof.agent.processes.tracker import ProcessListener, Tracker
from cardprof.agent.sources.source import SessionContext, Source
from cardprof.common import sample_clock
from cardprof.proto.raw_pb2 import Losses, Record

_LONGEST_WAIT_S = 0.2
_FLUSH_INTERVAL_NS = 100_000_000
_ACCOUNTING_INTERVAL_NS = 2_000_000_000
_EARLY_S = 0.005  # Draining a source this much too early saves waking up again.


class SourceRunner:
    """Gives each source a thread, except that process listeners share the tracker's.

    `on_failure` is told why if a thread fails, and `on_full_spool` is called while the spool is
    full.
    """

    def __init__(
        self,
        sources: Sequence[Source],
        context: SessionContext,
        tracker: Tracker,
        on_failure: Callable[[str], None],
        on_full_spool: Callable[[], None],
    ) -> None:
        self.tracker_lock = threading.Lock()  # Whoever holds it may use the tracker.
        self._sources, self._context, self._tracker = sources, context, tracker
        self._on_failure, self._on_full_spool = on_failure, on_full_spool
        self._drained_ns: dict[Source, int] = {  # When each process listener was last drained.
            source: 0 for source in sources if isinstance(source, ProcessListener)
        }
        self._flushed_ns = self._accounted_ns = 0
        self._losses = Losses()
        self._longest_wait_s = context.idle_interval_s(_LONGEST_WAIT_S)

    @contextmanager
    def running(self, pid: int | None, end_ns: Callable[[], int]) -> Iterator[None]:
        """Collects data within the block. Afterwards, `end_ns` says when the session ended.

        The tracker stops after the other threads, because a source may be slow to stop, and the
        program's survivors still write to their logs meanwhile.
        """

        def stop(source: Source) -> None:
            source.stop(end_ns())

        with ExitStack() as stack:
            descriptors = [ring.descriptor for ring in self._context.events.side_band_rings]
            for source in self._drained_ns:
                source.start(pid)
                stack.callback(stop, source)
                descriptors += source.descriptors
            stack.callback(Loop(descriptors, self._track, self._on_failure).stop)
            for source in self._sources:
                if source in self._drained_ns:
                    continue
                source.start(pid)
                stack.callback(stop, source)
                if source.descriptors or source.interval_s is not None:
                    loop = Loop(source.descriptors, partial(_drain, source), self._on_failure)
                    stack.callback(loop.stop)
            stack.callback(self._context.events.disable)
            yield

    def losses(self) -> Losses:
        """Returns what all the sources have lost so far."""
        losses = Losses()
        for source in self._sources:
            losses.MergeFrom(source.losses())
        return losses

    def _track(self) -> float:
        """Does one round on the tracker's thread, and returns the seconds until the next."""
        self._account()
        if self._context.spool.full:
            self._on_full_spool()
        with self.tracker_lock:
            now_ns = sample_clock.now_ns()
            self._tracker.drain()
            # Every listener is drained before the watermark moves. The host then seldom learns of
            # code after it has decoded that code's samples, which would make it decode them again.
            is_flush_due = now_ns - self._flushed_ns >= _FLUSH_INTERVAL_NS
            due = [
                source
                for source in self._drained_ns
                if is_flush_due or source.descriptors or self._wait_s(source, now_ns) <= _EARLY_S
            ]
            if due or is_flush_due:
                self._tracker.retire_exited()
            for source in due:
                source.drain()
                self._drained_ns[source] = sample_clock.now_ns()
            if is_flush_due:
                self._tracker.flush(now_ns)
                self._flushed_ns = now_ns
            now_ns = sample_clock.now_ns()
            return min([self._longest_wait_s, *(self._wait_s(s, now_ns) for s in self._drained_ns)])

    def _wait_s(self, listener: Source, now_ns: int) -> float:
        """Returns the seconds until a process listener is due to be drained."""
        if listener.interval_s is None:
            return self._longest_wait_s
        return max(listener.interval_s - (now_ns - self._drained_ns[listener]) / 1e9, 0)

    def _account(self) -> None:
        """Records the clocks and the losses now and then, for a result that is cut short."""
        if (now_ns := sample_clock.now_ns()) - self._accounted_ns >= _ACCOUNTING_INTERVAL_NS:
            self._accounted_ns = now_ns
            self._context.journal.add_clocks()
            if (losses := self.losses()) != self._losses:
                self._losses = losses
                self._context.journal.add(Record(losses=losses))


def _drain(source: Source) -> float | None:
    source.drain()
    return source.interval_s

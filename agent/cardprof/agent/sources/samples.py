"""Copies the rings of samples and of context switches into the spool, in bulk and unread."""

from cardprof.agent.perf import event_trial
from cardprof.agent.sources.source import SessionContext, Source
from cardprof.common import chunks, sample_clock
from cardprof.common.perf_records import count_samples, records_in
from cardprof.proto.raw_pb2 import Chunk, Header, Losses

# Linux stamps a record a moment before it publishes it, and a virtual CPU can stall in between.
PUBLISHING_NS = 50_000_000


class Samples(Source):
    interval_s = 0.25

    def __init__(self, context: SessionContext) -> None:
        super().__init__(context)
        events = context.events
        self.descriptors = [ring.descriptor for ring in events.sample_rings + events.switch_rings]
        self._events, self._spool, self._journal = events, context.spool, context.journal
        self._dropped = [0] * len(events.descriptions)
        self._dropped_switches = 0

    def describe(self, header: Header) -> None:
        header.events.extend(self._events.descriptions)
        header.max_stack = event_trial.setting("perf_event_max_stack")
        header.has_switches = bool(self._events.switch_rings)

    def drain(self) -> None:
        # Once the spool is full, the rings are left to fill up too: Linux then counts the gap.
        if not self._spool.full:
            self._copy_rings()

    def stop(self, end_ns: int) -> None:
        self._copy_rings()

    def _copy_rings(self) -> None:
        complete_ns = min(sample_clock.now_ns(), self.context.complete_ns()) - PUBLISHING_NS
        any_data = False
        for ring in self._events.sample_rings:
            with ring.take() as data:
                is_last = ring is self._events.sample_rings[-1]
                if len(data) or (is_last and any_data):
                    any_data = True
                    chunk = chunks.pack(Chunk.SAMPLES, data, ring.cpu)
                    chunk.watermark_ns = max(complete_ns, 0) if is_last else 0
                    if not self._journal.add_samples(chunk):
                        count_samples(data, self._events.descriptions, self._dropped)
        for ring in self._events.switch_rings:
            with ring.take() as data:
                if len(data) and not self._spool.append(
                    chunks.pack(Chunk.SWITCHES, data, ring.cpu)
                ):
                    self._dropped_switches += sum(1 for _ in records_in(data))

    def losses(self) -> Losses:
        losses = self._events.losses()
        for index in range(len(losses.samples)):
            losses.samples[index] += self._dropped[index]
        if losses.HasField("switches"):
            losses.switches += self._dropped_switches
        return losses

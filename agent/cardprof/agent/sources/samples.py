"""Copies the rings of samples and of context switches into the spool, in bulk."""

from collections.abc import Iterator

from cardprof.agent.perf import event_trial
from cardprof.agent.perf.event_attributes import is_sparse
from cardprof.agent.sources.source import SessionContext, Source
from cardprof.common import chunks, sample_clock
from cardprof.common.perf_records import count_samples, records_in
from cardprof.proto.raw_pb2 import Chunk, Header, Losses

# Linux stamps a record a moment before it publishes it, and a virtual CPU can stall in between.
PUBLISHING_NS = 50_000_000
_NOTABLE_LOSS = 0.001


class Samples(Source):
    def __init__(self, context: SessionContext) -> None:
        super().__init__(context)
        events, self.interval_s = context.events, context.idle_interval_s(0.25)
        self.descriptors = [
            *(reader.descriptor for reader in events.filters or events.sample_rings),
            *(ring.descriptor for ring in events.switch_rings),
        ]
        self._is_sparse = is_sparse(context.plan)
        self._events, self._spool, self._journal = events, context.spool, context.journal
        self._dropped = [0] * len(events.descriptions)
        self._dropped_switches = self._watermark_ns = 0

    def describe(self, header: Header) -> None:
        header.events.extend(self._events.descriptions)
        header.max_stack = event_trial.setting("perf_event_max_stack")
        header.has_sparse_stacks = self._is_sparse
        header.samples_cpus = bool(self._events.cpu_events.opened)
        header.has_switches = bool(self._events.switch_rings)

    def drain(self) -> None:
        # Once the spool is full, the rings are left to fill up too: Linux then counts the gap.
        if not self._spool.full:
            self._copy_rings()
        else:
            for running in self._events.filters:
                running.acknowledge()

    def stop(self, end_ns: int) -> None:
        if self._events.filters:  # Their outputs may be too full for what is still in the rings.
            self._copy_rings()
        self._copy_rings(is_last=True)
        if (share := self._events.cpu_events.lost_share()) >= _NOTABLE_LOSS:
            self._journal.note(
                f"Short threads are sampled through whole CPUs, and {share:.1%} of those CPUs' "
                "samples were lost. How many of them were the program's is unknown. A lower rate "
                "loses fewer."
            )

    def _copy_rings(self, is_last: bool = False) -> None:
        events = self._events
        times = [sample_clock.now_ns(), self.context.complete_ns()]
        times += [flush() for flush in events.before_watermark]
        has_data = False
        for number, data in enumerate(self._samples(times, is_last), 1):
            has_data |= len(data) > 0
            if has_data and number == len(events.filters or events.sample_rings):
                self._spool_samples(data, max(min(times) - PUBLISHING_NS, 0))
            elif len(data):
                self._spool_samples(data, 0)
        for ring in self._events.switch_rings:
            with ring.take() as data:
                if len(data) and not self._spool.append(
                    chunks.pack(Chunk.SWITCHES, data, ring.cpu)
                ):
                    self._dropped_switches += sum(1 for _ in records_in(data))

    def _samples(self, times: list[int], is_last: bool) -> Iterator[bytes | memoryview]:
        """Yields each filter's or ring's records, and adds to `times` how far they are complete."""
        for running in self._events.filters:
            filtered = running.take(is_last)
            times.append(filtered.complete_ns)
            if filtered.has_seen_32_bits:
                self._journal.note(
                    "The stacks of 32-bit processes follow frame pointers, and are marked as cut."
                )
            yield filtered.data
        if not self._events.filters:
            for ring in self._events.sample_rings:
                with ring.take() as data:
                    yield data

    def _spool_samples(self, data: bytes | memoryview, watermark_ns: int) -> None:
        chunk = chunks.pack(Chunk.SAMPLES, data)
        if watermark_ns > self._watermark_ns:  # Each one makes the host decode.
            chunk.watermark_ns = self._watermark_ns = watermark_ns
        if self._is_sparse:
            chunk.version = chunks.SPARSE_VERSION
        if not self._journal.add_samples(chunk):
            count_samples(data, self._events.descriptions, self._dropped)

    def losses(self) -> Losses:
        losses = self._events.losses()
        for index in range(len(losses.samples)):
            losses.samples[index] += self._dropped[index]
        if losses.HasField("switches"):
            losses.switches += self._dropped_switches
        return losses

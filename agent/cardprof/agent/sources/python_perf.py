"""Samples through Linux's own Python bindings, which run in a process of their own."""

import json
from contextlib import suppress

from cardprof.agent.perf import python_perf_reader as reader
from cardprof.agent.perf.event_trial import LEVELS
from cardprof.agent.perf.events import described
from cardprof.agent.sources.samples import PUBLISHING_NS
from cardprof.agent.sources.source import SessionContext, Source
from cardprof.common import chunks, sample_clock
from cardprof.common.errors import CardprofError
from cardprof.common.helper_process import Helper
from cardprof.common.perf_abi import Flag
from cardprof.proto.agent_pb2 import Plan
from cardprof.proto.raw_pb2 import Chunk, Header

_SUPPORTED_FLAGS = (
    LEVELS | Flag.EXCLUDE_IDLE | Flag.FREQ | Flag.USE_CLOCKID | Flag.EXCLUDE_CALLCHAIN_KERNEL
)
_FIX = "leave out --sampler"


class PythonPerf(Source):
    interval_s = 0.05

    @classmethod
    def is_wanted(cls, context: SessionContext) -> bool:
        return context.plan.python_perf

    def __init__(self, context: SessionContext) -> None:
        super().__init__(context)
        sampled = context.events.sampled_choices
        if context.plan.call_graph != Plan.NONE:
            raise CardprofError(
                f"python-perf gives no call stacks; use --call-graph none, or {_FIX}"
            )
        if len(sampled) != 1:
            raise CardprofError(f"python-perf samples one event, not {len(sampled)}; {_FIX}")
        self._attributes = attributes = sampled[0].attributes
        if attributes.config1 or attributes.config2 or attributes.flags & ~int(_SUPPORTED_FLAGS):
            raise CardprofError(f"python-perf cannot express {sampled[0].name}; {_FIX}")
        attributes.sample_type, attributes.read_format = reader.SAMPLE_TYPE, 0
        self._description = described(sampled[0])
        self._process = Helper(reader.__name__, str(sample_clock.OWN_SHIFT_NS))
        context.events.on_attach.append(self._attach)

    def describe(self, header: Header) -> None:
        header.recorder += " with python-perf"
        header.events.append(self._description)

    def _attach(self, tid: int, on_exec: bool) -> None:
        attributes, flags = self._attributes, self._attributes.flags
        is_frequency = bool(flags & Flag.FREQ)
        settings = {
            "type": attributes.type,
            "config": attributes.config,
            "freq": int(is_frequency),
            "sample_freq" if is_frequency else "sample_period": attributes.period_or_frequency,
            "exclude_user": int(bool(flags & Flag.EXCLUDE_USER)),
            "exclude_kernel": int(bool(flags & Flag.EXCLUDE_KERNEL)),
            "exclude_hv": int(bool(flags & Flag.EXCLUDE_HV)),
            "exclude_idle": int(bool(flags & Flag.EXCLUDE_IDLE)),
            "disabled": int(on_exec),
            "enable_on_exec": int(on_exec),
        }
        self._keep(*self._ask({"tid": tid, "settings": settings}))

    def drain(self) -> None:
        mappings_complete_ns = self.context.complete_ns()
        read_ns, data = self._ask({})
        self._keep(min(read_ns, mappings_complete_ns), data)

    def stop(self, end_ns: int) -> None:
        with suppress(CardprofError):  # Then `drain` has failed too, and said so.
            self._keep(0, self._ask({})[1])

    def _keep(self, complete_ns: int, data: bytes) -> None:
        if data and self.context.switch.has_begun:  # The bindings cannot switch an event off.
            chunk = chunks.pack(Chunk.SAMPLES, data)
            chunk.watermark_ns = max(complete_ns - PUBLISHING_NS, 0)
            self.context.journal.add_samples(chunk)

    def _ask(self, request: dict[str, object]) -> tuple[int, bytes]:
        """Returns the helper's reply: when it read the rings, and their records."""
        requests, replies = self._process.stdin, self._process.stdout
        assert requests and replies
        with suppress(BrokenPipeError):  # It may have said why before it ended.
            requests.write(json.dumps(request).encode() + b"\n")
            requests.flush()
        if len(head := replies.read(reader.REPLY.size)) < reader.REPLY.size:
            raise CardprofError(f"python-perf crashed, with {self._process.how_it_ended()}; {_FIX}")
        status, read_ns, size = reader.REPLY.unpack(head)
        data = replies.read(size)
        if status == reader.THREAD_GONE:
            raise ProcessLookupError
        if status:
            raise CardprofError(f"{data.decode(errors='replace')}, or {_FIX}")
        return read_ns, data

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()

"""Samples a GPU's hotspots or counters, through its vendor's folder in `gpu/`."""

from collections.abc import Mapping

from cardprof.agent.gpu import vendors
from cardprof.agent.sources.source import SessionContext, Source
from cardprof.proto.raw_pb2 import Header


class GpuSampling(Source):
    @classmethod
    def is_wanted(cls, context: SessionContext) -> bool:
        return bool(context.plan.gpu.kind)

    def __init__(self, context: SessionContext) -> None:
        super().__init__(context)
        self._sampler = vendors.sampler(
            context.plan, context.environment, context.surroundings, context.journal
        )

    def variables(self) -> Mapping[bytes, bytes]:
        return self._sampler.variables

    def describe(self, header: Header) -> None:
        header.gpu.CopyFrom(self.context.plan.gpu)

    def start(self, pid: int | None) -> None:
        self._sampler.relay(lambda: self.context.switch.is_on)

    def stop(self, end_ns: int) -> None:
        self._sampler.finish()

    def close(self) -> None:
        self._sampler.finish()

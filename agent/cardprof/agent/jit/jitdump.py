"""jit-PID.dump. A runtime maps it as code, just so that profilers learn its path."""

from cardprof.agent.jit.stream import Stream
from cardprof.common import sample_clock
from cardprof.common.side_band import JITDUMP_PATH, Mapped
from cardprof.proto.raw_pb2 import Announcement, Mapping


class Jitdump(Stream):
    way = Announcement.JITDUMP

    @staticmethod
    def wants(mapping: Mapping) -> bool:
        return bool(JITDUMP_PATH.search(mapping.path))

    def _open(self, mapped: Mapped | None) -> None:
        assert mapped
        shift_ns = sample_clock.shift_ns(self._process.pid)
        self._clock_shift_ns = sample_clock.OWN_SHIFT_NS if shift_ns is None else shift_ns
        try:
            self._own(self._process.open(mapped.mapping.path))
        except FileNotFoundError:
            self._own(self._process.open_mapped(mapped))

"""jit-PID.dump. A runtime maps it as code, just so that profilers learn its path."""

from cardprof.agent.sources.stream import Stream
from cardprof.common.side_band import JITDUMP_PATH, Mapped
from cardprof.proto.raw_pb2 import Announcement, Mapping


class Jitdump(Stream):
    way = Announcement.JITDUMP

    @staticmethod
    def wants(mapping: Mapping) -> bool:
        return bool(JITDUMP_PATH.search(mapping.path))

    def _open(self, mapped: Mapped | None) -> None:
        assert mapped
        try:
            self._own(self._process.open(mapped.mapping.path))
        except FileNotFoundError:
            self._own(self._process.open_mapped(mapped))

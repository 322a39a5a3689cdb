"""A session's open perf events and their rings."""

import errno
import fcntl
import mmap
import os
import struct
from contextlib import suppress

from cardprof.agent import event_choice
from cardprof.agent.event_choice import Choice
from cardprof.agent.ring import Ring
from cardprof.agent.system_calls import perf_event_open
from cardprof.common.errors import CardprofError
from cardprof.common.perf_abi import Attributes, Flag
from cardprof.proto.raw_pb2 import Event, Losses

EVERY_PROCESS = -1

_ENABLE, _DISABLE, _ID = 0x2400, 0x2401, 0x80082407
_SIDE_BAND_BYTES = 512 << 10
_RING_BYTES = (256 << 10, 8 << 20)
_TYPICAL_SAMPLE_BYTES = 256
_BUFFERED_S = 0.25


class Events:
    def __init__(self, choices: list[Choice], side_band: Attributes) -> None:
        self.sample_rings: list[Ring] = []
        self.side_band_rings: list[Ring] = []
        self.descriptions = [Event(name=c.name, attributes=bytes(c.attributes)) for c in choices]
        self._attributes = [side_band, *(choice.attributes for choice in choices)]
        self._descriptors: list[list[int]] = [[] for _ in self._attributes]
        self._make_rings()

    def _make_rings(self) -> None:
        """As large as the rate needs, or as the limit on locked memory allows."""
        rate = sum(
            a.period_or_frequency * (_TYPICAL_SAMPLE_BYTES + a.user_stack_bytes)
            for a in self._attributes
        )
        size = min(max(1 << int(rate * _BUFFERED_S).bit_length(), _RING_BYTES[0]), _RING_BYTES[1])
        while size >= 2 * mmap.PAGESIZE:
            try:
                for cpu in event_choice.online_cpus():
                    self.side_band_rings.append(Ring(cpu, min(size, _SIDE_BAND_BYTES), 1))
                    self.sample_rings.append(Ring(cpu, size, size // 4))
                return
            except OSError as error:
                self.close()
                if error.errno not in (errno.EPERM, errno.ENOMEM):
                    raise
                size //= 2
        raise CardprofError(
            "no locked memory is left for sample buffers; end other profilers, "
            "or raise `ulimit -l` (LimitMEMLOCK for a service)"
        )

    def attach(self, tid: int, on_exec: bool = False) -> None:
        """Follows a thread and all that it starts, from now or from its next exec."""
        flags = Flag.DISABLED | (0 if tid == EVERY_PROCESS else Flag.INHERIT)
        for index, wanted in enumerate(self._attributes):
            attributes = Attributes.from_buffer_copy(wanted)
            attributes.flags |= flags | (Flag.ENABLE_ON_EXEC if on_exec else 0)
            for ring in self.sample_rings if index else self.side_band_rings:
                descriptor = self._open(attributes, tid, ring.cpu)
                self._descriptors[index].append(descriptor)
                ring.receive_from(descriptor)
                if index and len(self.descriptions) > 1:
                    (event_id,) = struct.unpack("Q", fcntl.ioctl(descriptor, _ID, bytes(8)))
                    self.descriptions[index - 1].ids.append(event_id)
                if not on_exec:
                    fcntl.ioctl(descriptor, _ENABLE)

    @staticmethod
    def _open(attributes: Attributes, tid: int, cpu: int) -> int:
        try:
            return perf_event_open(attributes, tid, cpu)
        except PermissionError:
            if tid == EVERY_PROCESS:
                raise event_choice.denial(whole_card=True) from None
            raise CardprofError(
                f"may not sample process {tid}: it is another user's, or protected; "
                "record as its owner, or give the agent CAP_SYS_PTRACE"
            ) from None
        except OSError as error:
            if error.errno == errno.EMFILE:
                raise CardprofError(
                    "ran out of file descriptors, of which each thread takes two for each CPU; "
                    "raise `ulimit -Hn` (LimitNOFILE for a service)"
                ) from None
            raise

    def disable(self) -> None:
        for descriptors in self._descriptors:
            for descriptor in descriptors:
                fcntl.ioctl(descriptor, _DISABLE)

    def losses(self) -> Losses:
        """Linux drops samples without a LOST record too. Only this count has them all."""
        if not self._attributes[0].read_format:
            return Losses()
        side_band, *samples = (
            sum(struct.unpack("QQ", os.read(descriptor, 16))[1] for descriptor in descriptors)
            for descriptors in self._descriptors
        )
        return Losses(samples=samples, side_band=side_band)

    def close(self) -> None:
        for descriptors in self._descriptors:
            while descriptors:
                with suppress(OSError):
                    os.close(descriptors.pop())
        for rings in (self.sample_rings, self.side_band_rings):
            while rings:
                rings.pop().close()

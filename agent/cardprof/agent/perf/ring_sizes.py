"""Chooses how large a session's rings are, and how much of the stack each sample copies.

Linux reserves a whole copy in the ring for each sample, however little of the stack is in use. So
the size of a copy follows from the ring that the limit on locked memory allows.
"""

import mmap
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cardprof.agent.perf.event_attributes import MAX_STACK_BYTES
from cardprof.agent.perf.event_trial import Choice
from cardprof.common.perf_abi import EventType, Flag

_SMALL_RING_BYTES = 512 << 10
_RING_BYTES = (256 << 10, 8 << 20)
# The least size of all CPUs' sample rings together. An agent that may not raise its priority can be
# kept waiting for seconds.
_LEAST_BYTES = 4 << 20
_TYPICAL_SAMPLE_BYTES = 256
_BUFFERED_S = 0.25
_SOFTWARE_EVENTS_HZ, _HARDWARE_EVENTS_HZ = 10**6, 3 * 10**9  # At their fastest, roughly.
_CLOCK_HZ = 10**9

# For sparse stacks: the most for all CPUs' sample rings together, and the least for each.
_SPARSE_BYTES, _LEAST_SPARSE_RING_BYTES = 8 << 20, 512 << 10
_SPARSE_BUFFERED_S = 0.05
_LEAST_SMALL_RING_BYTES = 128 << 10
_FILTER_DELAY_S = 0.0075  # A ring must last for as long as the filter may wait for a CPU.
_LEAST_SAMPLES_IN_RING = 7
_LEAST_COPY_BYTES = 16 << 10


class RingSizes(NamedTuple):
    """The bytes of each CPU's ring of samples, and of each of its other rings."""

    samples: int
    others: int


def sizes_to_try(sampled: Sequence[Choice], cpus: int, is_sparse: bool) -> Iterator[RingSizes]:
    """Yields the sizes that the events' rates need, and then ever smaller ones."""
    buffered_s = _SPARSE_BUFFERED_S if is_sparse else _BUFFERED_S
    wanted = max(int(bytes_per_second(sampled) * buffered_s), _LEAST_BYTES // cpus - 1)
    size = min(max(1 << wanted.bit_length(), _RING_BYTES[0]), _RING_BYTES[1])
    if is_sparse:
        share = 1 << (_SPARSE_BYTES // cpus).bit_length() - 1
        size = min(size, max(share, _LEAST_SPARSE_RING_BYTES))
    while size >= 2 * mmap.PAGESIZE:
        if is_sparse:  # Copies of stacks need the memory more than the other rings do.
            yield RingSizes(size, min(max(size // 8, _LEAST_SMALL_RING_BYTES), _SMALL_RING_BYTES))
            yield RingSizes(size, max(min(size // 4, _LEAST_SMALL_RING_BYTES), 2 * mmap.PAGESIZE))
        else:
            yield RingSizes(size, min(size, _SMALL_RING_BYTES))
        size //= 2


def copy_sizes(sampled: Sequence[Choice], ring_bytes: int) -> list[int]:
    """Returns how many bytes of the stack each event can copy without losses, or 0 if too few.

    The fastest events give up their copies first.
    """
    rates = [samples_per_second(choice) for choice in sampled]
    for fastest in sorted(rates, reverse=True):
        total = sum(rate for rate in rates if rate <= fastest)
        size = int(ring_bytes / max(total * _FILTER_DELAY_S, _LEAST_SAMPLES_IN_RING))
        if size >= _LEAST_COPY_BYTES:
            size = min(size & -1024, MAX_STACK_BYTES)
            return [size if rate <= fastest else 0 for rate in rates]
    return [0] * len(rates)


def bytes_per_second(sampled: Sequence[Choice]) -> float:
    """Returns about how fast the events fill one CPU's ring."""
    return sum(
        samples_per_second(choice) * (_TYPICAL_SAMPLE_BYTES + choice.attributes.user_stack_bytes)
        for choice in sampled
    )


def samples_per_second(choice: Choice) -> float:
    """Returns about the most samples that the event takes on one CPU."""
    attributes = choice.attributes
    if attributes.flags & Flag.FREQ:
        return float(attributes.period_or_frequency)
    events_hz = _HARDWARE_EVENTS_HZ
    if choice.encoding.unit == "ns":
        events_hz = _CLOCK_HZ
    elif attributes.type in (EventType.SOFTWARE, EventType.TRACEPOINT):
        events_hz = _SOFTWARE_EVENTS_HZ
    return float(events_hz / attributes.period_or_frequency)

"""Finds where the file that ran had its code. Another file of that build may have it elsewhere.

`strip` keeps a segment's address and size, but may move it in the file, and a debug file's offsets
mean nothing. The loader maps each segment whole, so a mapping's size tells which one it is.
"""

from collections import defaultdict
from typing import NamedTuple

from cardprof.common.elf_identity import Segment

_PAGE_SIZES = (4096, 16384, 65536)


class Span(NamedTuple):
    offset: int
    size: int
    address: int  # As linked.


def segment_spans(loaded: list[Segment]) -> list[Span]:
    """Returns the spans that a file's own segments give.

    The executable ones are last, and so win, because lld can put one page into two segments.
    """
    in_order = sorted(loaded, key=lambda segment: segment.executable)
    return [Span(s.offset, s.file_size, s.address) for s in in_order]


def mapped_spans(segments: list[Segment], mapped: set[tuple[int, int]]) -> list[Span]:
    """Returns the spans of those segments that can be recognised among the recorded mappings."""
    for page in _PAGE_SIZES:
        starts, offsets = defaultdict(list), defaultdict(list)
        for segment in segments:
            start = segment.address & -page
            starts[(segment.address + segment.memory_size + page - 1 & -page) - start].append(start)
        for offset, size in mapped:
            if offset % page == 0:
                offsets[size].append(offset)
        if spans := [
            Span(offset, size, start)
            for size, alike in starts.items()
            if len(alike) == len(offsets[size])  # Segments of one size keep their order.
            for offset, start in zip(sorted(offsets[size]), sorted(alike), strict=True)
        ]:
            return spans
    return []

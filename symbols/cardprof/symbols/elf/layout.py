"""Finds where the file that ran had its code. Another file of that build may have it elsewhere.

`strip` keeps a segment's address and size, but may move it in the file, and a debug file's offsets
mean nothing. The loader maps each segment whole, so a mapping's size tells which one it is.
mprotect may since have cut it into pieces.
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
            starts[_mapped_size(segment, page)].append(segment.address & -page)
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


def located_spans(
    segments: list[Segment], mapped: set[tuple[int, int]], has_offsets: bool
) -> list[Span]:
    """Returns the spans of those segments whose place the mappings show, whole or in pieces.

    `has_offsets` is false for a debug file's segments.
    """
    located: list[Span] = []
    for ranges in (_joined(mapped), mapped):  # In this order, no piece passes for a small segment.
        free = {r for r in ranges if not any(0 <= r[0] - s.offset < s.size for s in located)}
        located += mapped_spans([s for s in segments if not _is_among(s, located)], free)
    starts, ends = {at for at, _ in mapped}, {at + size for at, size in mapped}
    unmoved = [
        segment
        for segment in segments
        if has_offsets
        and not _is_among(segment, located)
        and any(start in starts and end in ends for start, end in _in_pages(segment))
    ]
    return segment_spans(unmoved) + located


def is_mapped_whole(file_size: int, mapped: set[tuple[int, int]]) -> bool:
    """Returns whether one mapping is of a whole file of this size, as some loaders make it."""
    return any((0, _pages(0, file_size, page)[1]) in mapped for page in (1, *_PAGE_SIZES))


def without_disputed(
    spans: list[Span], segments: list[Segment], mapped: set[tuple[int, int]]
) -> list[Span]:
    """Returns the spans without the offsets at which a segment may have been mapped as well.

    That happens if two files of one build, with different layouts, ran under one path.
    """
    own = [span for span in spans if any(_is_among(s, [span]) for s in segments)]
    for page in _PAGE_SIZES:
        sizes = {_mapped_size(segment, page) for segment in segments}
        known = [_pages(span.offset, span.size, page) for span in own]
        for at, size in mapped:
            is_known = any(start <= at and at + size <= end for start, end in known)
            if at and at % page == 0 and size in sizes and not is_known:
                spans = [part for span in spans for part in _outside(span, at, at + size)]
    return spans


def _outside(span: Span, start: int, end: int) -> list[Span]:
    first, last = span.offset, span.offset + span.size
    parts = (first, min(last, start)), (max(first, end), last)
    return [Span(a, b - a, span.address + a - first) for a, b in parts if a < b]


def _is_among(segment: Segment, spans: list[Span]) -> bool:
    return any(0 <= segment.address - span.address < span.size for span in spans)


def _pages(offset: int, size: int, page: int) -> tuple[int, int]:
    return offset & -page, offset + size + page - 1 & -page


def _mapped_size(segment: Segment, page: int) -> int:
    start, end = _pages(segment.address, segment.memory_size, page)
    return end - start


def _in_pages(segment: Segment) -> list[tuple[int, int]]:
    """Returns where the segment's mapping starts and ends in its file, for each size of page."""
    return [_pages(segment.offset, segment.file_size, page) for page in _PAGE_SIZES]


def _joined(mapped: set[tuple[int, int]]) -> set[tuple[int, int]]:
    """Returns the mappings, with those that touch or overlap in the file made into one."""
    runs: list[list[int]] = []
    for offset, size in sorted(mapped):
        if runs and offset <= runs[-1][1]:
            runs[-1][1] = max(runs[-1][1], offset + size)
        else:
            runs.append([offset, offset + size])
    return {(start, end - start) for start, end in runs}

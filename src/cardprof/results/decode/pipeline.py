"""Lets other threads work before and after the decoder. Nearly all their time is outside Python."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from cardprof.common.errors import DamagedFile
from cardprof.proto.raw_pb2 import Chunk

_AHEAD_BYTES = 6 << 20
T = TypeVar("T")


def prepared_ahead(
    source: Iterator[Chunk], prepare: Callable[[Chunk], T]
) -> Iterator[list[tuple[Chunk, T]]]:
    """Yields groups of prepared chunks, while a second thread reads and prepares the next group.

    If the source is damaged, the chunks before the damage are yielded first.
    """

    def next_group() -> tuple[list[tuple[Chunk, T]], DamagedFile | None]:
        prepared, size = [], 0
        try:
            for chunk in source:
                prepared.append((chunk, prepare(chunk)))
                if (size := size + chunk.size + 1024) >= _AHEAD_BYTES:
                    break
        except DamagedFile as error:
            return prepared, error
        return prepared, None

    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next_group)
        while True:
            prepared, damage = coming.result()
            if damage:
                yield prepared
                raise damage
            if not prepared:
                return
            coming = pool.submit(next_group)
            yield prepared


@contextmanager
def done_behind(work: Callable[[T], None]) -> Iterator[Callable[[T], None]]:
    """Gives a function that hands an item to a second thread, once the item before it is done."""
    started: list[Future[None]] = []

    def wait() -> None:
        while started:
            started.pop().result()

    def start(item: T) -> None:
        wait()
        started.append(pool.submit(work, item))

    with ThreadPoolExecutor(1) as pool:
        try:
            yield start
        finally:
            wait()

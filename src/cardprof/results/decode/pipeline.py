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
    """Some chunks at a time, while a second thread reads and prepares the next."""

    def some() -> tuple[list[tuple[Chunk, T]], DamagedFile | None]:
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
        coming = pool.submit(some)
        while any(came := coming.result()):
            prepared, damage = came
            if not damage:
                coming = pool.submit(some)
            yield prepared
            if damage:
                raise damage


@contextmanager
def done_behind(work: Callable[[T], None]) -> Iterator[Callable[[T], None]]:
    """Gives a function that starts the work, once that before it is done."""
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

"""One session on the host: its cards, its result folder, and those who watch it."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from cardprof.common.errors import CardprofError
from cardprof.common.failures import to_failure
from cardprof.daemon.cards.connection import Abandoned
from cardprof.daemon.cards.endpoints import Endpoint
from cardprof.daemon.sessions.card_session import CardSession
from cardprof.proto import daemon_pb2 as pb
from cardprof.proto.agent_pb2 import Failure, Plan
from cardprof.proto.raw_pb2 import Chunk
from cardprof.results.folder import ResultFolder
from cardprof.results.index.indexer import records_of
from cardprof.results.raw import chunks_between
from cardprof.results.result import Result

log = logging.getLogger(__name__)

OWN_FAILURE = 125
_RESERVE_BYTES = 256 << 10
_WATCH_INTERVAL_S = 1.0


def describe(folder: ResultFolder) -> pb.Session:
    manifest = folder.manifest
    return pb.Session(
        id=manifest.session,
        state=pb.Session.FINISHED,
        cards=[card.name for card in manifest.cards],
        created_unix_s=int(manifest.created.timestamp()),
        owner=manifest.owner,
        samples=manifest.samples,
        unnamed_samples=manifest.unnamed_samples,
        exit_status=manifest.exit_status,
    )


def take_stock(result: Result) -> None:
    """Puts into the manifest what a listing of sessions shows."""
    manifest = result.folder.manifest
    manifest.samples = sum(card.index.summary.samples for card in result.cards)
    manifest.unnamed_samples = sum(card.names.unnamed_samples(card.index) for card in result.cards)
    statuses = []
    for card in result.cards:
        summary = card.index.summary
        status = 128 + summary.signal if summary.signal else summary.exit_code or 0
        statuses.append(OWN_FAILURE if card.entry.problem or summary.cut_short else status)
    manifest.exit_status = next(filter(None, statuses), 0)


def output_since(
    folder: ResultFolder, positions: list[int], ends: list[int]
) -> Iterator[pb.SessionUpdate]:
    """Read back from the raw data, so that a slow or late watcher costs no memory."""
    for number, end in enumerate(ends):
        for chunk, position in chunks_between(folder.raw(number), positions[number], end):
            positions[number] = position
            if chunk.source == Chunk.RECORDS:
                outputs = [r.output for r in records_of(chunk).records if r.HasField("output")]
                out, err = (b"".join(o.data for o in outputs if o.descriptor == n) for n in (1, 2))
                if out or err:
                    yield pb.SessionUpdate(stdout=out, stderr=err, positions=positions)


class Session:
    def __init__(
        self, folder: ResultFolder, endpoints: list[Endpoint], cache: Path, patience_s: float
    ) -> None:
        self.folder = folder
        self.ended = threading.Event()
        self._cache = cache
        self._failure: Failure | None = None
        self._changed = threading.Condition()
        self._changes = 0
        self._is_abandoned = False
        self._cards = [
            CardSession(folder, n, e, cache, patience_s, self._notify)
            for n, e in enumerate(endpoints)
        ]

    def start(self, plan: Plan | None, afterwards: Callable[[], None]) -> None:
        """Returns once every card has answered. Raises if none could start."""
        threading.Thread(target=self._run, args=(plan, afterwards), daemon=True).start()
        failures = [card.started.exception() for card in self._cards]
        if all(failures) and failures[0]:
            self.ended.wait()
            raise failures[0]

    def stop(self, signal: int, cause: str) -> None:
        for card in self._cards:
            card.stop(signal, cause)

    def abandon(self) -> None:
        self._is_abandoned = True
        for card in self._cards:
            card.abandon()

    def stored_bytes(self) -> list[int]:
        return [card.receiver.writer.size for card in self._cards]

    def wait_for_change(self, seen: int) -> int:
        with self._changed:
            self._changed.wait_for(lambda: self._changes != seen, _WATCH_INTERVAL_S)
            return self._changes

    def describe(self) -> pb.Session:
        session = describe(self.folder)
        if self._failure:
            session.state = pb.Session.FAILED
            session.failure.CopyFrom(self._failure)
        elif not self.ended.is_set():
            is_recording = any(card.is_recording for card in self._cards)
            session.state = pb.Session.RECORDING if is_recording else pb.Session.RESOLVING
            session.samples = sum(
                i.summary.samples for c in self._cards if (i := c.receiver.indexer)
            )
            session.activity = next(filter(None, (card.activity for card in self._cards)), "")
        return session

    def _notify(self) -> None:
        with self._changed:
            self._changes += 1
            self._changed.notify_all()

    def _run(self, plan: Plan | None, afterwards: Callable[[], None]) -> None:
        try:
            with self.folder.locked():
                self._record(plan)
            if not self._is_abandoned and not all(card.started.exception() for card in self._cards):
                self._conclude()
        except Exception as error:
            if not isinstance(error, CardprofError | OSError):
                log.exception("session %s failed", self.folder.manifest.session)
            self._failure = to_failure(error)
        for card in self._cards:
            if not card.started.done():
                card.started.set_exception(CardprofError("the session failed"))
            card.release()
        afterwards()
        self.ended.set()
        self._notify()

    def _record(self, plan: Plan | None) -> None:
        # If the disk fills up, giving this back leaves room to say so in the manifest.
        reserve = self.folder.path / "reserve"
        with suppress(OSError):
            reserve.write_bytes(bytes(_RESERVE_BYTES))
        threads = [
            threading.Thread(target=self._run_card, args=(n, plan), daemon=True)
            for n in range(len(self._cards))
        ]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        reserve.unlink(missing_ok=True)

    def _run_card(self, number: int, plan: Plan | None) -> None:
        card = self._cards[number]
        try:
            card.run(plan)
        except Abandoned:
            pass
        except Exception as error:
            log.exception("a card of session %s failed", self.folder.manifest.session)
            self.folder.manifest.cards[number].problem = f"the daemon failed: {error!r}"
        if not card.started.done():
            card.started.set_exception(CardprofError(self.folder.manifest.cards[number].problem))

    def _conclude(self) -> None:
        self.folder.manifest.is_recording = False
        self.folder.save()
        result = Result(self.folder.path, self._cache)
        for card in result.cards:
            if not card.index.summary.cut_short:  # Whatever went wrong came after the last chunk.
                card.entry.problem = ""
        take_stock(result)
        result.folder.save()
        self.folder = result.folder
        log.info("session %s finished", self.folder.manifest.session)

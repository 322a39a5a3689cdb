"""One session on the host: its cards, its result folder, and those who watch it."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, nullcontext, suppress
from pathlib import Path

from cardprof.common.errors import CardprofError
from cardprof.common.failures import to_failure
from cardprof.common.private import open_private
from cardprof.daemon import tallies
from cardprof.daemon.cards.connection import Abandoned
from cardprof.daemon.cards.endpoints import Endpoint
from cardprof.daemon.sessions import budget
from cardprof.daemon.sessions.attendance import Attendance
from cardprof.daemon.sessions.card_session import CardSession, SpoolState
from cardprof.daemon.sessions.claims import Claim
from cardprof.daemon.windows.terms import FOLDER, WindowTerms
from cardprof.proto import daemon_pb2 as pb
from cardprof.proto.agent_pb2 import Failure, Plan
from cardprof.proto.raw_pb2 import Chunk
from cardprof.results.folder import ResultFolder
from cardprof.results.raw import chunks_between, records_of
from cardprof.results.result import Result

log = logging.getLogger(__name__)

_RECORDING_FAILED = 125  # The exit status of a session whose data is incomplete.
_RESERVE_BYTES = 256 << 10
_WATCH_INTERVAL_S = 1.0
_ATTENDANCE_INTERVAL_S = 0.5


def describe(folder: ResultFolder) -> pb.Session:
    """Returns a stored result's state, as that of a finished session."""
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
        activity="its samples are in a store" if (folder.path / FOLDER).exists() else "",
    )


def update_totals(result: Result) -> None:
    """Puts into the manifest the counts of samples and the exit status, for `session list`."""
    manifest = result.folder.manifest
    manifest.samples = sum(card.index.summary.samples for card in result.cards)
    manifest.unnamed_samples = sum(card.names.unnamed_samples(card.index) for card in result.cards)
    statuses = []
    for card in result.cards:
        summary = card.index.summary
        status = 128 + summary.signal if summary.signal else summary.exit_code or 0
        statuses.append(_RECORDING_FAILED if card.entry.problem or summary.cut_short else status)
    manifest.exit_status = next(filter(None, statuses), 0)


def output_since(
    folder: ResultFolder, positions: list[int], ends: list[int]
) -> Iterator[pb.SessionUpdate]:
    """Yields the programs' output between those places in the raw data, and advances `positions`.

    It is read back from the disk, so that a slow or late watcher costs no memory.
    """
    for number, end in enumerate(ends):
        for chunk, position in chunks_between(folder.raw(number), positions[number], end):
            positions[number] = position
            if chunk.source == Chunk.RECORDS:
                outputs = [r.output for r in records_of(chunk).records if r.HasField("output")]
                out, err = (b"".join(o.data for o in outputs if o.descriptor == n) for n in (1, 2))
                if out or err:
                    yield pb.SessionUpdate(stdout=out, stderr=err, positions=positions)


class _Changes:
    """Wakes a session's watchers."""

    def __init__(self) -> None:
        self._condition = threading.Condition()
        self._count = 0

    def notify(self) -> None:
        with self._condition:
            self._count += 1
            self._condition.notify_all()

    def wait(self, seen: int) -> int:
        """Returns the number of changes once it differs from `seen`, or after a short while."""
        with self._condition:
            self._condition.wait_for(lambda: self._count != seen, _WATCH_INTERVAL_S)
            return self._count


class Session:
    """A running session. It gets a thread of its own from `start`, `resume` or `recover`.

    `endpoints` has the cards to read, by their numbers in the result. The session closes its claim
    and all else that it holds, and then calls `afterwards`.
    """

    def __init__(
        self,
        folder: ResultFolder,
        endpoints: dict[int, Endpoint],
        claim: Claim | None,
        cache: Path,
        patience_s: float,
    ) -> None:
        self.folder = folder
        self.ended = threading.Event()
        self.changes = _Changes()
        self.attendance: Attendance | None = None
        self._claim, self._cache = claim, cache
        self._failure: Failure | None = None
        self._is_abandoned = False
        self._bytes_before_recovery: list[int] | None = None
        self._cards: dict[int, CardSession] = {}
        with ExitStack() as stack:
            if claim:
                stack.callback(claim.close)
            self.terms = terms = WindowTerms.of(folder.path)
            notify = self.changes.notify
            for number, endpoint in endpoints.items():
                card = CardSession(folder, number, endpoint, cache, patience_s, notify, terms)
                self._cards[number] = stack.enter_context(closing(card))
            self._resources = stack.pop_all()

    def start(
        self, plan: Plan, attendance: Attendance | None, afterwards: Callable[[], None]
    ) -> None:
        """Returns once every card has answered. Raises if none could start."""
        self.attendance = attendance
        threading.Thread(target=self._run, args=(plan, afterwards), daemon=True).start()
        failures = [card.started.exception() for card in self._cards.values()]
        if all(failures) and failures[0]:
            self.ended.wait()
            raise failures[0]

    def resume(self, attendance: Attendance | None, afterwards: Callable[[], None]) -> None:
        """Goes on with a session that an earlier daemon started."""
        self.attendance = attendance
        threading.Thread(target=self._run, args=(None, afterwards), daemon=True).start()

    def recover(self, afterwards: Callable[[], None]) -> None:
        """Stops an orphan, and adds the rest of its data to its result."""
        self._bytes_before_recovery = self.stored_bytes()
        for card in self._cards.values():
            # The card may have been restarted since, which only the windows' clock can tell.
            card.measures_clock = bool(self.terms)
        self.resume(None, afterwards)
        self.stop(0, "its host, after an interruption")

    def stop(self, signal: int, cause: str) -> None:
        for card in self._cards.values():
            card.stop(signal, cause)

    def abandon(self) -> None:
        self._is_abandoned = True
        for card in self._cards.values():
            card.abandon()

    def stored_bytes(self) -> list[int]:
        """Returns the size of each card's raw data, up to its last whole chunk."""
        return [
            card.receiver.writer.size
            if (card := self._cards.get(number))
            else self.folder.raw(number).stat().st_size
            for number in range(len(self.folder.manifest.cards))
        ]

    def describe(self) -> pb.Session:
        session = describe(self.folder)
        if self._failure:
            session.state = pb.Session.FAILED
            session.failure.CopyFrom(self._failure)
        elif not self.ended.is_set():
            cards = self._cards.values()
            is_recording = any(card.is_recording for card in cards)
            session.state = pb.Session.RECORDING if is_recording else pb.Session.RESOLVING
            session.samples = sum(i.summary.samples for c in cards if (i := c.receiver.indexer))
            session.activity = next(filter(None, (card.activity for card in cards)), "")
            session.waiting_for = "; ".join(
                f"{card.name}: {card.waiting_for}" if len(cards) > 1 else card.waiting_for
                for card in cards
                if card.waiting_for
            )
        return session

    def _run(self, plan: Plan | None, afterwards: Callable[[], None]) -> None:
        cards = self._cards.values()
        try:
            with self.folder.locked():
                if self._bytes_before_recovery is not None:
                    self._reopen()
                self._record(plan)
            if not (self._is_abandoned or self._never_started(plan)):
                # Many cards' sessions of windows may end at once, and each then needs an index.
                with budget.finishing if self.terms else nullcontext():
                    self._conclude()
        except Exception as error:
            name = self.folder.manifest.session
            if not isinstance(error, CardprofError | OSError):
                log.exception("session %s failed", name)
            elif not plan:
                log.warning("session %s failed: %s", name, error)
            self._failure = to_failure(error)
        try:
            with self._resources:
                for card in cards:
                    if not card.started.done():
                        card.started.set_exception(CardprofError("the session failed"))
                    card.release()
                self._settle_claim(has_result=not self._never_started(plan))
        finally:
            afterwards()
            self.ended.set()
            self.changes.notify()

    def _reopen(self) -> None:
        """Marks an orphan's result as being recorded again. The folder must be locked."""
        self.folder.reload()
        self.folder.manifest.is_recording = True
        for number in self._cards:
            self.folder.manifest.cards[number].problem = ""
        self.folder.save()

    def _never_started(self, plan: Plan | None) -> bool:
        return plan is not None and all(card.started.exception() for card in self._cards.values())

    def _settle_claim(self, has_result: bool) -> None:
        """Leaves in the claim only the cards that still hold a spool."""
        if not self._claim or self._is_abandoned:
            return
        terms = self._claim.terms
        terms.is_resumable = False
        for card in self._cards.values():
            if card.spool != SpoolState.UNREAD or not has_result:
                terms.unread = [name for name in terms.unread if name != card.name]
                if card.spool != SpoolState.ABSENT:
                    terms.spent.append(card.name)
        try:
            self._claim.save()
        except OSError as error:
            log.warning("cannot update the claim of session %s: %s", self._claim.session, error)

    def _record(self, plan: Plan | None) -> None:
        # If the disk fills up, giving this back leaves room to say so in the manifest.
        reserve = self.folder.path / "reserve"
        with suppress(OSError), open_private(reserve, "wb") as file:
            file.write(bytes(_RESERVE_BYTES))
        threads = [
            threading.Thread(target=self._run_card, args=(n, plan), daemon=True)
            for n in self._cards
        ]
        for thread in threads:
            thread.start()
        for thread in threads:
            while self.attendance and thread.is_alive():
                thread.join(_ATTENDANCE_INTERVAL_S)
                self._check_attendance(self.attendance)
            thread.join()
        reserve.unlink(missing_ok=True)

    def _check_attendance(self, attendance: Attendance) -> None:
        cards = self._cards.values()
        is_running = all(c.started.done() for c in cards) and any(c.is_recording for c in cards)
        if is_running and attendance.is_lost_after(_ATTENDANCE_INTERVAL_S):
            log.info("stopping session %s, whose client is gone", self.folder.manifest.session)
            self.attendance = None
            self.stop(0, "the loss of the command that started it")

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
        """Marks the result as finished, and stores its totals."""
        self.folder.manifest.is_recording = False
        self.folder.save()
        with Result(self.folder.path, self._cache) as result, result.folder.changing() as manifest:
            for entry, card in zip(manifest.cards, result.cards, strict=True):
                if not card.index.summary.cut_short:  # What went wrong came after the last chunk.
                    entry.problem = card.entry.problem = ""
            update_totals(result)
            for card in result.cards if self._bytes_before_recovery is None else ():
                lost = sum(event.lost_at_least for event in card.index.summary.events)
                tallies.add(tallies.SAMPLES, card.entry.name, card.index.summary.samples)
                tallies.add(tallies.LOST_SAMPLES, card.entry.name, lost)
        self.folder = result.folder
        if self._bytes_before_recovery not in (None, self.stored_bytes()):
            log.warning(
                "Added what was left on %s to %s, the result of an interrupted session.",
                ", ".join(card.name for card in self._cards.values()),
                self.folder.path,
            )
        log.info("session %s finished", self.folder.manifest.session)

"""All of a daemon's sessions: those that run, and the results of those that did."""

import logging
import os
import re
import secrets
import threading
import time
from collections.abc import Callable, Collection
from contextlib import closing, suppress
from datetime import UTC, datetime
from functools import cache, partial
from pathlib import Path

from cardprof.common.errors import CardprofError
from cardprof.common.text import printable
from cardprof.daemon.cards.endpoints import Cards, Endpoint
from cardprof.daemon.sessions import attendance, orphans, upkeep
from cardprof.daemon.sessions.attendance import Attendance
from cardprof.daemon.sessions.claims import Claim, Claims, Terms
from cardprof.daemon.sessions.session import Session
from cardprof.daemon.trust.registry import LOCAL_CARD
from cardprof.daemon.windows.terms import WindowTerms
from cardprof.host.home import Home
from cardprof.host.settings import Retention, Settings
from cardprof.proto.agent_pb2 import Plan
from cardprof.results.folder import FORMAT, CardEntry, Manifest, ResultFolder
from cardprof.results.layout import MANIFEST

log = logging.getLogger(__name__)

MAX_CARDS = 256
_SESSION_ID = re.compile(r"[a-z0-9-]{1,64}")
_RECOVERY_WAIT_S = 20  # The longest that a new session waits for the orphans on its cards.
# Retention reads every stored result, so it gets at most this share of the time between sessions.
_RETENTION_SHARE = 0.05


class Sessions:
    """Starts, resumes, recovers and finds a daemon's sessions.

    An embedded daemon has one session, and `output` is where its caller wants the result.
    """

    def __init__(
        self, home: Home, settings: Settings, cards: Cards, output: Path | None = None
    ) -> None:
        self.home, self.settings, self.cards = home, settings, cards
        self._output = output
        self._claims = Claims(home.state)
        self._running: dict[str, Session] = {}
        self._lock = threading.Lock()
        self._tidying = threading.Lock()
        self._tidy_due_s = 0.0

    def start(
        self,
        names: list[str],
        plan: Plan,
        owner: str,
        client_patience_s: float | None,
        windows: WindowTerms | None = None,
    ) -> Session:
        """Returns the new session once it runs. It is detached without `client_patience_s`."""
        if not 0 < len(names) <= MAX_CARDS or len(set(names)) < len(names):
            raise CardprofError(f"a session needs 1 to {MAX_CARDS} cards, each named once")
        endpoints = dict(enumerate(map(self.cards.endpoint, names)))
        is_local = names == [LOCAL_CARD]  # That agent ends with its command, and leaves no spool.
        if not is_local:
            deadline_s = time.monotonic() + _RECOVERY_WAIT_S
            for orphan in self.recover(names):
                orphan.ended.wait(deadline_s - time.monotonic())
        name = f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"
        path = self._output or self.home.results / name
        entries = [CardEntry(card) for card in names]
        manifest = Manifest(
            FORMAT, name, entries, owner=owner, is_recording=True, search=self.settings.search
        )
        terms = Terms(os.fsencode(path.absolute()), names)
        if not self._output:
            terms.is_resumable, terms.client_patience_s = True, client_patience_s
        with ResultFolder.claimed(path):
            with self._lock:
                # Those that the configuration starts are as many as it says.
                kinds = [windows, *(each.terms for each in self._running.values())]
                counts = [not (kind and kind.configured) for kind in kinds]
                if counts[0] and sum(counts) > self.settings.max_sessions:
                    raise CardprofError(
                        f"the daemon is at its limit of {self.settings.max_sessions} sessions; "
                        "wait for one to end, or raise max_sessions"
                    )
                if windows:
                    windows.save(path)
                (folder := ResultFolder(path, manifest)).save()
                claim = None if is_local else self._claim(name, terms)
                session = self._add(folder, endpoints, claim)
            watchers = _attendance(terms, attendance.FIRST_CALL_S)
            session.start(plan, watchers, partial(self._ended, name))
        log.info("session %s started on %s for %s", name, ", ".join(names), owner)
        return session

    def resume(self) -> None:
        """Takes up the sessions that were running when the last daemon ended."""
        for folder in self.stored():
            name = folder.manifest.session
            terms = None if name in self._claims else orphans.implied_terms(folder)
            if terms and (claim := self._claim(name, terms)):
                claim.close()
        for claim in self._claims.take_unowned():
            if claim.terms.is_resumable:
                self._resume(claim)
            else:
                claim.close()

    def recover(self, only_cards: Collection[str] | None = None) -> list[Session]:
        """Starts to recover the orphans whose cards answer, and returns those sessions."""

        @cache
        def reach(card: str) -> Endpoint | None:
            is_wanted = only_cards is None or card in only_cards
            return orphans.reach(self.cards, card) if is_wanted else None

        started = []
        for claim in self._claims.take_unowned():
            if claim.session in self._running:
                claim.close()  # Its session has just let go of it, and is about to end.
            elif not claim.terms.is_resumable:
                if session := self._recover(claim, reach):
                    started.append(session)
            elif self._output:
                claim.close()  # It waits for a running daemon.
            else:
                self._resume(claim)  # Another process was looking at it during `resume`.
        return started

    def running(self) -> dict[str, Session]:
        return dict(self._running)

    def is_over(self, name: str) -> bool:
        """Returns whether a session has ended, and no card has more of its data."""
        with self._lock:
            return name not in self._running and name not in self._claims

    def stored(self, unreadable: dict[str, str] | None = None) -> list[ResultFolder]:
        """Returns the daemon's results, oldest first, with those that are still being recorded.

        For each that cannot be opened, `unreadable` gets the session's id and the reason.
        """
        folders = []
        for path in self.home.results.glob("*"):
            try:
                folders.append(ResultFolder.open(path))
            except CardprofError as error:
                # A folder has no manifest for a moment while it is being made or removed.
                is_session = _SESSION_ID.fullmatch(path.name) and os.path.exists(path / MANIFEST)
                if unreadable is not None and is_session:
                    unreadable[path.name] = printable(str(error))
        return sorted(folders, key=lambda folder: folder.manifest.created)

    def find(self, name: str) -> Session | ResultFolder:
        """Returns the running session of that name, or else its stored result."""
        if session := self._running.get(name):
            return session
        path = self._output or self.home.results / name
        if not _SESSION_ID.fullmatch(name) or not path.is_dir():
            raise CardprofError(f"there is no session {name!r}; `cardprof session list` shows them")
        return ResultFolder.open(path)

    def tidy(self) -> None:
        """Removes the results that the retention settings no longer keep."""
        if (retention := self.settings.retention) == Retention():
            return
        with self._tidying:
            began_s = time.monotonic()
            try:
                upkeep.retain(self.stored(), self.running(), retention, self.home.cache)
            except OSError as error:
                log.warning("retention failed: %s", error)
            self._tidy_due_s = began_s + (time.monotonic() - began_s) / _RETENTION_SHARE

    def abandon(self) -> None:
        """Leaves the running sessions. The cards record on, and spool for the next daemon."""
        for session in self.running().values():
            session.abandon()

    def _claim(self, name: str, terms: Terms) -> Claim | None:
        try:
            return self._claims.create(name, terms)
        except OSError as error:
            log.warning("session %s cannot be recovered if it is cut off: %s", name, error)
            return None

    def _add(
        self, folder: ResultFolder, endpoints: dict[int, Endpoint], claim: Claim | None
    ) -> Session:
        """Makes a session that counts as running. It closes the claim, also if this fails."""
        session = Session(folder, endpoints, claim, self.home.cache, self.settings.give_up_after_s)
        self._running[folder.manifest.session] = session
        return session

    def _resume(self, claim: Claim) -> None:
        folder = None
        try:
            if (folder := claim.find_result()) and folder.manifest.is_recording:
                endpoints = {
                    number: self.cards.endpoint(card.name)
                    for number, card in enumerate(folder.manifest.cards)
                    if self.cards.registry.find(card.name)
                }
                if endpoints:
                    session = self._add(folder, endpoints, claim)
                    log.info("resuming session %s", claim.session)
                    watchers = _attendance(claim.terms, attendance.REMOTE_PATIENCE_S)
                    session.resume(watchers, partial(self._ended, claim.session))
                    return
        except (CardprofError, OSError) as error:
            log.warning("cannot resume session %s: %s", claim.session, error)
        claim.terms.is_resumable = False
        with closing(claim), suppress(OSError):
            claim.save()
            if folder and folder.manifest.is_recording:
                folder.manifest.is_recording = False
                folder.save()

    def _recover(self, claim: Claim, reach: Callable[[str], Endpoint | None]) -> Session | None:
        try:
            if found := orphans.prepare(claim, self.cards, reach):
                session = self._add(*found, claim)
                session.recover(partial(self._ended, claim.session))
                return session
        except (CardprofError, OSError) as error:
            log.warning("cannot recover session %s: %s", claim.session, error)
        claim.close()
        return None

    def _ended(self, name: str) -> None:
        if self._output:
            return
        # This comes while the session still counts as running, so that its owner gets to fetch it.
        if time.monotonic() >= self._tidy_due_s and not self._tidying.locked():
            self.tidy()
        del self._running[name]


def _attendance(terms: Terms, first_call_s: float) -> Attendance | None:
    if terms.client_patience_s is None:
        return None
    return Attendance(terms.client_patience_s, first_call_s)

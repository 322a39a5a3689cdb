"""All of a daemon's sessions: those that run, and the results of those that did."""

import logging
import re
import secrets
import threading
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from cardprof.common.errors import CardprofError
from cardprof.daemon.cards.endpoints import Cards
from cardprof.daemon.sessions import upkeep
from cardprof.daemon.sessions.session import Session
from cardprof.host.home import Home
from cardprof.host.settings import Retention, Settings
from cardprof.proto.agent_pb2 import Plan
from cardprof.results.folder import FORMAT, CardEntry, Manifest, ResultFolder

log = logging.getLogger(__name__)

MAX_CARDS = 256
_SESSION_ID = re.compile(r"[a-z0-9-]{1,64}")


class Sessions:
    """An embedded daemon has one session, and `output` is where its caller wants the result."""

    def __init__(
        self, home: Home, settings: Settings, cards: Cards, output: Path | None = None
    ) -> None:
        self.home, self.settings, self.cards = home, settings, cards
        self._output = output
        self._running: dict[str, Session] = {}
        self._lock = threading.Lock()

    def start(self, names: list[str], plan: Plan, owner: str) -> Session:
        if not 0 < len(names) <= MAX_CARDS or len(set(names)) < len(names):
            raise CardprofError(f"a session needs 1 to {MAX_CARDS} cards, each named once")
        endpoints = [self.cards.endpoint(name) for name in names]
        name = f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"
        path, entries = (
            self._output or self.home.results / name,
            [CardEntry(card) for card in names],
        )
        manifest = Manifest(
            FORMAT, name, entries, owner=owner, is_recording=True, search=self.settings.search
        )
        with ResultFolder.claimed(path):
            with self._lock:
                if len(self._running) >= self.settings.max_sessions:
                    raise CardprofError(
                        f"the daemon is at its limit of {self.settings.max_sessions} sessions; "
                        "wait for one to end, or raise max_sessions"
                    )
                (folder := ResultFolder(path, manifest)).save()
                session = self._running[name] = Session(
                    folder, endpoints, self.home.cache, self.settings.give_up_after_s
                )
            session.start(plan, lambda: self._ended(name))
        log.info("session %s started on %s for %s", name, ", ".join(names), owner)
        return session

    def resume(self) -> None:
        """Takes up the sessions that were running when the last daemon ended."""
        for folder in (f for f in self.stored() if f.manifest.is_recording):
            name = folder.manifest.session
            try:
                endpoints = [self.cards.endpoint(card.name) for card in folder.manifest.cards]
                self._running[name] = Session(
                    folder, endpoints, self.home.cache, self.settings.give_up_after_s
                )
            except (CardprofError, OSError) as error:
                log.warning("cannot resume session %s: %s", name, error)
                folder.manifest.is_recording = False
                folder.save()
                continue
            log.info("resuming session %s", name)
            threading.Thread(
                target=self._running[name].start,
                args=(None, lambda name=name: self._ended(name)),
                daemon=True,
            ).start()

    def running(self) -> dict[str, Session]:
        return dict(self._running)

    def stored(self) -> list[ResultFolder]:
        """Oldest first, with those that are running."""
        folders = []
        for path in self.home.results.glob("*"):
            with suppress(CardprofError):
                folders.append(ResultFolder.open(path))
        return sorted(folders, key=lambda folder: folder.manifest.created)

    def find(self, name: str) -> Session | ResultFolder:
        if session := self._running.get(name):
            return session
        path = self._output or self.home.results / name
        if not _SESSION_ID.fullmatch(name) or not path.is_dir():
            raise CardprofError(f"there is no session {name!r}; `cardprof session list` shows them")
        return ResultFolder.open(path)

    def tidy(self) -> None:
        if not self._output and self.settings.retention != Retention():
            with self._lock:
                upkeep.retain(self.stored(), self.running().keys(), self.settings.retention)

    def abandon(self) -> None:
        """The cards record on, and spool for the next daemon."""
        for session in self.running().values():
            session.abandon()

    def _ended(self, name: str) -> None:
        if not self._output:
            self.tidy()  # While it still counts as running, so that its owner gets to fetch it.
            del self._running[name]

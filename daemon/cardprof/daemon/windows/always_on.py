"""Keeps a session running on each card that the daemon's configuration wants in its store."""

import hashlib
import logging
import time
from concurrent.futures import Future, ThreadPoolExecutor

import msgspec

from cardprof.common.errors import CardprofError
from cardprof.daemon.sessions.manager import Sessions
from cardprof.daemon.sessions.session import Session
from cardprof.daemon.windows.terms import WindowTerms
from cardprof.host.store_settings import StoreSettings
from cardprof.proto.agent_pb2 import Plan

log = logging.getLogger(__name__)

OWNER = "the store"
_INTERVAL_S, _RETRY_S = 1.0, 5.0
_AT_ONCE = 32


def _plan(settings: StoreSettings) -> Plan:
    plan = Plan(frequency_hz=settings.frequency_hz, call_graph=Plan.SPARSE, no_switches=True)
    plan.no_inject = not settings.trace
    if settings.cgroup:
        plan.cgroup = settings.cgroup.encode()
    else:
        plan.all = True
    return plan


def _terms(settings: StoreSettings) -> WindowTerms:
    labels = settings.labels
    recorded = [_plan(settings).SerializeToString(), settings.window_s, sorted(labels.items())]
    digest = hashlib.sha256(msgspec.msgpack.encode(recorded)).hexdigest()
    return WindowTerms(settings.window_s, labels, digest)


def running_by_card(sessions: Sessions) -> dict[str, Session]:
    """Returns the sessions that the configuration started, in this daemon or an earlier one."""
    running = sessions.running().values()
    return {s.folder.manifest.cards[0].name: s for s in running if s.terms and s.terms.configured}


class AlwaysOn:
    def __init__(self, sessions: Sessions) -> None:
        self._sessions = sessions
        self._pool = ThreadPoolExecutor(_AT_ONCE)
        self._starts: dict[str, Future[None]] = {}
        self._due_s: dict[str, float] = {}
        self._problems: dict[str, str] = {}
        self._stopped: set[str] = set()

    def run(self) -> None:
        while True:
            try:
                self._look()
            except (CardprofError, OSError) as error:
                log.warning("cannot see which cards to record: %s", error)
            except RuntimeError:  # Python is exiting.
                return
            time.sleep(_INTERVAL_S)

    def _look(self) -> None:
        settings, running = self._sessions.settings.store, running_by_card(self._sessions)
        wanted = set()
        if settings:
            wanted = {member.name for member in self._sessions.cards.registry.members()}
            wanted &= set(settings.cards or wanted)
        terms = _terms(settings) if settings else None
        self._stopped &= {session.folder.manifest.session for session in running.values()}
        for card, session in running.items():
            name = session.folder.manifest.session
            if (card not in wanted or session.terms != terms) and name not in self._stopped:
                self._stopped.add(name)
                session.stop(0, "a change of the daemon's configuration")
        for card in wanted - running.keys():
            is_free = card not in self._starts or self._starts[card].done()
            if settings and is_free and time.monotonic() >= self._due_s.get(card, 0):
                self._starts[card] = self._pool.submit(self._start, card, settings)

    def _start(self, card: str, settings: StoreSettings) -> None:
        try:
            self._sessions.start([card], _plan(settings), OWNER, None, _terms(settings))
            self._problems.pop(card, None)
        except (CardprofError, OSError) as error:
            if self._problems.get(card) != str(error):
                log.warning("cannot record %s for the store, and will try again: %s", card, error)
            self._problems[card] = str(error)
        finally:
            self._due_s[card] = time.monotonic() + _RETRY_S

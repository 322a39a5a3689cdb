"""A session that the agent holds for its host, from its start until the host releases it."""

import logging
import threading
from collections.abc import Callable

from cardprof.agent import footprint
from cardprof.agent.session import Session
from cardprof.agent.spool.spool import Spool

log = logging.getLogger(__name__)

DEFAULT_UNREAD_LIMIT_S = 3600
_KEEP_FILES_S = 3600  # How much longer the files that it mapped stay open for a host that returns.
_LOOK_INTERVAL_S = 1


class HeldSession:
    """A session's spool, and whether a host is reading it.

    `session` is None if only its spool is left, as after a restart of the agent.
    """

    def __init__(self, name: str, spool: Spool, session: Session | None = None) -> None:
        self.name, self.spool, self.session = name, spool, session
        self.is_orphan = session is None  # Whether its host has stayed away.
        self._is_reader_connected: Callable[[], bool] = lambda: False
        self._unread_s = 0
        self._released = threading.Event()
        self._closing = threading.Lock()

    def set_reader(self, is_connected: Callable[[], bool]) -> None:
        self._is_reader_connected, self._unread_s, self.is_orphan = is_connected, 0, False

    def watch_reader(self, limit_s: float) -> None:
        """Stops the session once nobody has read it for `limit_s`. It needs a thread of its own.

        The spool stays, since it may be the only copy of its data. Time is counted in steps, so
        that a card that was suspended does not blame its host.
        """
        while not self._released.wait(_LOOK_INTERVAL_S):
            self._unread_s = 0 if self._is_reader_connected() else self._unread_s + _LOOK_INTERVAL_S
            if self._unread_s > limit_s + _KEEP_FILES_S and self.spool.closed:
                self._close_session()
                return
            if self._unread_s > limit_s and not self.is_orphan:
                self.is_orphan = True
                log.warning("no host has read session %s for %.0f s", self.name, limit_s)
                if (session := self.session) and not self.spool.closed:
                    session.stop(0, f"the card, after {limit_s:.0f} s without its host")

    def release(self) -> None:
        """Ends the session, which can take its whole grace, and deletes its spool."""
        self._released.set()
        self._close_session()
        self.spool.remove()
        footprint.release_free_memory()

    def _close_session(self) -> None:
        with self._closing:
            if session := self.session:
                session.stop(0, "its release")
                session.wait()
                self.session = None
                session.files.close()

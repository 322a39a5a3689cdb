"""Notices when the client of an attended session is gone."""

from collections.abc import Callable

LOCAL_PATIENCE_S = 2.0  # No link can break between two ends of a Unix socket.
REMOTE_PATIENCE_S = 120.0  # By then, a client that lost its link has stopped trying.
FIRST_CALL_S = 15.0


class Attendance:
    """Counts for how long nobody has watched a session.

    The first watcher may take `first_call_s` longer to arrive than a later one.
    """

    def __init__(self, patience_s: float, first_call_s: float) -> None:
        self._patience_s = patience_s
        self._left_s = patience_s + first_call_s
        self._watchers: set[Callable[[], bool]] = set()

    def add_watcher(self, is_connected: Callable[[], bool]) -> None:
        self._watchers.add(is_connected)

    def is_lost_after(self, elapsed_s: float) -> bool:
        """Counts that much more time, and returns whether the patience has run out."""
        if watchers := list(self._watchers):
            self._watchers.difference_update([w for w in watchers if not w()])
            self._left_s = self._patience_s
        else:
            self._left_s -= elapsed_s
        return self._left_s <= 0

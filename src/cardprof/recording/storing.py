"""Takes a session's windows from its daemon, and puts them into the user's store.

The command does that itself, so the store's credentials and its path never reach a daemon.
"""

import itertools
import threading
import time
from contextlib import suppress
from pathlib import Path

from cardprof.common.errors import CardprofError
from cardprof.common.text import counted
from cardprof.host.home import Home
from cardprof.host.search_settings import SearchSettings
from cardprof.host.store_settings import DEFAULT_COMPACT_MINUTES, StoreSettings
from cardprof.proto.daemon_pb2 import TakeWindowsRequest, Window
from cardprof.proto.daemon_pb2_grpc import DaemonStub
from cardprof.recording.client import Client
from cardprof.recording.observer import Observer
from cardprof.recording.request import Stored
from cardprof.store import compaction, leases, parts
from cardprof.store.place import Place, StoreError

_INTERVAL_S, _COMPACTION_INTERVAL_S = 0.5, 600.0
_PATIENCE_S = 60  # For a store that is down when the session has ended.


class Storing:
    """Raises at once if the store cannot be written."""

    def __init__(self, url: str, settings: StoreSettings | None, observer: Observer) -> None:
        self._place, self._observer = Place(url), observer
        leases.check_writable(self._place)
        self._period_minutes = settings.compact_minutes if settings else DEFAULT_COMPACT_MINUTES
        self._stored: list[str] = []  # The daemon does not know of these yet.
        self._latest: dict[str, int] = {}  # The last window's number, by card.
        self._windows = self._samples = 0
        self._is_down = False
        self._ended = threading.Event()

    def start(self, client: Client, session: str) -> None:
        self._client, self._session = client, session
        self._thread = threading.Thread(target=self._keep_storing, daemon=True)
        self._thread.start()

    def finish(self) -> Stored:
        """Stores the rest of a session that has ended, or else leaves it in a folder here."""
        self._ended.set()
        self._thread.join()
        deadline_s = time.monotonic() + _PATIENCE_S
        while not self._try_storing():
            self._observer.progress("waiting for the store")
            if time.monotonic() >= deadline_s:
                self._put_aside()
            time.sleep(_INTERVAL_S)
        return Stored(self._place.url, self._windows, self._samples)

    def write_result(self, output: Path, search: SearchSettings) -> None:
        from cardprof.store import as_result, query

        progress = self._observer.progress
        answer = query.ask(self._place, query.Query(session=self._session), progress)
        as_result.write(answer, output, search, Home.of_user().cache, progress)

    def _keep_storing(self) -> None:
        due_s = time.monotonic() + _COMPACTION_INTERVAL_S
        while not self._ended.wait(_INTERVAL_S):
            with suppress(CardprofError):  # Whoever watches the session reports a lost daemon.
                if self._try_storing() and self._period_minutes and time.monotonic() >= due_s:
                    due_s = time.monotonic() + _COMPACTION_INTERVAL_S
                    for card in self._latest:
                        found = parts.listed(self._place, parts.folder_of(card, self._session))
                        compaction.compact(self._place, found, round(self._period_minutes * 60_000))

    def _try_storing(self) -> bool:
        try:
            self._store_all(self._place)
        except StoreError as error:
            if not self._is_down:
                self._observer.tell(f"The windows wait until the store is back: {error}.")
            self._is_down = True
            return False
        self._is_down = False
        return True

    def _store_all(self, place: Place) -> None:
        while windows := self._client.persist(self._take):
            for name, window in windows.items():
                parts.put(place, window)
                self._stored.append(name)
                # A daemon that was killed may make a window again.
                if window.number > self._latest.get(window.card, -1):
                    self._latest[window.card] = window.number
                    self._windows += 1
                    self._samples += window.samples

    def _take(self, daemon: DaemonStub) -> dict[str, Window]:
        request = TakeWindowsRequest(session=self._session, stored=self._stored)
        pieces = itertools.groupby(daemon.TakeWindows(request), lambda part: part.name)
        windows = {name: Window.FromString(b"".join(p.data for p in run)) for name, run in pieces}
        self._stored = []
        return windows

    def _put_aside(self) -> None:
        aside, before = Place(f"unsent-{self._session}"), self._windows
        self._store_all(aside)
        raise CardprofError(
            f"the store did not come back, so {aside.url} has the last "
            f"{counted(self._windows - before, 'window')}; copy what is in it to {self._place.url}"
        )

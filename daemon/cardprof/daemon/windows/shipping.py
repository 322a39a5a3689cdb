"""Puts the windows of the configured sessions into the daemon's store, and keeps that in order."""

import logging
import shutil
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from pathlib import Path

from google.protobuf.message import DecodeError

from cardprof.common.errors import CardprofError
from cardprof.daemon import tallies
from cardprof.daemon.sessions.manager import Sessions
from cardprof.daemon.windows.outbox import Outbox
from cardprof.daemon.windows.terms import FOLDER, WindowTerms
from cardprof.host.store_settings import StoreSettings
from cardprof.proto.daemon_pb2 import Window
from cardprof.results import cache as host_cache
from cardprof.results.folder import ResultFolder
from cardprof.store import compaction, parts, retention
from cardprof.store.place import Place

log = logging.getLogger(__name__)

_INTERVAL_S, _LONGEST_UPKEEP_INTERVAL_S = 1.0, 600.0
_AT_ONCE = 8
_place = lru_cache(1)(Place)


def keep_shipping(sessions: Sessions) -> None:
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        _repeat(sessions, partial(_ship, sessions, pool), lambda _: _INTERVAL_S, "windows wait")


def keep_in_order(sessions: Sessions) -> None:
    def interval_s(settings: StoreSettings) -> float:
        period_s = settings.compact_minutes * 60 / 4 or _LONGEST_UPKEEP_INTERVAL_S
        return min(period_s, settings.window_s * 10, _LONGEST_UPKEEP_INTERVAL_S)

    _repeat(sessions, partial(_tidy, sessions), interval_s, "compaction and retention wait")


def _repeat(
    sessions: Sessions,
    work: Callable[[StoreSettings], None],
    interval_s: Callable[[StoreSettings], float],
    consequence: str,
) -> None:
    """Does the work at intervals, and logs only the first of a series of failures."""
    has_failed = False
    while True:
        if settings := sessions.settings.store:
            try:
                work(settings)
                has_failed = False
            except (CardprofError, OSError) as error:
                if not has_failed:
                    log.warning("%s: %s", consequence, error)
                has_failed = True
            except RuntimeError:  # Python is exiting.
                return
        time.sleep(interval_s(settings) if settings else _INTERVAL_S)


def _ship(sessions: Sessions, pool: ThreadPoolExecutor, settings: StoreSettings) -> None:
    results = [folder.parent for folder in sessions.home.results.glob(f"*/{FOLDER}")]
    results = [each for each in results if Outbox(each).names() or sessions.is_over(each.name)]
    shipped = [pool.submit(_ship_one, sessions, _place(settings.url), each) for each in results]
    failures = list(filter(None, (each.exception() for each in shipped)))
    tallies.put(tallies.STORE_UP, "", not failures)
    if failures:
        raise failures[0]


def _ship_one(sessions: Sessions, place: Place, result: Path) -> None:
    if not ((terms := WindowTerms.of(result)) and terms.configured):
        return
    is_over, outbox = sessions.is_over(result.name), Outbox(result)
    for name in outbox.names():
        try:
            if (window := Window.FromString(outbox.read(name))).card:
                parts.put(place, window)
                tallies.add(tallies.STORED_WINDOWS, window.card)
                tallies.put(tallies.STORED_UNTIL, window.card, window.end_ms / 1000)
        except DecodeError:
            log.error("window %s of session %s is damaged, and is left out", name, result.name)
        outbox.remove(name)
    if is_over and not (folder := ResultFolder.open(result)).manifest.is_recording:
        shutil.rmtree(result)
        host_cache.drop_reference(sessions.home.cache, folder)


def _tidy(sessions: Sessions, settings: StoreSettings) -> None:
    host_cache.tidy(sessions.home.cache)
    place = _place(settings.url)
    retention.retain(place, settings.max_age_days, settings.max_size_mb)
    if settings.compact_minutes:
        compaction.compact(place, parts.listed(place), round(settings.compact_minutes * 60_000))

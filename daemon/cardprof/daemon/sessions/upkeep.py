"""What a daemon does to its stored results: removes old ones, and names them again."""

import logging
import shutil
from collections.abc import Collection
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from cardprof.daemon.sessions.session import update_totals
from cardprof.host.search_settings import SearchSettings
from cardprof.host.settings import Retention
from cardprof.results.cache import drop_reference
from cardprof.results.folder import ResultFolder
from cardprof.results.result import Result

log = logging.getLogger(__name__)

_DAY_S = 86400


def _size(folder: Path) -> int:
    size = 0
    for path in folder.rglob("*"):
        with suppress(FileNotFoundError):  # A running session replaces its files.
            size += path.lstat().st_size if path.is_file() else 0
    return size


def retain(
    oldest_first: list[ResultFolder], running: Collection[str], retention: Retention, cache: Path
) -> None:
    """Removes the finished results that are too old, and the oldest of those beyond the size."""
    sizes = [_size(folder.path) if retention.max_size_mb else 0 for folder in oldest_first]
    excess = sum(sizes) - (retention.max_size_mb or 0) * 2**20
    for folder, size in zip(oldest_first, sizes, strict=True):
        if folder.manifest.session in running or folder.manifest.is_recording:
            continue
        age_days = (datetime.now(UTC) - folder.manifest.created).total_seconds() / _DAY_S
        if excess > 0 or age_days > (retention.max_age_days or age_days):
            shutil.rmtree(folder.path)
            drop_reference(cache, folder)
            excess -= size
            log.info("retention removed session %s", folder.manifest.session)


def resolve_again(folder: ResultFolder, settings: SearchSettings, cache: Path) -> ResultFolder:
    """Searches again for a stored result's names, and returns it as it is then."""
    with Result(folder.path, cache) as result:
        before = result.folder.manifest.unnamed_samples
        result.resolve(settings)
        with result.folder.changing():
            update_totals(result)
    if (now := result.folder.manifest.unnamed_samples) < before:
        log.info("session %s: %d more samples have names", folder.manifest.session, before - now)
    return result.folder


def may_improve(folder: ResultFolder, cache: Path) -> bool:
    """Returns whether new files might give the result more names or longer stacks."""
    with Result(folder.path, cache) as result:
        return any(
            card.names.explanations
            or (card.index.summary.unwound and card.index.summary.cut_stacks)
            for card in result.cards
        )

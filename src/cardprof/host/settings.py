"""The host's configuration file. docs/reference/configuration.md describes it."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from cardprof.common.config import YamlFile
from cardprof.common.errors import CardprofError
from cardprof.common.link import check_address
from cardprof.host.home import SYSTEM, Home
from cardprof.host.search_settings import KINDS, FirmwareImage, SearchDir, SearchSettings
from cardprof.host.store_settings import StoreSettings
from cardprof.host.store_terms import checked_labels, checked_url
from cardprof.host.typed_yaml import typed

_Positive = Annotated[float, Meta(gt=0)]
_CACHE_LIMIT_MB = 4096
DEFAULT_METRICS = "127.0.0.1:50053"


class Retention(Struct, forbid_unknown_fields=True):
    """The limits beyond which the daemon deletes its oldest results."""

    max_age_days: _Positive | None = None
    max_size_mb: _Positive | None = None


class _Folder(Struct, forbid_unknown_fields=True):
    path: str
    kind: str = ""


class _Firmware(Struct, forbid_unknown_fields=True):
    file: str
    start: int | str
    end: int | str | None = None
    size: int | str | None = None
    link_address: int | str | None = None


class _File(Struct, forbid_unknown_fields=True):
    search_dirs: list[str | _Folder] | str | dict[str, list[str] | str] = []
    firmware: list[_Firmware] = []
    debuginfod: list[str] | str = []
    listen: str = ""
    socket_group: str = ""
    max_sessions: Annotated[int, Meta(gt=0)] = 128
    give_up_after_s: _Positive = 3600
    retention: Retention = msgspec.field(default_factory=Retention)
    cache_limit_mb: _Positive = _CACHE_LIMIT_MB
    store: StoreSettings | None = None
    metrics: str | bool = True


@dataclass(frozen=True)
class Settings:
    """What the configuration file and the environment say, once it has been checked."""

    search: SearchSettings = field(default_factory=SearchSettings)
    listen: str = ""
    socket_group: str = ""
    max_sessions: int = 128
    give_up_after_s: float = 3600
    retention: Retention = field(default_factory=Retention)
    store: StoreSettings | None = None
    metrics: str = DEFAULT_METRICS  # Empty if none are served.

    @classmethod
    def read(cls, home: Home, named: Path | None = None) -> "Settings":
        """Reads the `named` file, or else the home's, which need not exist."""
        servers = tuple(os.environ.get("DEBUGINFOD_URLS", "").split())
        if not named and not home.config_file.exists():
            return cls(SearchSettings(debuginfod=servers))
        file, parsed = _parsed(named or home.config_file)
        if parsed.listen:
            _at(file, ["listen"], check_address, parsed.listen)
        if "DEBUGINFOD_URLS" not in os.environ:
            servers = tuple(_as_list(parsed.debuginfod))
        images = (
            _at(file, ["firmware", n], _image, file, entry)
            for n, entry in enumerate(parsed.firmware)
        )
        search = SearchSettings(_folders(file, parsed), tuple(images), servers)
        return cls(
            search,
            parsed.listen,
            parsed.socket_group,
            parsed.max_sessions,
            parsed.give_up_after_s,
            parsed.retention,
            parsed.store and _store(file, parsed.store),
            _at(file, ["metrics"], _metrics, parsed.metrics),
        )


def cache_limit_bytes(cache: Path) -> float:
    """Returns the limit in the config.yaml of the home that has this cache.

    All commands share a cache, so no --config changes its limit.
    """
    for home in (Home.of_user(), SYSTEM):
        if home.cache == cache and home.config_file.exists():
            return _parsed(home.config_file)[1].cache_limit_mb * 2**20
    return _CACHE_LIMIT_MB * 2**20


def _parsed(path: Path) -> tuple[YamlFile, _File]:
    file = YamlFile(path, as_typed=("store", "labels"))
    return file, typed(file, file.data, _File)


def _store(file: YamlFile, store: StoreSettings) -> StoreSettings:
    url = store.url if "://" in store.url or not store.url else str(file.resolve_path(store.url))
    store.url = _at(file, ["store", "url"], checked_url, url)
    _at(file, ["store", "labels"], checked_labels, store.labels.items())
    return store


def _metrics(given: str | bool) -> str:
    switches = {"true": DEFAULT_METRICS, "on": DEFAULT_METRICS, "false": "", "off": ""}
    word = str(given).strip()
    return switches[word.lower()] if word.lower() in switches else check_address(word)


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _at(file: YamlFile, where: list[str | int], make: Any, *arguments: Any) -> Any:
    """Returns `make(*arguments)`, and reports its error at this place in the file."""
    try:
        return make(*arguments)
    except CardprofError as error:
        raise file.error(where, str(error)) from None


def _folders(file: YamlFile, parsed: _File) -> tuple[SearchDir, ...]:
    """Returns the search directories.

    The file has a list of `[KIND=]DIR` or of `{kind, path}`, or else a list under each kind.
    """
    entries: list[tuple[str | int, str, str]] = []
    if isinstance(parsed.search_dirs, dict):
        entries = [
            (kind, kind, path)
            for kind, paths in parsed.search_dirs.items()
            for path in _as_list(paths)
        ]
    else:
        for n, entry in enumerate(_as_list(parsed.search_dirs)):
            if isinstance(entry, _Folder):
                entries.append((n, entry.kind, entry.path))
            elif match := re.fullmatch(r"(\w+)\s*=\s*(.*)", entry):
                entries.append((n, match[1], match[2]))
            else:
                entries.append((n, "", entry))

    def folder(kind: str, path: str) -> SearchDir:
        known = next((k for k in KINDS if k == kind.lower()), None)
        if kind and not known:
            raise CardprofError(
                f"{kind!r} is not a kind of search directory; use {', '.join(KINDS)}"
            )
        prefix = ""
        if known == "source" and "=" in path and not file.resolve_path(path).exists():
            prefix, path = map(str.strip, path.split("=", 1))
        return SearchDir(str(file.resolve_path(path)), known, prefix).checked()

    return tuple(
        _at(file, ["search_dirs", step], folder, kind, path) for step, kind, path in entries
    )


def _image(file: YamlFile, entry: _Firmware) -> FirmwareImage:
    if (entry.end is None) == (entry.size is None):
        raise CardprofError("give a firmware image either `end` or `size`")
    start = _address(entry.start)
    end = start + _address(entry.size) if entry.size is not None else _address(entry.end or 0)
    if not start < end < 1 << 64:
        raise CardprofError("a firmware image must end after its start")
    link = None if entry.link_address is None else _address(entry.link_address)
    return FirmwareImage(str(file.resolve_path(entry.file)), start, end, link)


def _address(value: int | str) -> int:
    try:
        if 0 <= (number := value if isinstance(value, int) else int(value, 0)) < 1 << 64:
            return number
    except ValueError:
        pass
    raise CardprofError(f"{value!r} is not an address, such as 0x80000000")

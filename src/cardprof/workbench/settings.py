"""What the user asks of a sweep, from flags or from a YAML file."""

import re
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct, field

from cardprof.common.config import YamlFile
from cardprof.common.errors import UsageError
from cardprof.host.typed_yaml import typed

SUFFIXES = (".yaml", ".yml")
Seconds = Annotated[float, Meta(gt=0, le=10**9)]
_Texts = str | list[str]
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")


class Settings(Struct):
    """The values are text, as flags give them. A list with commas is not yet split."""

    files: tuple[Path, ...] = ()
    kernels: tuple[str, ...] = ()
    source: Path | None = None  # In place of a saved launch's.
    arguments: tuple[str, ...] = ()  # NAME=VALUES, like the next two.
    defines: tuple[str, ...] = ()
    expected: tuple[str, ...] = ()
    global_sizes: tuple[str, ...] = ()
    local_sizes: tuple[str, ...] = ()
    shared: str | None = None
    conditions: tuple[str, ...] = ()
    include_dirs: tuple[Path, ...] = ()
    options: tuple[str, ...] = ()
    device: str | None = None
    budget_s: float | None = None
    timeout_s: float | None = None
    precision: float | None = None  # In percent.
    tolerance: float | None = None

    def __post_init__(self) -> None:
        paths = map(str, (*self.files, *self.include_dirs, self.source or ""))
        words = (*self.kernels, *self.options, self.device or "")
        faulty = [path for path in paths if "\0" in path] + list(filter(_NOT_TEXT.search, words))
        if faulty:
            raise UsageError(f"{faulty[0]!a} has a NUL, or a byte that is not UTF-8")

    def overridden(self, later: "Settings") -> "Settings":
        """Returns these settings with those of `later`, which replace any of the same name."""
        given = {k: v for k, v in msgspec.structs.asdict(later).items() if v not in (None, ())}
        for key in ("arguments", "defines", "expected"):
            by_name = {_name(each): each for each in (*getattr(self, key), *getattr(later, key))}
            given[key] = tuple(by_name.values())
        for key in ("conditions", "include_dirs", "options"):
            given[key] = getattr(self, key) + getattr(later, key)
        return msgspec.structs.replace(self, **given)


class _InFile(Struct, forbid_unknown_fields=True):
    files: _Texts = []
    kernels: _Texts = []
    source: str | None = None
    args: dict[str, _Texts] = {}
    defines: dict[str, _Texts] = {}
    expect: dict[str, str] = {}
    global_: _Texts = field(default=[], name="global")
    local: _Texts = []
    shared: str | None = None
    only: _Texts = []
    include: _Texts = []
    options: _Texts = []
    device: str | None = None
    budget: Seconds | None = None
    timeout: Seconds | None = None
    precision: Annotated[float, Meta(gt=0, le=100)] | None = None
    tolerance: Annotated[float, Meta(ge=0, le=10**9)] | None = None


def read(path: Path) -> Settings:
    """Returns a file's settings. Its paths start at its folder."""
    file = YamlFile(path, as_typed=())
    given = typed(file, file.data, _InFile)
    folder = path.parent

    def placed(value: str) -> str:
        """Returns an argument with the path in it, if any, made relative to the file."""
        kind, colon, name = value.rpartition(":")
        return f"{kind}{colon}{folder / name.strip()}" if name.lower().endswith(".npy") else value

    arguments = {name: ",".join(map(placed, _listed(each))) for name, each in given.args.items()}
    return Settings(
        files=tuple(folder / each for each in _listed(given.files)),
        kernels=_listed(given.kernels),
        source=folder / given.source if given.source else None,
        arguments=tuple(f"{name}={values}" for name, values in arguments.items()),
        defines=tuple(f"{name}={','.join(_listed(each))}" for name, each in given.defines.items()),
        expected=tuple(f"{name}={folder / each}" for name, each in given.expect.items()),
        global_sizes=_listed(given.global_),
        local_sizes=_listed(given.local),
        shared=given.shared,
        conditions=_listed(given.only),
        include_dirs=tuple(folder / each for each in _listed(given.include)),
        options=_listed(given.options),
        device=given.device,
        budget_s=given.budget,
        timeout_s=given.timeout,
        precision=given.precision,
        tolerance=given.tolerance,
    )


def _listed(texts: _Texts) -> tuple[str, ...]:
    return (texts,) if isinstance(texts, str) else tuple(texts)


def _name(assignment: str) -> str:
    return assignment.partition("=")[0].strip()

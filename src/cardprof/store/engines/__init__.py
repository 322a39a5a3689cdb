"""The engines that run a query's SQL. Each is a module with a class `Engine`."""

import importlib
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol, cast

if TYPE_CHECKING:
    from cardprof.store.place import Place

NAMES = ("duckdb", "spark")


class Engine(Protocol):
    cards_at_once: int | None  # How many cards' samples to add up in one run. None means all.

    def run(
        self, sql: str, table: str, names: Sequence[str], parameters: Mapping[str, object]
    ) -> Any:
        """Returns the answer as an Arrow table, or raises StoreError.

        The SQL reads the view `parts`, which is these files of a table, with `card` and `session`
        as text. It spells a parameter `:name`.
        """

    def close(self) -> None: ...


def opened(name: str, place: "Place") -> Engine:
    return cast(Engine, importlib.import_module(f"{__name__}.{name}").Engine(place))

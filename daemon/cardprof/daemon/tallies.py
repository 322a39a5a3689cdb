"""The daemon's figures since its start, by card. `metrics.py` serves them."""

import threading
from collections import defaultdict

SAMPLES, LOST_SAMPLES = "samples", "lost samples"
STORED_WINDOWS, DROPPED_WINDOWS = "stored windows", "dropped windows"
STORED_UNTIL = "stored until"  # In seconds since 1970.
STORE_UP = "store up"  # It is of no card.

_lock = threading.Lock()
_values: dict[str, dict[str, float]] = defaultdict(dict)


def add(name: str, card: str, amount: float = 1) -> None:
    with _lock:
        _values[name][card] = _values[name].get(card, 0) + amount


def put(name: str, card: str, value: float) -> None:
    with _lock:
        _values[name][card] = value


def by_card(name: str) -> dict[str, float]:
    with _lock:
        return dict(_values[name])

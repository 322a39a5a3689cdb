"""The section `store` of the configuration file. docs/guide/fleet.md describes it."""

from typing import Annotated

from msgspec import Meta, Struct

DEFAULT_COMPACT_MINUTES = 60.0
_Positive = Annotated[float, Meta(gt=0)]


class StoreSettings(Struct, forbid_unknown_fields=True):
    url: str
    window_s: Annotated[float, Meta(ge=0.1, le=3600)] = 60
    frequency_hz: Annotated[int, Meta(ge=1, le=10**6)] = 19
    labels: dict[str, str] = {}
    cards: list[str] = []  # None means all.
    cgroup: str = ""  # Without one, every process is recorded.
    trace: bool = True
    max_age_days: _Positive | None = None
    max_size_mb: _Positive | None = None
    compact_minutes: Annotated[float, Meta(ge=0, le=1440)] = DEFAULT_COMPACT_MINUTES

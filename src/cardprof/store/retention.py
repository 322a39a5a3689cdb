"""Deletes a store's oldest windows, by their age and by the store's size."""

from collections import Counter

from cardprof.store import leases
from cardprof.store.parts import TABLES, Part
from cardprof.store.place import Place
from cardprof.store.times import now_ms

_DAY_MS = 86400_000


def retain(place: Place, max_age_days: float | None, max_size_mb: float | None) -> None:
    """Deletes whole parts, and no other files. It stops for any reader."""
    if not (max_age_days or max_size_mb):
        return
    sizes: Counter[Part] = Counter()
    for table in TABLES:
        for name, size in place.listed(table).items():
            if part := Part.named(name):
                sizes[part] += size
    excess = sizes.total() - max_size_mb * 2**20 if max_size_mb else 0
    oldest_ms = now_ms() - max_age_days * _DAY_MS if max_age_days else 0
    for part in sorted(sizes, key=lambda part: part.end_ms):
        if (excess <= 0 and part.end_ms >= oldest_ms) or leases.is_any_held(place):
            return
        for table in reversed(TABLES):  # With its first file gone, the part counts no more.
            place.delete(part.name(table))
        excess -= sizes[part]

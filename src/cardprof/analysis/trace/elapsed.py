"""Splits the whole of the selected time by what each device did in it."""

import numpy as np

from cardprof.analysis.select.selection import Selection
from cardprof.analysis.select.spans import to_session_ns
from cardprof.analysis.table import Column, Row, Table, Unit
from cardprof.analysis.timeline.lanes import length_ns
from cardprof.analysis.trace import devices
from cardprof.results.result import Result

_COLUMNS = [
    Column("share", "Share", Unit.SHARE),
    Column("ns", "Time", Unit.NANOSECONDS),
    Column("part", "Part"),
    Column("device", "Device"),
]


def elapsed(result: Result, selection: Selection) -> Table:
    """Returns the parts of each device, whose shares add up to 1."""
    end_ns = length_ns(result)
    first_ns, last_ns = (round(min(ns, end_ns)) for ns in selection.time_ns or (0, end_ns))
    used, rows = devices.devices(result, selection), list[Row]()
    is_narrow = bool(selection.patterns.keys() - {"card"})
    for row in used.rows:
        card = next(card for card in result.cards if card.entry.name == row["card"])
        life = devices.lifetimes(card)[card.index.trace.lists.texts.index(row["device"])]
        began_ns, ended_ns = np.clip(
            to_session_ns(card, np.array(life)), first_ns, last_ns
        ).tolist()
        parts = {"before its first command": began_ns - first_ns}
        parts |= {use: row[f"{use}_ns"] for use in devices.USES}
        parts["after its last command"] = last_ns - ended_ns
        rest_ns = last_ns - first_ns - sum(parts.values())
        # Two clocks' rates differ a little, which leaves a rest that is no time at all.
        if rest_ns > (last_ns - first_ns) / 1000:
            parts["not selected" if is_narrow else "not recorded"] = rest_ns
        whole_ns = sum(parts.values())
        names = {"card": row["card"], "device": row["device"]}
        rows += [
            names | {"part": part, "ns": ns, "share": ns / whole_ns}
            for part, ns in parts.items()
            if ns > 0
        ]
    return Table(_COLUMNS, rows, used.notes)

"""Adds a recording to an existing result, as one more card."""

import shutil
from pathlib import Path

from cardprof.common.private import open_private
from cardprof.daemon.sessions.session import update_totals
from cardprof.host.home import Home
from cardprof.results.folder import ResultFolder
from cardprof.results.result import Result


def move_card(recording: Path, result: Path, name: str = "", round_trips: bytes = b"") -> None:
    """Moves the one card of `recording` into `result`, and removes what is left of it.

    `round_trips` put its clock on that of the result's other cards.
    """
    source, target = ResultFolder.open(recording), ResultFolder.open(result)
    with target.changing() as manifest:
        number, entry = len(manifest.cards), source.manifest.cards[0]
        entry.name = name or entry.name
        while any(card.name == entry.name for card in manifest.cards):
            entry.name += "+"
        for part in (ResultFolder.raw, ResultFolder.index, ResultFolder.found):
            if (old := part(source, 0)) and old.exists() and (new := part(target, number)):
                new.parent.mkdir(0o700, exist_ok=True)
                shutil.move(old, new)
        if round_trips:
            with open_private(target.clock(number), "wb") as file:
                file.write(round_trips)
        manifest.cards.append(entry)
    shutil.rmtree(recording)
    with Result(result, Home.of_user().cache) as opened, opened.folder.changing():
        update_totals(opened)

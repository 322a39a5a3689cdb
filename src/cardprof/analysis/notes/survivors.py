"""Names the descendants that outlived a launched program, and says what became of them."""

from collections.abc import Iterator

from cardprof.analysis.notes.wording import was_or_were
from cardprof.common.text import counted
from cardprof.results.index.summary import Survivor

_MOST_NAMES = 5
_FATES = {
    "left running": "left running",
    "killed": "then killed with the program's process group",
    "unknown": "still running when the session ended",
}


def survivor_notes(survivors: list[Survivor]) -> Iterator[str]:
    for fate, words in _FATES.items():
        if alike := [survivor for survivor in survivors if survivor.fate == fate]:
            yield f"{_listed(alike)} outlived the program, and {was_or_were(len(alike))} {words}."
    if presumed := [survivor for survivor in survivors if survivor.is_presumed]:
        yield (
            f"Linux hid who started {_listed(presumed)}. The name, user and time of start suggest "
            "that the program did."
        )
    if survivors:
        yield (
            "Nothing is recorded after the program's end. To see the rest, make the program wait "
            "for its children, or tell a daemon to stay in the foreground."
        )


def _listed(survivors: list[Survivor]) -> str:
    names = [f"{survivor.name} (pid {survivor.pid})" for survivor in survivors[:_MOST_NAMES]]
    if (more := len(survivors) - _MOST_NAMES) > 0:
        names.append(f"{counted(more, 'other')}, which `cardprof info --format json` lists,")
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))

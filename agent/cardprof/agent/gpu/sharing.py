"""Says whether a session had its GPUs to itself, from lists of the processes on them."""

from collections.abc import Iterator, Sequence, Set
from typing import NamedTuple

_MOST_PIDS = 4
_EFFECT = "A GPU runs one process at a time, so the device's times here"


class Users(NamedTuple):
    """The processes on one GPU at one moment, as its driver numbers them."""

    device: str
    present: frozenset[int]  # They have a context on it.
    working: frozenset[int]  # Those of them that the driver has just seen to work.


def notes(seen: Sequence[Users], session: Set[int]) -> Iterator[str]:
    """Yields a note for each shared GPU. `session` has its processes that loaded a GPU's driver."""
    is_numbered_alike = any(each.present & session for each in seen)
    for device in dict.fromkeys(each.device for each in seen):
        moments = [each for each in seen if each.device == device]
        if is_numbered_alike:
            yield from _named(device, [each for each in moments if each.present & session], session)
        elif (most := max(len(each.present) for each in moments)) > len(session):
            # In a container the driver numbers processes differently.
            yield (
                f"{most} processes were on {device} at once, and this session had only "
                f"{len(session)}. {_EFFECT} may include the others' turns."
            )


def _named(device: str, moments: list[Users], session: Set[int]) -> Iterator[str]:
    if others := {pid for each in moments for pid in each.working - session}:
        yield (
            f"{device} was shared: {_listed(others)} worked on it too. {_EFFECT} include waits for "
            "that work. Use a GPU that is free."
        )
    elif others := {pid for each in moments for pid in each.present - session}:
        yield (
            f"{device} was shared: {_listed(others)} had a context on it too, and seemed idle. "
            "Work that was too brief to be seen would have lengthened the device's times here."
        )
    if (most := max((len(each.working & session) for each in moments), default=0)) > 1:
        yield (
            f"{most} of this session's processes worked on {device} in the same second. {_EFFECT} "
            "may include their waits for each other."
        )


def _listed(pids: Set[int]) -> str:
    shown = ", ".join(map(str, sorted(pids)[:_MOST_PIDS]))
    if len(pids) == 1:
        return f"another process ({shown})"
    return f"{len(pids)} other processes ({shown}{', ...' if len(pids) > _MOST_PIDS else ''})"

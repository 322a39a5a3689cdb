"""Splits the metrics of gpu-kernels into *sets*, each of which one launch of a kernel gives."""

from collections.abc import Callable, Sequence

from cardprof.agent.gpu.nvidia.metrics import Chip
from cardprof.common.errors import CardprofError
from cardprof.common.gpu_analyses import MAX_METRICS
from cardprof.common.nvidia import cupti, kernel_metrics

_MOST_SETS = 32  # As in shims/cuda/ranges.h.


def of_asked(chip: Chip, asked: Sequence[str]) -> list[list[str]]:
    """Returns sets for metrics that `Chip.spelt` has spelt, or raises if one cannot be read."""
    if len(asked) > MAX_METRICS:
        raise CardprofError(f"a session takes at most {MAX_METRICS} GPU metrics")
    sets: list[list[str]] = []
    for name in asked:
        if _add(chip, sets, (name,)):
            continue
        if not (passes := chip.passes([name])):
            raise CardprofError(chip.unknown(name))
        raise CardprofError(
            f"{name} needs {max(passes, 2)} passes over one launch, and cardprof never runs a "
            "kernel twice; give the counters that it is made of"
        )
    if len(sets) > _MOST_SETS:
        raise CardprofError(f"these metrics need over {_MOST_SETS} launches; give fewer")
    return sets


def of_defaults(chip: Chip, note: Callable[[str], None]) -> list[list[str]]:
    sets: list[list[str]] = []
    left_out = [
        title
        for title, group in kernel_metrics.GROUPS.items()
        if not any(_add(chip, sets, spelling) for spelling in chip.spellings(group))
    ]
    if left_out:
        note(
            f"This GPU has no counter of {' or '.join(left_out)} that one launch gives, so those "
            "figures are left empty."
        )
    return sets


def _add(chip: Chip, sets: list[list[str]], group: Sequence[str]) -> bool:
    """Puts a group into the first set that has room, and returns whether any could have."""
    for place, names in enumerate([*sets, [*cupti.ALWAYS, kernel_metrics.DURATION]]):
        if chip.passes(together := list(dict.fromkeys([*names, *group]))) == 1:
            sets[place : place + 1] = [together]
            return True
    return False

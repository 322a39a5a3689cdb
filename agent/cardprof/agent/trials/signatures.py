"""Finds out, before any launch, whether a job's kernels exist and its arguments fit them."""

from collections.abc import Callable
from contextlib import suppress
from itertools import islice

from cardprof.agent.trials.device import NoSuchKernel, TrialFailed
from cardprof.common.errors import CardprofError
from cardprof.proto.trials_pb2 import Job, Mismatch, Trial

_TRIED = 4  # Of a kernel's sets of defines, so many may fail to build before it is passed over.
Pair = tuple[int, str]  # A source's number, and a kernel's name.


class Mismatched(Exception):
    def __init__(self, mismatch: Mismatch) -> None:
        self.mismatch = mismatch


def absent_kernels(job: Job, signature: Callable[[Trial], Mismatch]) -> set[Pair]:
    """Returns the kernels that are only in other files. Raises Mismatched or CardprofError."""
    builds: dict[Pair, dict[str, Trial]] = {}
    for trial in (trial for trial in job.trials if not trial.fault):
        builds.setdefault((trial.source, trial.kernel), {}).setdefault(str(trial.defines), trial)
    absent: dict[Pair, str] = {}
    found: list[Mismatch] = []
    for pair, by_defines in builds.items():
        for trial in islice(by_defines.values(), _TRIED):
            with suppress(TrialFailed):
                try:
                    found.append(signature(trial))
                    absent.pop(pair, None)
                    break
                except NoSuchKernel as error:
                    absent[pair] = str(error)
    present = builds.keys() - absent.keys()
    for (source, kernel), reason in absent.items():
        is_elsewhere = any(kernel == other for _, other in present)
        if not (is_elsewhere and any(source == other for other, _ in present)):
            raise CardprofError(reason)
    is_complete = len(found) == len(present)
    for mismatch in found:
        of_none = [name for name in mismatch.unknown if all(name in m.unknown for m in found)]
        mismatch.unknown[:] = of_none if is_complete else []
        if mismatch.missing or mismatch.unknown or mismatch.lacks_global_size:
            raise Mismatched(mismatch)
    return set(absent)

"""What a result keeps of a sweep: the reports of its runs, in the order in which they came."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from cardprof.common.errors import CardprofError
from cardprof.common.private import make_private_folder, open_private
from cardprof.common.trials import reports
from cardprof.proto.trials_pb2 import Outcome, Report, Sweep
from cardprof.results.layout import SWEEP, SWEEP_REPORTS


@dataclass
class SweepState:
    """All that the reports so far add up to."""

    sweep: Sweep = field(default_factory=Sweep)
    devices: list[str] = field(default_factory=list)
    outcomes: dict[int, Outcome] = field(default_factory=dict)  # By trial.
    notes: list[str] = field(default_factory=list)
    profiled: set[int] = field(default_factory=set)

    def add(self, report: Report) -> None:
        match report.WhichOneof("kind"):
            case "sweep":
                self.sweep = report.sweep
            case "device" if report.device not in self.devices:
                self.devices.append(report.device)
            case "outcome":
                self.outcomes[report.outcome.trial.number] = report.outcome
            case "note" if report.note not in self.notes:
                self.notes.append(report.note)
            case "profiled":
                self.profiled.add(report.profiled)


def read(result: Path) -> SweepState | None:
    """Returns None for a result that is no sweep's."""
    if not (result / SWEEP_REPORTS).is_file():
        return None
    state = SweepState()
    with (result / SWEEP_REPORTS).open("rb") as file:
        for report in filter(None, map(reports.from_line, file)):
            state.add(report)
    return state


@contextmanager
def locked(result: Path) -> Iterator[None]:
    """Keeps a second sweep out of the result, which can be read meanwhile."""
    make_private_folder(result / SWEEP)
    descriptor = os.open(result / SWEEP, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise CardprofError(f"a sweep is still running in {result}; wait for it") from None
        yield
    finally:
        os.close(descriptor)


def append(result: Path, report: Report) -> None:
    with open_private(result / SWEEP_REPORTS, "ab") as file:
        # The line before may have been cut short.
        file.write(b"\n" + reports.as_line(report).rstrip())

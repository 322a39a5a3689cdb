"""Where jobs run, and how to run one on this machine."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from cardprof.common.environment import original_environment
from cardprof.common.errors import CardprofError
from cardprof.common.helper_process import Helper
from cardprof.common.trials import RUNNER

OnOutput = Callable[[bytes], None]


class Stage(Protocol):
    """Runs a job under an agent. Both methods raise KeyboardInterrupt after a user's stop."""

    @property
    def card(self) -> str | None:
        """The card's name. None stands for this machine."""

    @property
    def measures_launches(self) -> bool:
        """Whether a recording spends some launches on reading their counters."""

    def check(self) -> None:
        """Raises CardprofError at once if the jobs could not be recorded as asked."""

    def run_on_card(self, job: Path, on_output: OnOutput) -> None:
        """Runs the job without measuring it."""

    def record(self, job: Path, on_output: OnOutput, result: Path) -> None:
        """Records the job's capture ranges, and adds the recording to an existing result."""


def run_here(job: Path, on_output: OnOutput) -> None:
    """Runs a job with no agent, so that it needs no right to sample."""
    with Helper(RUNNER, str(job), env=original_environment()) as runner:
        assert runner.stdout
        try:
            for line in runner.stdout:
                on_output(line)
            runner.wait()
        finally:
            with suppress(ProcessLookupError):
                runner.kill()
        if runner.returncode:
            raise CardprofError(f"the runner of trials ended with {runner.how_it_ended()}")

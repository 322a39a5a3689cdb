"""What the agent needs from a vendor of GPUs."""

from collections.abc import Callable, Iterable, Mapping
from typing import Protocol

from cardprof.agent.launch.launcher import Surroundings
from cardprof.agent.spool.journal import Journal
from cardprof.proto.agent_pb2 import Check, EventList, Plan


class GpuSampler(Protocol):
    """Samples the GPUs for one session."""

    variables: dict[bytes, bytes]  # What the program needs in its environment to be sampled.

    def relay(self, is_on: Callable[[], bool]) -> None:
        """Starts to add notes to the journal, and readings while `is_on`. The header is written."""

    def finish(self) -> None:
        """Adds the last readings and releases the GPUs. It may be called twice."""


class Vendor(Protocol):
    name: str  # That of its folder, here and on the host.
    shims: Mapping[str, str]  # By the variable that makes a program load it: the library's file.
    driver_libraries: tuple[bytes, ...]  # A program that uses its GPUs loads a file named so.
    users_helper: str  # The module that prints `sharing.Users`, a line of JSON each.

    def has_driver(self) -> bool:
        """Returns whether this card has the vendor's driver. It loads no library."""

    def variables(
        self, environment: Mapping[bytes, bytes], program: bytes, directory: bytes
    ) -> dict[bytes, bytes]:
        """Returns the other variables that the shims need in this program."""

    def line_variables(self, environment: Mapping[bytes, bytes]) -> dict[bytes, bytes]:
        """Returns the variables that give kernels lines, which only `--jit-lines` sets."""

    def checks(self, surroundings: Surroundings) -> Iterable[Check]:
        """Returns its lines of `cardprof doctor`."""

    def events(self, pattern: str, surroundings: Surroundings) -> EventList:
        """Returns its metrics for `cardprof events`."""

    def sampler(
        self,
        plan: Plan,
        environment: Mapping[bytes, bytes],
        surroundings: Surroundings,
        journal: Journal,
    ) -> GpuSampler:
        """Reserves the GPUs and completes `plan.gpu`, or raises before the program starts."""

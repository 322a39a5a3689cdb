"""The list of vendors, and what the agent asks of all of them together."""

from collections.abc import Iterator, Mapping

from cardprof.agent.gpu.interface import GpuSampler, Vendor
from cardprof.agent.gpu.nvidia.vendor import Nvidia
from cardprof.agent.launch.launcher import Surroundings
from cardprof.agent.spool.journal import Journal
from cardprof.proto.agent_pb2 import Check, EventList, Plan

VENDORS: tuple[Vendor, ...] = (Nvidia(),)

# By the variable that makes a program load it: a shim's file.
SHIMS = {variable: shim for vendor in VENDORS for variable, shim in vendor.shims.items()}


def variables(
    environment: Mapping[bytes, bytes], program: bytes, directory: bytes
) -> dict[bytes, bytes]:
    """Returns the variables that the shims need in this program, beside those of `SHIMS`."""
    found: dict[bytes, bytes] = {}
    for vendor in VENDORS:
        found |= vendor.variables(environment, program, directory)
    return found


def line_variables(environment: Mapping[bytes, bytes]) -> dict[bytes, bytes]:
    """Returns what `--jit-lines` sets for the vendors whose drivers are here."""
    found: dict[bytes, bytes] = {}
    for vendor in _with_driver():
        found |= vendor.line_variables(environment)
    return found


def of_driver(path: bytes) -> Vendor | None:
    """Returns the vendor whose GPUs a program uses if it loads this file."""
    name = path.rpartition(b"/")[2]
    return next((vendor for vendor in VENDORS if name.startswith(vendor.driver_libraries)), None)


def checks(surroundings: Surroundings) -> Iterator[Check]:
    """Yields the lines of `cardprof doctor` for each vendor whose driver is here."""
    for vendor in _with_driver():
        yield from vendor.checks(surroundings)


def events(pattern: str, surroundings: Surroundings) -> EventList:
    """Returns the GPUs' metrics that match. The pattern "gpu" also says why there are none."""
    vendors = _with_driver()
    if not vendors and pattern == "gpu":
        vendors = VENDORS
    answer = EventList()
    for vendor in vendors:
        answer.MergeFrom(vendor.events(pattern, surroundings))
    return answer


def sampler(
    plan: Plan, environment: Mapping[bytes, bytes], surroundings: Surroundings, journal: Journal
) -> GpuSampler:
    """Returns the sampler of the first vendor whose driver is here, and completes `plan.gpu`.

    Without any driver, the first vendor is asked all the same, and says what is missing.
    """
    vendor = (_with_driver() or VENDORS)[0]
    plan.gpu.vendor = vendor.name
    return vendor.sampler(plan, environment, surroundings, journal)


def _with_driver() -> tuple[Vendor, ...]:
    return tuple(vendor for vendor in VENDORS if vendor.has_driver())

"""Says why a process that loaded a device's driver has no trace."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator

from cardprof.common import runtimes, vendors
from cardprof.common.text import counted, text
from cardprof.results.process_history import Image, ProcessHistory

_OPENCL_DRIVERS = "pocl|intelocl|amdocl(64)?|igdrcl|MesaOpenCL|RusticlOpenCL"
_LOADER = re.compile(rb"/libOpenCL[-.][^/]*$")
_SHIM = re.compile(re.escape(runtimes.OPENCL_LIBRARY.encode()) + b"$")
_PREPARED = re.compile(rb"/libcardprof_python\.so$")


def notes(
    history: ProcessHistory,
    traced: Collection[Image],
    logged: Collection[Image],
    target: str,
    injected: bool,
) -> Iterator[str]:
    """Yields a note for each reason.

    `traced` are the images that have OpenCL calls, and `logged` those that have any log.
    """
    drivers = "|".join([_OPENCL_DRIVERS, *(vendor.opencl_driver for vendor in vendors.every())])
    with_opencl = history.images_that_loaded(re.compile(f"/lib({drivers})[-.][^/]*$".encode()))
    no_shims = _why_no_shims(target, injected)
    if target != "launch":  # A prepared process has a log unless it has not used its device yet.
        traced = {*traced, *logged, *history.images_that_loaded(_PREPARED)}
    pids_by_reason: dict[str, set[int]] = defaultdict(set)
    if untraced := sorted(with_opencl.keys() - traced):
        with_shim, loaders = map(history.images_that_loaded, (_SHIM, _LOADER))
        for image in untraced:
            reason = no_shims or _why_no_calls(image in with_shim, loaders.get(image))
            pids_by_reason[reason].add(image.pid)
    for reason, pids in pids_by_reason.items():
        more = f" and {counted(len(pids) - 1, 'other')}" if len(pids) > 1 else ""
        yield f"Process {min(pids)}{more} used OpenCL, but nothing was traced: {reason}."
    # Many programs load a GPU's driver and never start it, so only this case is sure.
    for vendor in vendors.every() if no_shims else ():
        driver = re.compile(rf"/lib({vendor.driver})\.so[^/]*$".encode())
        if images := history.images_that_loaded(driver).keys() - {*with_opencl, *traced}:
            pid = min(image.pid for image in images)
            yield f"Process {pid} loaded {vendor.api_title}, but nothing was traced: {no_shims}."


def _why_no_shims(target: str, injected: bool) -> str:
    """Returns why the session loaded no shims, which is empty if it did."""
    if target != "launch":
        return (
            "it was not prepared. Start it with `cardprof run -- COMMAND`, or with the variables "
            "that `cardprof-agent --print-env` prints"
        )
    return "" if injected else "--no-inject keeps the shim out"


def _why_no_calls(has_shim: bool, loader: bytes | None) -> str:
    if has_shim:
        return (
            "the shim was loaded but wrote nothing. It needs the variable "
            f"{runtimes.SESSION_VARIABLE}, and memfd_create"
        )
    if loader is None:
        return "it calls its driver directly. Link it with -lOpenCL"
    path = text(loader)
    return (
        f"{path} did not load the shim. If that loader has no layers, add --env "
        f"{runtimes.LOADER_VARIABLE}={path}. Otherwise the process lost OPENCL_LAYERS, or "
        "cannot see the file that it names"
    )

"""What `cardprof doctor` asks of a card: can it sample, name and spool?"""

import ctypes
import glob
import os
import shutil
from collections.abc import Iterator
from contextlib import suppress

from cardprof.agent import system_calls
from cardprof.agent.gpu import vendors
from cardprof.agent.launch.launcher import Surroundings
from cardprof.agent.perf.event_attributes import MAX_STACK_BYTES
from cardprof.agent.perf.event_trial import EVERY_PROCESS, refusal
from cardprof.agent.perf.events import Events
from cardprof.agent.processes.pid_namespace import sees_every_process
from cardprof.agent.processes.users import User, acting_as
from cardprof.agent.settings import Settings
from cardprof.common import runtimes
from cardprof.common.errors import CardprofError
from cardprof.common.native import native_path
from cardprof.common.perf_abi import Attributes, EventType, Flag
from cardprof.proto.agent_pb2 import Check, Plan

_SYS_PTRACE = 1 << 19
_LEAST_SPOOL_BYTES = 64 << 20


def run(settings: Settings, surroundings: Surroundings) -> list[Check]:
    """Returns this card's lines of `cardprof doctor`."""
    return [
        *_sampling(settings),
        _attaching(settings),
        _launching(settings, surroundings),
        _jit(surroundings),
        *vendors.checks(surroundings),
        _spool(settings),
    ]


def _check(name: str, is_fine: bool, detail_if_fine: str, detail_if_not: str, fix: str) -> Check:
    if is_fine:
        return Check(name=name, detail=detail_if_fine)
    return Check(name=name, status=Check.WARNING, detail=detail_if_not, fix=fix)


def _sampling(settings: Settings) -> Iterator[Check]:
    try:
        events = Events(Plan(call_graph=Plan.SPARSE), lambda _: None)
        events.close()
    except CardprofError as error:
        detail, _, fix = str(error).rpartition("; ")
        yield Check(name="privileges", status=Check.FAILED, detail=detail or fix, fix=fix)
        return
    default = events.sampled_choices[0]
    with_linux = not default.attributes.flags & Flag.EXCLUDE_KERNEL
    yield _check(
        "privileges",
        with_linux,
        "may sample programs and Linux",
        "may sample only user space",
        "run `sudo sysctl kernel.perf_event_paranoid=1`, or give the agent CAP_PERFMON",
    )
    if with_linux:
        yield _check(
            "Linux symbols",
            _sees_kallsyms(),
            "kallsyms has addresses",
            "kallsyms hides its addresses",
            "give the agent CAP_SYSLOG, and set kernel.kptr_restrict to 0 or 1",
        )
    yield _check(
        "PMU",
        "cycles" in default.name,
        "samples hardware cycles",
        "no hardware counter can sample cycles, so sessions use cpu-clock",
        "in a virtual machine, expose the PMU; on a board, enable its PMU driver and interrupt",
    )
    yield _check(
        "loss counting",
        events.counts_losses,
        "Linux counts every lost sample",
        "lost samples are only partly counted",
        "use Linux 6.0 or later",
    )
    copied = default.attributes.user_stack_bytes
    yield _check(
        "stacks",
        copied == MAX_STACK_BYTES,
        "each sample sees 64 KB of the stack, so no frame pointers are needed",
        f"each sample sees only {copied >> 10} KB of the stack, and needs frame pointers beyond",
        "end other profilers, or raise `ulimit -l` (LimitMEMLOCK for a service)",
    )
    yield _whole_cpus(settings)


def _whole_cpus(settings: Settings) -> Check:
    if not settings.allow_all:
        return Check(name="whole CPUs", detail="--all is switched off by allow_all")
    allowed, refused = "for --all and for short threads", "--all fails, and short threads"
    limit = ""
    if not sees_every_process():
        allowed, refused = "for short threads", "short threads"
        limit = "; --all covers only the agent's PID namespace"
    return _check(
        "whole CPUs",
        not refusal(Attributes(type=EventType.SOFTWARE), EVERY_PROCESS),
        f"may sample whole CPUs, {allowed}{limit}",
        f"may not sample whole CPUs, so {refused} show as [unsampled]{limit}",
        "run `sudo sysctl kernel.perf_event_paranoid=0`, or give the agent CAP_PERFMON",
    )


def _sees_kallsyms() -> bool:
    with suppress(OSError), open("/proc/kallsyms", "rb") as file:
        return any(line.split()[1] in b"tT" and int(line.split()[0], 16) for line in file)
    return False


def _attaching(settings: Settings) -> Check:
    if not settings.allow_attach:
        return Check(name="attaching", detail="--pid is switched off by allow_attach")
    return _check(
        "attaching",
        bool(system_calls.thread_capabilities()[0] & _SYS_PTRACE),
        "may attach to any user's process",
        "may attach only to its own user's processes",
        "for others, give the agent CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH",
    )


def _launching(settings: Settings, surroundings: Surroundings) -> Check:
    """Checks that the launcher starts, and lets it go before it runs anything."""
    program = surroundings.launch([b"true"])
    try:
        program.wait_until_ready()
    except CardprofError as error:
        detail, _, fix = str(error).partition("; ")
        fix = fix or "correct `directory` in the agent's configuration"
        return Check(name="launching", status=Check.FAILED, detail=detail, fix=fix)
    finally:
        program.wait()
        program.process.communicate()
    uid = (surroundings.user or User.current()).uid
    return _check(
        "launching",
        bool(surroundings.user) or not settings.credentials,
        f"programs run as uid {uid}",
        "programs run as the agent's own user, and can read its key",
        "set run_as in the agent's configuration",
    )


def _jit(surroundings: Surroundings) -> Check:
    try:
        collector = native_path(runtimes.COLLECTOR_LIBRARY)
        ctypes.CDLL(collector)
        with acting_as(surroundings.user or User.current()):
            os.close(os.open(collector, os.O_RDONLY))
    except (OSError, CardprofError) as error:
        detail = f"programs cannot load the collector: {error}"
        fix = "install the agent where the run_as user can read it"
        return Check(name="JIT runtimes", status=Check.FAILED, detail=detail, fix=fix)
    path = os.fsdecode(surroundings.environment.get(b"PATH", b""))
    found = [
        f"OpenCL ({os.path.basename(icd)[:-4]})" for icd in glob.glob("/etc/OpenCL/vendors/*.icd")
    ]
    found += [name for name in ("node", "java") if shutil.which(name, path=path)]
    ours = os.fsencode(collector)
    taken = [
        name
        for name in runtimes.COLLECTOR_VARIABLES
        if surroundings.environment.get(name.encode(), ours) != ours
    ]
    return _check(
        "JIT runtimes",
        not taken,
        f"the collector loads; installed system-wide: {', '.join(sorted(found)) or 'none'}",
        f"{' and '.join(taken)} names another collector",
        "unset it",
    )


def _spool(settings: Settings) -> Check:
    free = shutil.disk_usage(settings.spool).free
    detail = f"{free >> 20:,} MiB free, for a limit of {settings.spool_limit_mb:,} MiB a session"
    check = _check(
        "spool",
        free >= settings.spool_limit_mb << 20,
        detail,
        detail,
        f"free some space at {settings.spool}, move `spool`, or lower spool_limit_mb",
    )
    if check.status and free < _LEAST_SPOOL_BYTES:
        check.status = Check.FAILED
    return check

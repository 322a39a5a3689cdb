"""Says why code has no name, and what would give it one."""

import shlex

from cardprof.common import runtimes
from cardprof.common.runtimes.kernel_compilers import INTEL_OPENCL, NUMBA
from cardprof.common.runtimes.runtime import NAMING, Runtime
from cardprof.common.text import text
from cardprof.symbols.model import Attempt, Explanation, Kind, Module, ProcessFacts, Way
from cardprof.symbols.search.search import DAMAGED, WRONG_BUILD, Found

_RESOLVE = "`cardprof resolve RESULT --search-dir {kind}=DIR`"
_FIRMWARE = "if firmware runs there, give its file and range under `firmware` in the configuration"
_COLLECTOR = " ".join(f"{name}=COLLECTOR" for name in runtimes.COLLECTOR_VARIABLES)
# The variables that make these runtimes announce code also change that code. So by default their
# names come from GDB's interface.
_FIXES_WITHOUT_VARIABLES = {
    INTEL_OPENCL.name: (
        "cardprof's OpenCL layer names the kernels of Intel's OpenCL runtime: let `cardprof "
        "record` launch the program, or start it with the variables from `cardprof-agent "
        "--print-env`; without the layer the agent polls the process's memory, and misses programs "
        "that live for under 10 ms"
    ),
    NUMBA.name: (
        "the agent reads numba's code from the process's memory every 10 ms, so it needs "
        "permission (CAP_SYS_PTRACE) and misses code compiled just before the process ends; "
        "`cardprof record --jit-lines` has numba announce it instead"
    ),
}


def for_file(
    module: Module, found: Found, addresses_known: bool = True, is_located: bool = True
) -> Explanation:
    """Explains an unnamed address in a program, a library, Linux or a Linux module."""
    kind = "runtime" if module.kind == Kind.FILE else "firmware"
    if module.is_dynamic:
        kind = "dynamic"
    resolve = _RESOLVE.format(kind=kind)
    name, build = text(module.file_name), module.identity or found.assumed_build
    fix = f"put {name} of build {build}, or its debug file, in a folder and run {resolve}"
    if module.kind == Kind.LINUX:
        fix = f"put this Linux's vmlinux or System.map in a folder and run {resolve}"
    detail = f" ({module.problem})" if module.problem else ""
    if module.kind == Kind.LINUX and not module.anchor_address:
        reason = "hidden: the card hid Linux's addresses, so where KASLR placed it is unknown"
        fix = "give the agent CAP_SYSLOG and set kernel.kptr_restrict to 0 or 1, then record again"
    elif not build and module.kind != Kind.LINUX:
        reason = f"unidentified: which build of {name} ran is unknown{detail}"
        fix = "link it with `-Wl,--build-id` and record again (with perf, add `--buildid-mmap`)"
        if module.kind == Kind.FILE:
            file = shlex.quote(text(bytes(found.assumable))) if found.assumable else "FILE"
            fix = (
                f"if you are sure that {file} is the very file that ran, run `cardprof resolve "
                f"RESULT --assume {file}`; otherwise {fix}"
            )
    elif found.files and not addresses_known:
        reason = f"not found: only the debug file of {name} was found, and it is not enough"
        fix = f"put {name} itself beside it and run {resolve}"
    elif not is_located:
        reason = f"not found: where {name} had this code is unknown, since `strip` can move code"
        fix = (
            f"put only the very file that ran and its debug file in a folder, and run {resolve}; "
            "run two files of one build under different paths"
        )
    elif any("with symbols" in attempt.verdict for attempt in found.attempts):
        reason = f"no symbol: {name} has symbols, but none covers this address"
        fix = "give hand-written assembly `.type` and `.size`, and link without discarding symbols"
    # The host's own file at a card's path is usually another build, and beside the point.
    elif found.was_rejected_as(WRONG_BUILD, ignoring=text(module.path) if found.files else ""):
        which = "the files that were found"
        if found.files:
            which = "its file is stripped, and the other files"
        reason = f"{WRONG_BUILD}: {which} are not of the build of {name} that ran"
    elif found.was_rejected_as(DAMAGED):
        reason = f"{DAMAGED}: a file of {name} is truncated or corrupt"
    elif found.files and not any(file.sections for file in found.files):
        reason = f"stripped: {name} was deleted or has no sections; only exported names are left"
    elif found.files:
        reason = f"stripped: {name} has no symbol for this address"
    else:
        reason = f"not found: no file of this build of {name} was found{detail}"
    return Explanation(module.name, reason, fix, tuple(found.attempts))


def for_object(module: Module, attempts: list[Attempt]) -> Explanation:
    """Explains an unnamed address in an object that a runtime announced."""
    way = module.load.way.value if module.load else ""
    reason = f"no symbol: the code was announced through {way}, but with no name for this address"
    return Explanation(module.name, reason, "have the runtime keep its symbols", tuple(attempts))


def for_address(module: Module, attempts: tuple[Attempt, ...] = ()) -> Explanation:
    """Explains an unnamed address in one of the kinds of module that have no file."""
    facts = module.process or ProcessFacts()
    if module.kind == Kind.UNANNOUNCED:
        reason, fix = _unannounced(facts)
    elif module.kind == Kind.AMBIGUOUS:
        reason = "ambiguous: different code was announced at this address, without usable times"
        fix = (
            "have the runtime write a jitdump stamped with CLOCK_MONOTONIC, or flush each map line"
        )
    elif module.kind == Kind.REPLACED:
        reason = (
            "replaced: the program put memory without a file in the place of its own code, and "
            "that memory was not seen to hold the file's bytes"
        )
        fix = (
            "if it only moves its code to large pages, record it with `cardprof record` and an "
            "agent that may read its memory (CAP_SYS_PTRACE), or without moving its code"
        )
    elif module.kind == Kind.UNMAPPED:
        reason = "unmapped: no recorded mapping held this address at that time"
        fix = f"see whether `cardprof info` tells of lost records or an early end; {_FIRMWARE}"
    elif module.kind == Kind.OTHER_LINUX:
        reason = (
            "outside Linux's image: the code is BPF, a trampoline, or a Linux module whose address "
            "is unknown"
        )
        fix = f"give the agent CAP_SYSLOG, so that it sees where modules are; {_FIRMWARE}"
    else:
        reason = "guest: it ran in a virtual machine or in the hypervisor"
        fix = "run an agent inside the guest"
    reason += "".join(f"; {problem}" for problem in facts.problems)
    return Explanation(module.name, reason, fix, attempts)


def _unannounced(facts: ProcessFacts) -> tuple[str, str]:
    """Returns the reason and the fix for run-time code that nothing announced."""
    saved = f"a saved jitdump, perf map or object is picked up by {_RESOLVE.format(kind='dynamic')}"
    loaded = (runtime for runtime in runtimes.RUNTIMES if runtime.name in facts.runtimes)
    known = [runtime for runtime in loaded if runtime.purpose == NAMING]
    fixes = [fix for name, fix in _FIXES_WITHOUT_VARIABLES.items() if name in facts.runtimes]
    how_to_enable = (
        "; ".join([*fixes, *map(_how_to_switch_on, known)])
        or "switch on the runtime's jitdump, perf map, ITT, iJIT or GDB support"
    )
    if facts.ways:
        ways = " and ".join(sorted(way.value for way in facts.ways))
        flush = "let the program exit normally, so that the runtime flushes what it buffered"
        if Way.JVMTI in facts.ways:
            fixes.append(
                "a JVM tells of a method only after it starts to run, so a few samples, most of "
                "all just before its end, stay without a name"
            )
        return (
            f"not announced: other code was announced, through {ways}, but not this address or "
            "time",
            "; ".join([*(fixes or [flush]), saved]),
        )
    if facts.collector_loaded:
        return (
            "not announced: the collector loaded, but nothing was announced",
            f"{how_to_enable}; {saved}",
        )
    reason = "not announced: the collector never loaded, and no jitdump, perf map or GDB object "
    reason += "could be read" if facts.problems else "appeared"
    if facts.was_injected:
        return (
            reason,
            f"{how_to_enable}; the process must also keep the variables that the agent set; "
            f"{saved}",
        )
    if not (known or fixes) or any(runtime.uses_collector for runtime in known):
        how_to_enable += (
            f"; ITT and iJIT also need {_COLLECTOR}, as `cardprof-agent --print-env` gives them"
        )
    return f"{reason} (cardprof set no variables in this process)", f"{how_to_enable}; {saved}"


def _how_to_switch_on(runtime: Runtime) -> str:
    variables = (f"{name}={shlex.quote(value)}" for name, value in runtime.variables.items())
    return (
        runtime.advice or f"{runtime.name} announces code when started with {' '.join(variables)}"
    )

"""The marks that `wall-time` and `device-idle` use, each with its reason and what to do."""

import enum


class Mark(enum.Enum):
    """A frame's name, why it is there, and what the user can do about it."""

    READY = (
        "[waiting for a CPU]",
        "ready to run: the thread had been preempted, or had not yet had its first turn. Its "
        "callers, if any, are those of the nearest sample",
        "Run fewer threads than there are cores, or stop the other work on the card.",
    )
    UNSAMPLED = (
        "[running, not sampled]",
        "not sampled: the thread ran too briefly for a sample, or in Linux without the right to "
        "sample there, or its samples were lost",
        "Raise -F, record for longer, or allow sampling in Linux.",
    )
    BEFORE_LAUNCH = (
        "[host work before this launch]",
        "not sampled: the thread ran between its previous call and this one, and no sample fell "
        "into that time",
        "Raise -F, or record for longer.",
    )
    NOT_RECORDED = (
        "[waiting, stack not recorded]",
        "not recorded: the stacks of waiting threads are read only once the program has called a "
        "device's API, unless --waits is given",
        "Record with --waits, and without --call-graph none.",
    )
    REFUSED = (
        "[waiting, not allowed to read]",
        "not allowed to read: Linux did not let the agent read the process's memory",
        "Give the agent CAP_SYS_PTRACE, or launch the program with `record` as its own user. "
        "kernel.yama.ptrace_scope must be at most 1 for that.",
    )
    TOO_SHORT = (
        "[waiting, too short to read]",
        "too short: these waits ended before the agent looked, and it read no wait of that thread "
        "and of a similar length",
        "Record for longer.",
    )
    MISSED = (
        "[waiting, not read in time]",
        "not read in time: the agent had no CPU during these waits, or more waits than it can read",
        "Record for longer, or on a card with less other work.",
    )
    NO_SWITCHES = (
        "[state unknown]",
        "no context switches: they were not recorded or were lost, so it is unknown whether the "
        "thread ran or waited",
        "Record without --no-utilisation.",
    )
    UNBORN = (
        "[launching thread not started]",
        "not started: the thread that made this launch did not exist yet",
        "See what its parent did at that time, with --event wall-time.",
    )
    NO_STACK = (
        "[launch without a stack]",
        "no stack: the recording has none for this call",
        "Record again, without --call-graph none.",
    )
    # These stand for nothing unknown, so they have no reason.
    FOR_THREAD = ("[waiting for another thread]",)
    FOR_PROCESS = ("[waiting for another process]",)
    FOR_GIL = ("[waiting for the GIL]",)
    LATENCY = ("[launch latency]",)

    def __init__(self, frame: str, reason: str = "", fix: str = "") -> None:
        self.frame, self.reason, self.fix = frame, reason, fix

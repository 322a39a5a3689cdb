"""The line at which each hot kernel of a GPU stalls most, and on what."""

from collections.abc import Iterator

from cardprof.analysis.advice import gpu
from cardprof.analysis.advice.finding import Finding
from cardprof.analysis.advice.profile import Profile
from cardprof.analysis.table import percent
from cardprof.vendors.nvidia.rules import ISSUED

# A warp that is ready, but not chosen, shows only that there is enough other work.
_NO_STALLS = (ISSUED, "not_selected")
_LEAST = 0.4  # Of the kernel's samples. Every line waits for something now and then.
_REASONS = {
    "barrier": ("the other warps of its block", "Even out the work before the barrier."),
    "branch_resolving": ("a branch", "Unroll the loop, or branch less often."),
    "lg_throttle": ("room in global memory's queue", "Use fewer and wider loads and stores."),
    "long_scoreboard": (
        "a load from global memory",
        "Load earlier, from neighbouring addresses in neighbouring threads, or reuse the data.",
    ),
    "math_pipe_throttle": (
        "a busy arithmetic unit",
        "Compute less, in a narrower type, or with a mix of different instructions.",
    ),
    "membar": ("a memory fence", "Use fewer fences, or ones of a narrower scope."),
    "mio_throttle": (
        "room in the queue for shared memory and special functions",
        "Use fewer and wider accesses to shared memory, or keep values in registers.",
    ),
    "no_instructions": (
        "its next instruction",
        "Make the hot code smaller: unroll or inline less.",
    ),
    "short_scoreboard": (
        "shared memory or a special function",
        "Put independent work between the access and its use, or keep values in registers.",
    ),
    "tex_throttle": ("room in the texture unit's queue", "Use fewer and wider fetches."),
    "wait": (
        "the result of the instruction before",
        "Interleave independent calculations, or run more warps.",
    ),
}


def find(profile: Profile) -> Iterator[Finding]:
    for kernel in profile.shared(gpu.stalled):
        reasons = [reason for reason in kernel.listing.stalls if reason not in _NO_STALLS]
        if not (stalls := kernel.of(*reasons)).any():
            continue
        rows = kernel.worst(stalls)
        reason = max(reasons, key=lambda name: kernel.of(name)[rows].sum())
        count = int(kernel.of(reason)[rows].sum())
        if count < _LEAST * kernel.count or kernel.share(count) < gpu.LEAST_SHARE:
            continue
        cause, advice = _REASONS.get(reason, ("its turn", "`cardprof annotate` shows the code."))
        place = kernel.place(rows)
        where = (
            f"Line {place.line}" if place.line else f"The instruction at {place.addresses[0]:#x}"
        )
        yield Finding(
            kernel.name,
            kernel.share(count),
            f"{where} waited for {cause} ({reason}) in {percent(count / kernel.count)} of this "
            f"kernel's samples, which is {percent(kernel.share(count))} of all.",
            advice,
            place,
        )

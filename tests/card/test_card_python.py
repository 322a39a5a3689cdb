"""Python frames and waits on the emulated arm64 card, whose agent is not the program's user."""

from collections import Counter

import pytest

from cardprof.results.python.codes import UNKNOWN_FRAMES
from support.python import stacks, under

pytest_plugins = ["support.card"]
pytestmark = pytest.mark.card

# QEMU hardly runs one CPU while the other is busy. So the program first sleeps until the agent has
# found it, which `is_armed` of agent/shims/python/log.h shows.
TAKES_TURNS_AND_SLEEPS = """
import ctypes, sys, time
library = ctypes.CDLL(sys.argv[1])
def first(): library.spin_for_first(20000)
def second(): library.spin_for_second(20000)
def take_turns():
    start = time.thread_time()
    while time.thread_time() - start < 1.2: first(), second()
def nap(): time.sleep(0.1)
log = next(line for line in open("/proc/self/maps") if "rw-s" in line and "-python-" in line)
while not ctypes.c_uint32.from_address(int(log.partition("-")[0], 16) + 12).value: time.sleep(0.05)
start_ns = time.monotonic_ns()
for _ in range(5): nap()
print(time.monotonic_ns() - start_ns)
take_turns()
"""


def test_running_and_sleeping_python_has_its_frames(cardprof, card, compile_for_card):
    library = compile_for_card("python/turns.c", "-shared", "-fPIC", "-fno-inline")
    command = ("python3", "-c", TAKES_TURNS_AND_SLEEPS, library)
    recording = cardprof.record("--card", card.name, "--waits", "--", *command)
    found = stacks(recording)
    for function in ("first", "second"):
        spinning = Counter({s: n for s, n in found.items() if s[-1] == f"spin_for_{function}"})
        callers = ("_start", "<module>", "take_turns", function)
        right, marked = under(spinning, *callers), under(spinning, UNKNOWN_FRAMES)
        # Under QEMU on a slow host, up to half of the samples get no signal. They must be marked.
        assert right > 200 and right + marked >= 0.98 * spinning.total(), dict(spinning)

    waits = stacks(recording, "--event", "wall-time")
    asleep_ns = under(waits, "_start", "<module>", "nap", "clock_nanosleep")
    assert 0.97 * 0.5e9 <= asleep_ns <= int(recording.process.stdout)
    # On this card the samples have gaps of several periods, and those must be marked as such.
    named_ns = under(waits, "first") + under(waits, "second")
    assert named_ns + under(waits, "[running, not sampled]") >= 0.97 * 1.2e9
    assert named_ns >= 0.75 * 1.2e9

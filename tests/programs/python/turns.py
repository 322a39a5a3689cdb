"""Two functions take turns every 100 µs: turns.py LIBRARY spin|touch SECONDS."""

import ctypes
import sys
import time

library, work, seconds = ctypes.CDLL(sys.argv[1]), sys.argv[2], float(sys.argv[3])
for_first, for_second = library[work + "_for_first"], library[work + "_for_second"]


class Turns:
    def first(self, size):
        for_first(size)

    def second(self, size):
        for_second(size)


def take_turns():
    turns, trial = Turns(), 1000000 if work == "spin" else 1000
    start = time.thread_time()
    turns.first(trial)
    size = max(int(trial * 100e-6 / (time.thread_time() - start)), 1)
    while time.thread_time() - start < seconds:
        for _ in range(100):
            turns.first(size)
            turns.second(size)


take_turns()

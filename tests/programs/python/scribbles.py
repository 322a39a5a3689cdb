"""Overwrites parts of the shim's log while it computes, as a stray pointer might."""

import ctypes
import random
import time

with open("/proc/self/maps") as maps:
    line = next(line for line in maps if "cardprof-python-" in line and " rw-s " in line)
log = int(line.partition("-")[0], 16)
written, lane = ctypes.c_uint64.from_address(log + 64), log + 4096
random.seed(0)
end = time.process_time() + 0.5
while time.process_time() < end:
    before = written.value
    while written.value == before and time.process_time() < end:
        pass
    ctypes.memset(lane + (before + random.randrange(400)) % (1 << 20), random.randrange(256), 1)
ctypes.memset(log + 64, 0xAB, 1 << 20)
print("done")

"""Two functions take turns in calling one that reads: callers.py SECONDS.

One makes many short system calls. The other makes a single long one, so it is hardly ever seen in
user mode. Each reads another device, so Linux's own frames show whose turn it was.
"""

import os
import sys
import time

NOTHING, ZEROS = os.open("/dev/null", os.O_RDONLY), os.open("/dev/zero", os.O_RDONLY)
BUFFERS = [bytearray(4 << 20)]


def read(file):
    os.readv(file, BUFFERS)


def briefly(file, times):
    for _ in range(times):
        read(file)


def at_length(file, times):
    for _ in range(times):
        read(file)


def take_turns():
    while time.thread_time() < float(sys.argv[1]):
        briefly(NOTHING, 300)
        at_length(ZEROS, 1)


time.sleep(0.3)  # Samples have no Python frames until the agent has noticed the process.
take_turns()

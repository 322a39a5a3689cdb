"""Gives a device work from a forked child, and from beside a busy thread: launches.py LIBRARY."""

import ctypes
import os
import sys
import threading
import time

library = ctypes.CDLL(sys.argv[1])


def upload(times):
    for _ in range(times):
        library.upload()


def in_child():
    library.open_queue()
    upload(3)


def hog():
    while not is_done:
        pass


def yielding():
    time.sleep(0.02)  # The hog takes the GIL meanwhile, and keeps it for a whole interval.


def beside_hog():
    for _ in range(4):
        yielding()
        upload(1)


if not os.fork():
    in_child()
    sys.exit()
os.wait()
library.open_queue()
sys.setswitchinterval(0.15)
is_done = False
threading.Thread(target=hog).start()
beside_hog()
is_done = True

"""Prints what a program can see of its surroundings, after computing for a moment."""

import sys

modules = sorted(sys.modules)

import os  # noqa: E402
import signal  # noqa: E402
import time  # noqa: E402

end = time.process_time() + 0.05
while time.process_time() < end:
    pass
print(modules, sys.path, sorted(sys.path_importer_cache), sep="\n")
print(getattr(sys.modules.get("sitecustomize"), "__file__", None), getattr(sys, "customised", 0))
print([signal.getsignal(number) for number in sorted(signal.valid_signals())])
print(signal.pthread_sigmask(signal.SIG_BLOCK, []), os.listdir("/proc/self/fd"))

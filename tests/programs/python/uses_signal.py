"""Comes to use SIGURG in one way, and prints the signals that it then gets: uses_signal.py WAY."""

import os
import signal
import sys
import time


def compute():
    end = time.process_time() + 0.15
    while time.process_time() < end:
        sum(range(1000))


def before():
    compute()


def after():
    compute()


before()
got = []
if sys.argv[1] == "handles":
    print(signal.signal(signal.SIGURG, lambda number, _: got.append(number)) == signal.SIG_DFL)
    after()
    os.kill(os.getpid(), signal.SIGURG)
else:
    blocked = {signal.SIGURG} if sys.argv[1] == "blocks" else signal.valid_signals()
    signal.pthread_sigmask(signal.SIG_BLOCK, blocked)
    after()
    print(signal.sigpending() == set())
    signal.raise_signal(signal.SIGURG)
    got.append(int(signal.sigwait({signal.SIGURG})))
print(got == [signal.SIGURG])

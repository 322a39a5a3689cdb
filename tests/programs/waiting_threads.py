"""Threads that sleep, wait for a lock and compute, until standard input is closed."""

import sys
import threading
import time


def napping():
    while True:
        time.sleep(0.003)


def locked_out():
    threading.Event().wait()


def computing():
    while True:
        sum(range(1000))


for job in (napping, locked_out, computing):
    threading.Thread(target=job, daemon=True).start()
print("started", flush=True)
sys.stdin.read()

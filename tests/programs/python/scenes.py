"""Computes for a moment in each way in which Python can run code: scenes.py LIBRARY."""

import asyncio
import ctypes
import multiprocessing
import os
import sys
import threading
import time

library = ctypes.CDLL(sys.argv[1])


def compute():
    end = time.thread_time() + 0.12
    while time.thread_time() < end:
        library.spin_for_first(20000)


def in_thread():
    compute()


def in_forked_child():
    compute()


def in_spawned_child():
    compute()


async def in_coroutine():
    await asyncio.sleep(0)
    compute()


async def awaiting():
    await in_coroutine()


def called_from_c():
    compute()
    return 0


def calling_c():
    library.call_back(ctypes.CFUNCTYPE(ctypes.c_uint)(called_from_c))


def only_python():
    end = time.thread_time() + 0.12
    while time.thread_time() < end:
        for _ in range(20000):  # The busy line.
            pass


def after_exec():
    compute()


if __name__ == "__main__" and sys.argv[2:]:
    after_exec()
elif __name__ == "__main__":
    for worker in (
        threading.Thread(target=in_thread),
        multiprocessing.get_context("fork").Process(target=in_forked_child),
        multiprocessing.get_context("spawn").Process(target=in_spawned_child),
    ):
        worker.start()
        worker.join()
    asyncio.run(awaiting())
    calling_c()
    only_python()
    os.execv(sys.executable, [sys.executable, *sys.argv, "again"])

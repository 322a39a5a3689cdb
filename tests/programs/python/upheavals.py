"""Frees and moves Python's frames in many ways: upheavals.py LIBRARY SECONDS_FOR_EACH.

It prints the name of each scene, and ends while other threads are still computing in C.
"""

import contextlib
import ctypes
import faulthandler
import importlib
import os
import sys
import threading
import time

spin, SECONDS = ctypes.CDLL(sys.argv[1]).spin_for_first, float(sys.argv[2])


def descend(depth):
    return descend(depth - 1) if depth else spin(3000)


def through_c(depth):
    return sum(map(through_c, [depth - 1])) if depth else spin(3000)


def recursion():
    for depth in (5, 3000, 40, 600):
        descend(depth)
        through_c(depth % 200)


def generators():
    def nested(depth):
        yield from nested(depth - 1) if depth else range(5)

    sum(nested(100))
    suspended = nested(50)
    next(suspended)
    with contextlib.suppress(KeyError):
        suspended.throw(KeyError)


def code_that_is_freed():
    """Each function has a name so long that its memory goes back to Linux with it."""
    inner = lambda: spin(100000)  # noqa: E731
    for _ in range(30):
        inner = (lambda callee: lambda: callee())(inner)
        inner.__code__ = inner.__code__.replace(co_name="n" * 200000)
    inner()


def small_threads():
    with contextlib.suppress(ValueError):
        threading.stack_size(32768)
    threads = [threading.Thread(target=spin, args=(1000000,)) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    threading.stack_size(0)


def forks():
    if not (child := os.fork()):
        recursion()
        os._exit(0)
    recursion()
    assert os.waitpid(child, 0)[1] == 0


def subinterpreters():
    name = "_interpreters" if sys.version_info >= (3, 13) else "_xxsubinterpreters"
    interpreters = importlib.import_module(name)
    other = interpreters.create()
    interpreters.run_string(other, "def f(n): return n and f(n - 1)\nfor _ in range(50): f(500)")
    interpreters.destroy(other)


def greenlets():
    from greenlet import getcurrent, greenlet

    def dive(depth):
        if depth:
            return sum(map(dive, [depth - 1]))
        for _ in range(20):
            main.switch()
        return 0

    main, alive = getcurrent(), [greenlet(dive) for _ in range(10)]
    for _ in range(15):
        for depth, each in enumerate(alive):
            each.switch(10 * depth)


def with_faulthandler():
    with open(os.devnull, "w") as nowhere:
        faulthandler.enable(nowhere)
        faulthandler.dump_traceback(nowhere)
        recursion()
        faulthandler.disable()


def forever(depth):
    while not depth:
        spin(1 << 30)
    forever(depth - 1)


sys.setrecursionlimit(10000)
scenes = [recursion, generators, code_that_is_freed, small_threads, forks, subinterpreters]
with contextlib.suppress(ImportError):
    importlib.import_module("greenlet")
    scenes.append(greenlets)
for scene in (*scenes, with_faulthandler):
    end = time.process_time() + SECONDS
    while time.process_time() < end:
        scene()
    print(scene.__name__, flush=True)
for _ in range(2):
    threading.Thread(target=forever, args=(400,), daemon=True).start()
spin(5000000)

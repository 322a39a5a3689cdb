"""Compares the walker's frames with the interpreter's own: walks.py LIBRARY. Prints JSON."""

import argparse
import ctypes
import json
import os
import struct
import sys
import threading

library = ctypes.PyDLL(sys.argv[1])
library.class_of.restype = ctypes.c_uint64
FRAMES = (ctypes.c_char * (24 * 512)).in_dll(library, "frames")
described, found = {}, {"compared": 0, "wrong": []}


@ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)
def describe(_, address, size):
    data = ctypes.string_at(address, size)
    key, _, name_size, _ = struct.unpack_from("QIHH", data)
    described[key] = os.fsdecode(data[16 : 16 + name_size]), os.fsdecode(data[16 + name_size :])
    return 1


def walked(count):
    frames = struct.iter_unpack("QQI4x", FRAMES[: 24 * count])
    return [(*described[key], line) for key, _, line in frames]


def compare(frame, *_):
    expected, ours = [], walked(library.walk())[1:]
    while frame:
        code = frame.f_code
        expected.append(
            (getattr(code, "co_qualname", code.co_name), code.co_filename, frame.f_lineno)
        )
        frame = frame.f_back
    if not hasattr(code, "co_qualname"):
        ours = [(name.rpartition(".")[2], *place) for name, *place in ours]
    found["compared"] += 1
    if ours != expected:
        found["wrong"].append((ours, expected))
    return compare


def at_every_line_of_a_library():
    sys.settrace(lambda *_: lambda frame, event, _: compare_lines(frame, event))
    parser = argparse.ArgumentParser()
    parser.add_argument("--size", type=int, help="a size")
    parser.format_help()
    sys.settrace(None)


def compare_lines(frame, event):
    if event == "line":
        compare(sys._getframe())


def in_code_that_reuses_addresses():
    for number in range(300):
        name = ("f", "é", "函数", "\U00020000")[number % 4] + str(number)
        source = "\n" * (number % 7 * 100) + f"def {name}():\n compare(sys._getframe())\n{name}()"
        exec(
            compile(source, f"/made/\udcff{number % 3}.py", "exec"),
            {"compare": compare, "sys": sys},
        )


class Base:
    def method(self):
        frames = walked(library.walk())
        found["method"] = frames[0][0], described[library.class_of(0)][0]
        return lambda: self  # This moves `self` into a cell.

    @classmethod
    def make(cls):
        found["class_method"] = walked(library.walk())[0][0]


class Derived(Base):
    pass


def of_another_thread():
    began, end = threading.Event(), threading.Event()

    def sleeper():
        began.set()
        end.wait()

    thread = threading.Thread(target=sleeper)
    thread.start()
    began.wait()
    found["thread"] = [name for name, *_ in walked(library.walk_thread(thread.native_id))]
    end.set()


for is_direct in (1, 0):
    assert library.start(describe, is_direct)
    in_code_that_reuses_addresses()
assert library.start(describe, 1)
at_every_line_of_a_library()
Derived().method()
Derived.make()
of_another_thread()
assert library.start(describe, 0)
ctypes.c_uint.in_dll(library, "damage_rate").value = 5
found["damaged_depths"] = sorted({(lambda: library.walk())() for _ in range(3000)})
print(json.dumps(found))

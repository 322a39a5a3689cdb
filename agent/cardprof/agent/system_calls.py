"""System calls that Python's `os` lacks, or that builds for an old libc do, such as conda's."""

import ctypes
import fcntl
import os

from cardprof.common.native import native_path
from cardprof.common.perf_abi import Attributes

_libc = ctypes.CDLL(None, use_errno=True)
_PERF_EVENT_OPEN, _SETGROUPS, _SETRESUID, _MEMFD_CREATE = (
    (298, 116, 117, 319) if os.uname().machine == "x86_64" else (241, 159, 147, 279)
)
_CLOSE_ON_EXEC, _MEMORY_CLOSE_ON_EXEC = 8, 1
_PIDFD_OPEN, _IN_MODIFY, _IN_CREATE = 434, 0x2, 0x100
_PIDFD_GETFD = 438
_GET_SEALS, _TIME_ERROR = 1034, 5
SEAL_SHRINK = 2
_PUNCH_HOLE_KEEP_SIZE = 3
_CAPABILITY_VERSION = 0x20080522

# PyDLL keeps the GIL, which these few instructions are not worth giving up.
ring_library = ctypes.PyDLL(native_path("libcardprof_ring.so"))
ring_library.cardprof_load_acquire.argtypes = (ctypes.c_void_p,)
ring_library.cardprof_load_acquire.restype = ctypes.c_uint64
ring_library.cardprof_store_release.argtypes = (ctypes.c_void_p, ctypes.c_uint64)
ring_library.cardprof_counter.restype = ctypes.c_uint64


def _checked(result: int) -> int:
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return result


def wall_clock_error_ns() -> int | None:
    """Returns by how much the time of day may be off, or None if no time service keeps it."""
    timex = (ctypes.c_long * 26)()  # Its first field, 0, asks to change nothing.
    return timex[3] * 1000 if 0 <= _libc.adjtimex(timex) < _TIME_ERROR else None


def perf_event_open(attributes: Attributes, pid: int, cpu: int, group: int = -1) -> int:
    attributes.size = ctypes.sizeof(attributes)
    arguments = map(ctypes.c_long, (pid, cpu, group, _CLOSE_ON_EXEC))
    return _checked(_libc.syscall(_PERF_EVENT_OPEN, ctypes.byref(attributes), *arguments))


def memory_file(name: bytes) -> int:
    """Returns the descriptor of a new, empty file in memory (a memfd)."""
    return _checked(_libc.syscall(_MEMFD_CREATE, name, ctypes.c_long(_MEMORY_CLOSE_ON_EXEC)))


def process_descriptor(pid: int) -> int:
    """Returns a descriptor that is readable once the process has ended. It needs Linux 5.3."""
    return _checked(_libc.syscall(_PIDFD_OPEN, ctypes.c_long(pid), ctypes.c_long(0)))


def descriptor_of(pid: int, number: int) -> int:
    """Returns a duplicate of another process's descriptor. It needs Linux 5.6."""
    process = process_descriptor(pid)
    try:
        return _checked(_libc.syscall(_PIDFD_GETFD, *map(ctypes.c_long, (process, number, 0))))
    finally:
        os.close(process)


def new_watcher() -> int:
    """Returns the descriptor of a new inotify instance, which never blocks."""
    return _checked(_libc.inotify_init1(os.O_CLOEXEC | os.O_NONBLOCK))


def watch_folder(watcher: int, folder: bytes) -> None:
    """Makes the watcher readable whenever an entry of the folder is made or written to."""
    _checked(_libc.inotify_add_watch(watcher, folder, _IN_MODIFY | _IN_CREATE))


def seals(descriptor: int) -> int:
    """Returns a file's seals. Raises OSError unless the file is in memory."""
    return fcntl.fcntl(descriptor, _GET_SEALS)


def punch_hole(descriptor: int, offset: int, size: int) -> None:
    """Frees part of a file, without changing its size."""
    span = ctypes.c_int64(offset), ctypes.c_int64(size)
    _checked(_libc.fallocate(descriptor, _PUNCH_HOLE_KEEP_SIZE, *span))


def thread_capabilities() -> list[int]:
    """Returns this thread's capabilities, as six words.

    They are the effective, permitted and inheritable sets for the low 32 bits, and then the same
    for the high ones.
    """
    sets = (ctypes.c_uint32 * 6)()
    _checked(_libc.capget((ctypes.c_uint32 * 2)(_CAPABILITY_VERSION, 0), sets))
    return list(sets)


def set_thread_capabilities(sets: list[int]) -> None:
    header = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION, 0)
    _checked(_libc.capset(header, (ctypes.c_uint32 * 6)(*sets)))


def set_thread_file_identity(uid: int, gid: int, groups: tuple[int, ...]) -> None:
    """Sets the user and the groups with which this thread opens files.

    It makes the system call itself, because libc's setgroups would change every thread's groups.
    """
    array = (ctypes.c_uint32 * len(groups))(*groups)
    _checked(_libc.syscall(_SETGROUPS, ctypes.c_long(len(groups)), array))
    _libc.setfsgid(gid)
    _libc.setfsuid(uid)


def set_thread_effective_user(uid: int) -> None:
    """Sets the effective user of this thread alone, where libc would set that of every thread."""
    _checked(_libc.syscall(_SETRESUID, *map(ctypes.c_long, (-1, uid, -1))))

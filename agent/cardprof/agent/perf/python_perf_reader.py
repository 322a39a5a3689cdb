"""The helper process in which python-perf runs, because it can crash and is slow to read.

Its argument is how far its clock is ahead of the samples' clock, in nanoseconds.
Each line of standard input is a JSON request, to follow a thread or (if empty) to drain the rings.
Each reply is a REPLY and then records, laid out as in a ring so that the host needs no other
decoder, or else the text of an error. Only the standard library is imported.
"""

import importlib
import json
import os
import struct
import sys
import threading
import time
from pathlib import Path
from typing import Any

REPLY = struct.Struct("<BQQ")  # Status, the time at which the rings were read, size.
FAILED, THREAD_GONE = 1, 2
SAMPLE_TYPE = 0b110000111  # IP, TID, TIME, CPU, PERIOD

_SAMPLE = struct.Struct("<IHHQIIQQQ")
_NOTICE = struct.Struct("<IHHQQ")  # Loss, and throttling.
_LOST, _THROTTLE, _SAMPLE_RECORD = 2, 5, 9
_IN_LINUX, _IN_USER_SPACE = 1, 2
_SOFTWARE, _DUMMY = 1, 9
_RING_PAGES = 64
# Where distributions put it. A virtual environment looks in neither.
_SYSTEM_FOLDERS = (
    "/usr/lib/python3/dist-packages",
    "/usr/lib64/python{}.{}/site-packages".format(*sys.version_info),
)


class Reader:
    def __init__(self) -> None:
        sys.path.extend(_SYSTEM_FOLDERS)
        self._perf: Any = importlib.import_module("perf")
        self._cpus = self._perf.cpu_map()
        self._lists: list[Any] = []
        marks = {"type": _SOFTWARE, "config": _DUMMY, "comm": 1, "exclude_kernel": 1}
        self._marks = self._open(threading.get_native_id(), marks, inherit=False, pages=1)

    def follow(self, tid: int, settings: dict[str, int]) -> None:
        self._lists.append(self._open(tid, settings, inherit=tid != -1, pages=_RING_PAGES))

    def _open(self, tid: int, settings: dict[str, int], inherit: bool, pages: int) -> Any:
        # Its thread_map(pid) would take in every thread of a process.
        threads = self._perf.thread_map(-1, tid)
        event = self._perf.evsel(sample_type=SAMPLE_TYPE, sample_id_all=1, **settings)
        event.open(cpus=self._cpus, threads=threads, inherit=inherit)
        events = self._perf.evlist(self._cpus, threads)
        events.add(event)
        events.mmap(pages=pages)
        return events

    def _records(self, events: Any) -> list[Any]:
        return [
            record
            for cpu in self._cpus
            for record in iter(lambda cpu=cpu: events.read_on_cpu(cpu), None)  # type: ignore[misc]
        ]

    def _clock_offset_ns(self) -> int:
        """Returns how far CLOCK_MONOTONIC is ahead of the records' clock.

        python-perf cannot choose the clock, so this has Linux stamp a record at a known time.
        """
        trials = []
        with open("/proc/thread-self/comm", "wb", buffering=0) as name:
            for _ in range(3):
                before_ns = time.monotonic_ns()
                name.write(b"cardprof-perf")
                after_ns = time.monotonic_ns()
                mark_ns = self._records(self._marks)[-1].sample_time
                trials.append((after_ns - before_ns, (before_ns + after_ns) // 2 - mark_ns))
        return int(min(trials)[1])

    def drain(self, shift_ns: int) -> bytes:
        """Returns the waiting records, laid out as in a ring."""
        offset_ns = self._clock_offset_ns() - shift_ns
        records = (record for events in self._lists for record in self._records(events))
        return b"".join(_packed(record, offset_ns) for record in records)


def _packed(record: Any, offset_ns: int) -> bytes:
    if record.type == _SAMPLE_RECORD:
        mode = _IN_LINUX if record.sample_ip >> 63 else _IN_USER_SPACE  # It does not say.
        return _SAMPLE.pack(
            _SAMPLE_RECORD,
            mode,
            _SAMPLE.size,
            record.sample_ip,
            record.sample_pid % (1 << 32),
            record.sample_tid % (1 << 32),
            record.sample_time + offset_ns,
            record.sample_cpu,
            record.sample_period,
        )
    if record.type in (_LOST, _THROTTLE):
        return _NOTICE.pack(record.type, 0, _NOTICE.size, 0, getattr(record, "lost", 0))
    return b""


def _reply(status: int, read_ns: int, data: bytes) -> None:
    sys.stdout.buffer.write(REPLY.pack(status, read_ns, len(data)) + data)
    sys.stdout.buffer.flush()


def main(shift_ns: int) -> None:
    try:
        reader = Reader()
    except (ImportError, AttributeError):  # PyPI has an unrelated `perf`.
        version = "{}.{}".format(*sys.version_info)
        cause = f"Python {version} on the card cannot import Linux's perf module"
        _reply(FAILED, 0, f"{cause}; install linux-perf (python3-perf on Fedora)".encode())
        return
    for line in sys.stdin.buffer:
        request, read_ns = json.loads(line), time.monotonic_ns() - shift_ns
        try:
            if request:
                reader.follow(request["tid"], request["settings"])
            _reply(0, read_ns, b"" if request else reader.drain(shift_ns))
        except OSError as error:
            is_gone = request.get("tid", -1) > 0 and not Path(f"/proc/{request['tid']}").exists()
            cause = f"python-perf cannot open the event ({os.strerror(error.errno or 0)})"
            _reply(THREAD_GONE if is_gone else FAILED, 0, f"{cause}; try another".encode())


if __name__ == "__main__":
    main(int(sys.argv[1]))

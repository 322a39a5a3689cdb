"""What one window hands on to the next."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec
import zstandard
from msgspec import Struct

from cardprof.common.atomic import write_atomically
from cardprof.common.errors import CardprofError
from cardprof.daemon.windows.processes import Processes
from cardprof.daemon.windows.traces import LogState, Traces
from cardprof.daemon.windows.unsampled import Balance
from cardprof.proto.raw_pb2 import Record, Records

_LATENESS_NS = 10**10  # A record comes no later than this after the time that it is about.
_MOST_NOTES = 20


class Carry(Struct):
    number: int = 0  # Of the window that it is for.
    created_ms: int = 0
    data: bytes = b""  # A Records message.
    logs: dict[int, LogState] = {}
    lost: list[int] = []  # For each event: the totals so far, like the next.
    counted: list[int] = []
    balances: dict[str, Balance] = {}  # By event.

    @classmethod
    def read(cls, path: Path) -> "Carry":
        try:
            return msgspec.msgpack.decode(zstandard.decompress(path.read_bytes()), type=cls)
        except FileNotFoundError:
            return cls()
        except (msgspec.DecodeError, zstandard.ZstdError) as error:
            raise CardprofError(f"{path} is damaged: {error}") from None

    def write(self, path: Path) -> None:
        write_atomically(path, zstandard.compress(msgspec.msgpack.encode(self), 1), durable=True)

    def records(self) -> list[Record]:
        return list(Records.FromString(self.data).records)


class Shortened(NamedTuple):
    records: list[Record]
    trace_losses: Counter[str]
    has_ended_gpu_log: bool


def shortened(
    records: list[Record], logs: dict[int, LogState], end_ns: int, is_last: bool
) -> Shortened:
    """Returns those of all records until `end_ns` that later windows need. It updates `logs`."""
    horizon_ns = end_ns - _LATENESS_NS
    processes, traces = Processes(records, horizon_ns), Traces(records, logs)
    kept = [*_of_session(records), *processes.carried()]
    kept += traces.carried(processes, horizon_ns, is_last)
    return Shortened(kept, traces.losses, traces.has_ended_gpu_log)


def _of_session(records: list[Record]) -> Iterator[Record]:
    def having(kind: str) -> list[Record]:
        return [record for record in records if record.HasField(kind)]  # type: ignore[arg-type]

    def ends(listed: list[Record], last: int) -> list[Record]:
        return listed[:1] + listed[1:][-last:]

    yield from having("header")[:1]
    yield from ends(having("clocks"), 1)
    yield from ends(having("switch"), 2)
    yield from having("event_ids")
    yield from having("losses")[-1:]
    yield from having("counts")[-1:]
    yield from having("note")[:_MOST_NOTES]
    yield from having("python_evaluator")
    yield from {record.python_codes: record for record in having("python_codes")}.values()

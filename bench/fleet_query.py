"""fleet_query.py [CARDS]: the time for the top functions of an hour and a day, in a made-up store.

Each card has 8 busy cores at 19 Hz, and runs one of 10 services. A service has 20,000 stacks of 20
frames, of which each window has 1,000: the most usual 500, and 500 of the rest by chance. The store
is as compaction leaves it. The cards of one service have the same files, as hard links.
"""

import os
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from measuring import CARDPROF, run, scratch, verdict

from cardprof.common.perf_abi import Attributes, EventType, Flag
from cardprof.proto.raw_pb2 import Event, Header
from cardprof.store import frames, schema
from cardprof.store.parts import FRAMES, SAMPLES, SESSIONS, STACKS, TABLES, Part
from cardprof.store.place import Place
from cardprof.store.times import spelt
from cardprof.symbols.model import Function, Kind, Module

SERVICES, POOL, DEPTH, LOCATIONS, DISTINCT, SAMPLES_EACH = 10, 20_000, 20, 5000, 1000, 8 * 19 * 60
START_MS, MINUTE_MS, PERIOD_NS = 1_700_006_400_000, 60_000, 10**9 // 19
chance = np.random.default_rng(0)


class Service:
    def __init__(self, number: int) -> None:
        module = Module(Kind.FILE, b"/opt/service%d" % number, f"{number:040x}")
        names = (f"service{number}::Worker::step{n // 5}(Batch const&)" for n in range(LOCATIONS))
        rows = [
            frames.row_of(module, 16 * n, Function(name, module.name), None, ())
            for n, name in enumerate(names)
        ]
        self.frames = schema.table_of_rows(FRAMES, rows)
        # Stacks share their outer frames, as real ones do.
        stacks = np.arange(POOL)[:, None] // np.geomspace(POOL, 1, DEPTH).astype(int)
        places = (stacks * 7919 + np.arange(DEPTH) * 104_729) % LOCATIONS
        self.paths = self.frames["frame_hash"].to_numpy()[places]
        self.hashes = chance.integers(-(2**63), 2**63 - 1, POOL)

    def hour(self, part: Part) -> dict[str, Any]:
        usual = np.arange(DISTINCT // 2)
        chosen = np.concatenate(
            [
                np.append(usual, len(usual) + chance.choice(POOL - len(usual), len(usual), False))
                for _ in range(60)
            ]
        )
        shares = 1 / np.arange(1, DISTINCT + 1)
        counts = 1 + chance.multinomial(SAMPLES_EACH - DISTINCT, shares / shares.sum(), 60).ravel()
        used, places = np.unique(chosen, return_inverse=True)
        starts = part.start_ms + MINUTE_MS * np.arange(60)
        when = {"window_number": part.first + np.arange(60), "window_start_ms": starts}
        when["window_end_ms"] = starts + MINUTE_MS
        size, first = len(chosen), part.first << 32
        samples = {name: np.repeat(column, DISTINCT) for name, column in when.items()}
        samples |= {"samples": counts, "period": counts * PERIOD_NS, "stack": first + places}
        samples |= {"stack_hash": self.hashes[chosen], "period_squares": np.zeros(size)}
        samples |= {"pid": np.full(size, 100), "tid": 100 + chosen % 8}
        for name, text in (("event", "cpu-clock"), ("process", "service"), ("thread", "worker")):
            samples[name] = pa.repeat(text, size)
        paths = pa.ListArray.from_arrays(DEPTH * np.arange(len(used) + 1), self.paths[used].ravel())
        stacks = {"stack": first + np.arange(len(used)), "stack_hash": self.hashes[used]}
        stacks_table = schema.table_of(STACKS, stacks | {"frames": paths})
        tables = frames.with_names(schema.table_of(SAMPLES, samples), stacks_table, self.frames)
        return tables | {FRAMES: self.frames, SESSIONS: sessions(when)}


def sessions(when: dict[str, Any]) -> Any:
    clock = Attributes(type=EventType.SOFTWARE, flags=Flag.FREQ, period_or_frequency=19)
    header = Header(events=[Event(name="cpu-clock", attributes=bytes(clock))], cpus=8)
    same = {"event": "cpu-clock", "samples": SAMPLES_EACH, "sample_rows": DISTINCT, "lost": 0}
    same |= {"notes": "[]", "header": header.SerializeToString(), "created": START_MS * 1000}
    rows = [same | {name: int(column[n]) for name, column in when.items()} for n in range(60)]
    return schema.table_of_rows(SESSIONS, [row | {"is_last": True} for row in rows])


def fill(place: Place, cards: int) -> None:
    for number, service in enumerate(map(Service, range(min(SERVICES, cards)))):
        for hour in range(24):
            start_ms = START_MS + hour * 60 * MINUTE_MS
            times = start_ms, start_ms + 60 * MINUTE_MS
            part = Part(f"card{number}", "day", 60 * hour, 60 * hour + 59, *times)
            tables = service.hour(part)
            for table in TABLES:
                place.write(name := part.name(table), schema.as_file(tables[table]))
                for other in range(number + SERVICES, cards, SERVICES):
                    copy = Path(place.path(part._replace(card=f"card{other}").name(table)))
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    os.link(place.path(name), copy)


def measure(place: Place, what: str, goal_s: float, *flags: str) -> None:
    query = run(CARDPROF, "query", place.url, *flags, "-o", what)
    report = run(CARDPROF, "report", what)
    wall_s, peak_mb = query.wall_s + report.wall_s, max(query.peak_mb, report.peak_mb)
    figure = f"{query.wall_s:.1f} s for the query and {report.wall_s:.1f} s for the report"
    is_met = wall_s <= goal_s and peak_mb <= 2000
    verdict(f"one {what}", f"{figure}, in {peak_mb:,.0f} MB", is_met, f"{goal_s} s, in 2 GB")


if __name__ == "__main__":
    with scratch():
        store = Place(os.environ.get("STORE", "store"))  # One that is kept need be made only once.
        if not os.path.exists(store.root):
            fill(store, int(sys.argv[1]) if sys.argv[1:] else 100)
        size = sum(sum(store.listed(table).values()) for table in TABLES)
        print(f"the store has {size / 1e6:,.0f} MB")
        measure(store, "hour", 2, "--since", spelt(START_MS + 23 * 60 * MINUTE_MS))
        measure(store, "day", 30)

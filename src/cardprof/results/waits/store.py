"""The files of an index from which `wall-time` and `device-idle` are worked out when asked for."""

from msgspec import Struct

from cardprof.results.index.summary import Thread

WALL_TIME, DEVICE_IDLE = "wall-time", "device-idle"
LIVES, READS, FACTS = "waits.lives", "waits.reads", "waits.facts"


class Facts(Struct):
    threads: list[Thread]  # For each life.
    location_of_mark: dict[str, int]
    reading_since_ns: int | None  # None if the agent read no waits.
    refused_pids: list[int]

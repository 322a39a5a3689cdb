"""Every kind of data gives the same tables, by every way that it can take to a user.

Two runs of a program never give the same data. So each way's tables must equal those of an index
that is built again from that way's raw data alone, and must hold the program's known answers. A
replayed capture is the same data every time, so its tables must also equal the capture's own.

A new feature joins by adding to KINDS, WAYS or TABLES.
"""

import shutil
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import pytest

from support import needs, results
from support.gpu import CAPTURES
from support.processes import compile_into, spawning
from support.product import Cardprof, Recording, assert_three_to_one
from support.replay import replaying_card
from support.services import Agent, Daemon, detach

pytestmark = pytest.mark.slow

TABLES = [
    ("info",),
    ("report",),
    ("report", "--top-down"),
    ("report", "--group-by", "process,thread,task,kernel"),
    ("why",),
    ("kernels",),
    ("kernels", "--api"),
    ("kernels", "--transfers"),
    ("kernels", "--builds"),
    ("timeline",),
    ("timeline", "--track", "tasks"),
    ("timeline", "--track", "counters"),
    ("advise",),
]


class Kind(NamedTuple):
    # Given a C compiler, it returns what follows `record`, or else the path of a capture.
    source: Callable
    check: Callable  # Asserts the known answers of a Recording.
    tables: tuple = ()  # Beside TABLES.


def samples(compile_c):
    return ["--", compile_c("three_to_one.c")]


def jit_code(compile_c):
    return ["--", compile_c("jit.c"), "ijit"]


def opencl(compile_c):
    needs.opencl()
    # With hardly any samples, because naming them in a compiler takes seconds.
    return ["-F", 1, "--", compile_c("opencl_launches.c", "-lOpenCL", "-pthread"), "each", 7]


def itt(compile_c):
    folder = needs.fetched("itt")
    flags = (f"-I{folder}/include", folder / "lib/libittnotify.a", "-pthread")
    return ["--", compile_c("itt_client.c", *flags), "annotations"]


def waits(_):
    return ["--waits", "--", "sleep", "0.3"]


def slept(result):
    assert "nanosleep" in result.rows(*WALL_TIME)[0]["function"]


def split_by(key, *selection):
    return lambda result: assert_three_to_one(result.by(key, *selection), within=0.06)


def launched(**counts):
    def check(result):
        found = {row["name"]: row["count"] for row in result.rows("kernels")}
        assert found.items() >= counts.items()

    return check


def launched_from_main(result):
    launched(empty=7)(result)
    assert result.by("function", "--event", "device-time", measure="total_share")["main"] == 1


def has_backward_in_its_step(result):
    options = ("--event", "device-time", "--task", "step")
    assert 0.4 < result.by("function", *options, measure="total_share")["Tensor.backward"] < 0.7


def found_the_memory_bound_kernel(result):
    rows = result.rows("advise")
    assert [row["function"] for row in rows if row["rule"] == "memory-bound"] == ["add"]


ANNOTATE = ("annotate", "heavy")
DEVICE_TIME = ("report", "--event", "device-time", "--top-down")
DEVICE_IDLE, WALL_TIME = (("report", "--event", event) for event in ("device-idle", "wall-time"))
KINDS = {
    "samples": Kind(samples, split_by("function"), (ANNOTATE,)),
    "JIT code": Kind(jit_code, split_by("function", "--module", "[Dynamic]"), (ANNOTATE,)),
    "OpenCL": Kind(opencl, launched_from_main, (DEVICE_TIME, DEVICE_IDLE)),
    "waits": Kind(waits, slept, (WALL_TIME,)),
    "ITT": Kind(itt, split_by("task")),
    "GPU samples": Kind(
        lambda _: CAPTURES / "pair",
        launched(heavy=100, light=100),
        (("report", "--group-by", "line,stall"),),
    ),
    "GPU stacks": Kind(
        lambda _: CAPTURES / "llama",
        has_backward_in_its_step,
        (("kernels", "--group-by", "line,nn_module"),),
    ),
    "GPU counters": Kind(
        lambda _: CAPTURES / "known-counters",
        found_the_memory_bound_kernel,
        (("kernels", "--bandwidth"),),
    ),
}


def on_a_card(source):
    return (
        ["--card", "replay", "--", source]
        if isinstance(source, Path)
        else ["--card", "card", *source]
    )


def local(hosts, source):
    cardprof = hosts("alone")
    if isinstance(source, Path):
        # A replay sends only the raw data, and not the names that its own machine found.
        without_names = shutil.ignore_patterns("found")
        return Recording(
            cardprof, shutil.copytree(source, cardprof.new_path(), ignore=without_names)
        )
    return cardprof.record("-q", *source)


def embedded_daemon(hosts, source):
    return hosts("with cards").record("-q", *on_a_card(source))


def running_daemon(hosts, source):
    return hosts("with a daemon").record("-q", *on_a_card(source))


def detach_and_fetch(hosts, source):
    cardprof = hosts("with a daemon")
    path = cardprof.new_path()
    cardprof.run("session", "wait", detach(cardprof, "-o", path, *on_a_card(source)))
    return Recording(cardprof, path)


def archive(hosts, source):
    return Recording(hosts("elsewhere"), results.export(local(hosts, source), "archive"))


WAYS = [local, embedded_daemon, running_daemon, detach_and_fetch, archive]


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    """Returns a host of each sort, which is set up when it is first asked for."""

    @cache
    def host(sort):
        cardprof = Cardprof(tmp_path_factory.mktemp("host"))
        cardprof.env["POCL_CACHE_DIR"] = str(tmp_path_factory.getbasetemp() / "pocl-ways")
        if sort in ("with cards", "with a daemon"):
            Agent(cardprof, spawn)
            stack.enter_context(replaying_card(cardprof, "replay"))
        if sort == "with a daemon":
            Daemon(cardprof, spawn)
        return cardprof

    with spawning() as spawn, ExitStack() as stack:
        yield host


@pytest.fixture(scope="module")
def source_of(tmp_path_factory):
    compile_c = partial(compile_into, tmp_path_factory.mktemp("programs"))
    return cache(lambda kind: kind.source(compile_c))


def from_raw_data(result, cardprof):
    """Returns a copy of the result that has nothing but its raw data and manifest."""
    path, copy = result.path, cardprof.new_path()
    if path.is_file():
        shutil.unpack_archive(path, path := cardprof.new_path(), "zip")
    shutil.copytree(path / "raw", copy / "raw")
    shutil.copy(path / "result.json", copy)
    return Recording(cardprof, copy)


def tables_of(result, kind):
    """Returns each table's rows, without what says where the card and the result are."""

    def comparable(row):
        if str(row.get("source")).startswith("/"):  # A build's source is a file in the result.
            row["source"] = Path(row["source"]).read_bytes()
        places = ("card", "clock_error_ns", "fix", "tried")  # `why` gives paths in the last two.
        return {key: value for key, value in row.items() if key not in places}

    return {table: list(map(comparable, result.rows(*table))) for table in (*TABLES, *kind.tables)}


@pytest.fixture(scope="module")
def tables_of_capture(hosts, source_of):
    return cache(lambda kind: tables_of(local(hosts, source_of(kind)), kind))


@pytest.mark.parametrize("way", WAYS, ids=lambda way: way.__name__)
@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS.keys())
def test_every_way_gives_the_same_tables(hosts, source_of, tables_of_capture, kind, way):
    result = way(hosts, source := source_of(kind))
    kind.check(result)
    if isinstance(source, Path):
        expected = tables_of_capture(kind)
    else:
        expected = tables_of(from_raw_data(result, hosts("alone")), kind)
    for table, rows in tables_of(result, kind).items():
        assert rows == expected[table], table

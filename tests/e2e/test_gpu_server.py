"""A generation server on a real GPU is traced and sampled by one session after another."""

import importlib.util
import os
import sys
from http.client import HTTPConnection

import pytest

from support import gpu, invariants
from support.processes import spawning
from support.product import Cardprof
from support.servers import Server, launches, session

pytestmark = pytest.mark.gpu


def need_gpu():
    if not (os.path.exists("/dev/nvidiactl") and importlib.util.find_spec("transformers")):
        pytest.skip("needs an NVIDIA GPU, torch and transformers")


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """Returns cardprof, the server's pid, and a function that asks it."""
    need_gpu()
    cardprof = Cardprof(tmp_path_factory.mktemp("server"))
    with spawning() as spawn:
        command = cardprof.command("run", "--", sys.executable, gpu.SOURCES / "generation.py")
        server = Server(spawn, command, cardprof.env)

        def get(path):
            connection = HTTPConnection("127.0.0.1", int(server.greeting), timeout=60)
            connection.request("GET", path)
            with connection.getresponse() as response:
                return response.read().decode()

        yield cardprof, server.pid, get


def commands(recording):
    return sum(launches(recording).values()) + sum(launches(recording, "--transfers").values())


def test_its_instructions_are_sampled_twice(served):
    """This must be the server's first session."""
    cardprof, pid, get = served
    for _ in range(2):
        with session(cardprof, "--pid", pid, *gpu.HOTSPOTS, "--gpu-interval", 2e-5) as result:
            get("/40")
        rows = result.rows("report", "--event", "gpu-cycles")
        assert sum(row["share"] for row in rows if row["function"] in launches(result)) > 0.6
        hottest = next(row["function"] for row in rows if row["function"] in launches(result))
        assert result.rows("annotate", hottest, "--event", "gpu-cycles")


def test_two_sessions_get_the_same_kernels_with_their_python_lines(served):
    cardprof, pid, get = served
    untraced, counts = get("/20"), []
    for _ in range(2):
        with session(cardprof, "--pid", pid) as result:
            assert get("/20") == untraced
        counts.append(launches(result))
        assert result.rows("info")[0]["trace_losses"] == {}
        (line,) = {row["line"] for row in result.rows("kernels", "--group-by", "line")}
        assert line == gpu.line_of("generation.py", "model.generate")
        times = result.by("function", "--event", "device-time", measure="total_share")
        assert times["LlamaMLP.forward"] > 0.05 and times["Handler.do_GET"] == 1
    assert counts[0] == counts[1] and sum(counts[0].values()) > 2000
    invariants.check(result.path)


def test_cudas_profiler_calls_mark_the_part_that_is_recorded(served):
    cardprof, pid, get = served
    with session(cardprof, "--pid", pid) as whole:
        get("/10")
    with session(cardprof, "--pid", pid, "--capture-range", "cuda") as part:
        get("/20"), get("/profiled/10"), get("/100"), get("/profiled/10"), get("/5")
    assert commands(part) == 2 * commands(whole)
    assert part.rows("info")[0]["trace_losses"] == {}


def test_samples_of_code_that_was_only_traced_before_are_named_or_say_why_not(served):
    """CUPTI has been seen both to give their addresses, and not to."""
    cardprof, pid, get = served
    with session(cardprof, "--pid", pid):
        get("/cumsum/1")
    with session(cardprof, "--pid", pid, *gpu.HOTSPOTS) as result:
        get("/cumsum/200")
    shares = result.by("function", "--event", "gpu-cycles")
    hottest = max(shares, key=shares.get)
    is_explained = "record gpu-hotspots in its first session" in result.notes()
    assert shares[hottest] > 0.9 and is_explained == (hottest == "[no address]")
    assert is_explained or hottest in launches(result)


def test_a_busy_server_survives_sessions_and_every_launch_has_its_call(cardprof, spawn):
    need_gpu()
    command = cardprof.command("run", "--", sys.executable, gpu.SOURCES / "busy.py")
    server = Server(spawn, command, cardprof.env)
    for _ in range(4):
        with session(cardprof, "--pid", server.pid) as result:
            assert server.ask("") == "right"
        calls = launches(result, "--api")
        assert min(calls["cudaGraphLaunch"], calls["cudaLaunchKernel"]) >= 100
        assert sum(launches(result).values()) > calls["cudaLaunchKernel"]
        assert result.rows("info")[0]["trace_losses"] == {}


def test_its_counters_are_read(served):
    cardprof, pid, get = served
    with session(cardprof, "--pid", pid, *gpu.COUNTERS) as result:
        get("/40")
    assert launches(result) and result.rows("kernels", "--bandwidth")
    invariants.check(result.path)


def test_torchs_profiler_works_between_sessions_and_counts_the_same(served):
    cardprof, pid, get = served
    with session(cardprof, "--pid", pid) as result:
        get("/10")
    assert int(get("/torch/10")) == commands(result)

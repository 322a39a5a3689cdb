"""What the agent promises to a new source, in a real session of a real program."""

import os
import resource
import threading

import pytest

from cardprof.agent import session as session_module
from cardprof.agent.gpu import vendors
from cardprof.agent.launch.launcher import Surroundings
from cardprof.agent.launch.limits import Limits
from cardprof.agent.processes.tracker import ProcessListener
from cardprof.agent.sources.registry import SOURCES
from cardprof.agent.sources.source import Source
from cardprof.agent.spool.spool import Spool
from cardprof.common import chunks
from cardprof.common.errors import CardprofError
from cardprof.proto.agent_pb2 import Launch, Plan
from cardprof.proto.raw_pb2 import Chunk, GpuSampling, Losses, Records


@pytest.fixture
def record(tmp_path, monkeypatch):
    """Records a shell script with some more sources, and returns the records by their kind."""

    def run(script, *sources, **options):
        monkeypatch.setattr(session_module, "SOURCES", (*SOURCES, *sources))
        limits = Limits(resource.getrlimit(resource.RLIMIT_NOFILE)[0], os.nice(0))
        surroundings = Surroundings(bytes(tmp_path), {b"PATH": b"/usr/bin:/bin"}, limits)
        spool = Spool(tmp_path, 1 << 30)
        plan = Plan(launch=Launch(command=[b"sh", b"-c", script.encode()]), **options)
        session = session_module.Session(plan, spool, surroundings, None, False)
        session.wait()
        session.files.close()
        session.started.result()
        found, number = {}, 0
        while batch := spool.read(number, timeout_s=0):
            for chunk in chunks.consecutive(batch[0], number):
                if chunk.source == Chunk.RECORDS:
                    for entry in Records.FromString(chunks.unpack(chunk)).records:
                        kind = entry.WhichOneof("kind")
                        found.setdefault(kind, []).append(getattr(entry, kind))
            number += batch[1]
        return found

    return run


def test_a_source_is_called_in_order_and_its_parts_reach_the_stream(record, tmp_path):
    calls = []

    class Trial(Source):
        interval_s = 0.01

        def variables(self):
            calls.append("variables")
            return {b"TRIAL": b"7"}

        def describe(self, header):
            calls.append("describe")
            header.recorder += " on trial"

        def start(self, pid):
            calls.append("start")

        def drain(self):
            calls.append("drain")
            if calls.count("drain") == 3:
                (tmp_path / "drained").touch()

        def losses(self):
            return Losses(samples=[123])

        def stop(self, end_ns):
            calls.append("stop")
            self.context.journal.note(f"It ended at {end_ns}.")

        def close(self):
            calls.append("close")

    found = record(
        "timeout 30 sh -c 'until [ -e drained ]; do sleep 0.01; done' && exit $TRIAL", Trial
    )
    (header,), (end,) = found["header"], found["end"]
    drains = ["drain"] * calls.count("drain")
    assert calls == ["variables", "describe", "start", *drains, "stop", "close"]
    assert end.exit_code == 7
    assert header.recorder.endswith(" on trial") and b"TRIAL=7" in header.variables
    assert found["losses"][-1].samples[-1] == 123
    assert f"It ended at {end.time_ns}." in [note.text for note in found["note"]]


@pytest.mark.parametrize("bases", [(Source,), (Source, ProcessListener)], ids=["alone", "listener"])
def test_a_readable_descriptor_wakes_a_source(record, tmp_path, bases):
    os.mkfifo(tmp_path / "question")
    pipe = os.open(tmp_path / "question", os.O_RDWR | os.O_NONBLOCK)

    class Trial(*bases):
        descriptors = (pipe,)

        def drain(self):
            with os.fdopen(pipe, "rb", buffering=0, closefd=False) as file:
                if file.read(100):
                    (tmp_path / "answer").touch()

        def close(self):
            os.close(pipe)

    wait = "timeout 30 sh -c 'until [ -e answer ]; do sleep 0.01; done'"
    assert record(f"sleep 0.1; echo >question; {wait}", Trial)["end"][0].exit_code == 0


def test_a_listener_hears_of_a_childs_whole_life_on_the_thread_that_drains_it(record, tmp_path):
    heard, threads = [], {"fork": set(), "drain": set()}

    class Trial(Source, ProcessListener):
        def drain(self):
            threads["drain"].add(threading.get_ident())

        def on_fork(self, parent, child):
            threads["fork"].add(threading.get_ident())
            heard.append((child.pid, "fork"))

        def on_exec(self, process):
            heard.append((process.pid, "exec"))

        def on_mapping(self, process, mapped):
            if mapped.mapping.path.endswith(b"/sleep"):
                heard.append((process.pid, "mapping"))

        def on_exit(self, process):
            heard.append((process.pid, "exit"))

    record("sleep 0.5 & echo $! >child; wait", Trial)
    child = int((tmp_path / "child").read_text())
    assert [what for pid, what in heard if pid == child] == ["fork", "exec", "mapping", "exit"]
    assert threads["fork"] == threads["drain"]


def test_a_source_that_fails_marks_the_result_and_spares_the_program(record):
    class Broken(Source):
        interval_s = 1

        def drain(self):
            raise ValueError("broken")

    (end,) = record("sleep 0.1; exit 3", Broken)["end"]
    assert (end.exit_code, end.cut_short) == (3, "the agent failed: ValueError('broken')")


def test_a_refusal_keeps_the_program_from_running_and_closes_the_other_sources(record, tmp_path):
    closed = []

    class Unwanted(Source):
        @classmethod
        def is_wanted(cls, context):
            return False

        def close(self):
            closed.append(type(self))

    class Wanted(Unwanted):
        @classmethod
        def is_wanted(cls, context):
            return True

    class Refusing(Source):
        def __init__(self, context):
            raise CardprofError("there is no such device")

    with pytest.raises(CardprofError, match="no such device"):
        record("touch ran", Unwanted, Wanted, Refusing)
    assert closed == [Wanted]
    assert not (tmp_path / "ran").exists()


def test_a_vendors_sampler_completes_the_header_and_gives_the_program_its_variables(
    record, monkeypatch
):
    calls = []

    class Sampler:
        def __init__(self, plan, environment, surroundings, journal):
            plan.gpu.interval_ns = 250
            self.variables = {b"PERIOD": b"9"}

        def relay(self, is_on):
            calls.append("relay")

        def finish(self):
            calls.append("finish")

    monkeypatch.setattr(vendors, "sampler", Sampler)
    found = record("exit $PERIOD", gpu=GpuSampling(kind=GpuSampling.HOTSPOTS))
    assert found["header"][0].gpu == GpuSampling(kind=GpuSampling.HOTSPOTS, interval_ns=250)
    assert found["end"][0].exit_code == 9
    assert calls[:2] == ["relay", "finish"]

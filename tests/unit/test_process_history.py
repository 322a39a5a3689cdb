"""The history of processes gives the same right answers, whatever order its records come in."""

import re

from hypothesis import given
from hypothesis import strategies as st

from cardprof.proto.raw_pb2 import Mapping, Task
from cardprof.results.process_history import ProcessHistory


def fork(time_ns, pid, tid, parent_pid, parent_tid):
    parent = {"parent_pid": parent_pid, "parent_tid": parent_tid}
    return Task(kind=Task.FORK, time_ns=time_ns, pid=pid, tid=tid, **parent)


def task(kind, time_ns, pid, tid, name=b""):
    return Task(kind=kind, time_ns=time_ns, pid=pid, tid=tid, name=name)


def history_of(records):
    history = ProcessHistory()
    for record in records:
        if isinstance(record, Task):
            history.add_task(record)
            list(history.latest_threads())  # Early answers must not stick.
            history.process_name(history.image_at(record.pid, record.time_ns))
        else:
            history.add_mapping(record)
    return history


FAMILY = [
    task(Task.EXEC, 10, 1, 1, b"sh"),
    Mapping(time_ns=11, pid=1, path=b"/bin/sh"),
    # Pid 2 runs a solver, whose first thread exits before the second.
    fork(20, 2, 2, 1, 1),
    task(Task.EXEC, 30, 2, 2, b"solver"),
    Mapping(time_ns=31, pid=2, path=b"/lib/libmath.so"),
    fork(32, 2, 3, 2, 2),
    task(Task.NAME, 34, 2, 3, b"worker"),
    task(Task.EXIT, 36, 2, 2),
    task(Task.EXIT, 40, 2, 3),
    # Pid 2 is reused for a program that Linux hides,
    fork(50, 2, 2, 1, 1),
    task(Task.EXEC, 52, 2, 2, b"sudo"),
    task(Task.EXIT, 53, 2, 2),
    # and again for the middle of a double fork. The daemon gets the worker's old number.
    task(Task.NAME, 55, 1, 1, b"renamed"),
    fork(60, 2, 2, 1, 1),
    fork(62, 3, 3, 2, 2),
    task(Task.EXIT, 64, 2, 2),
    # A second thread executes a program, and so takes the first one's number.
    fork(70, 4, 4, 1, 1),
    task(Task.NAME, 71, 4, 4, b"child"),
    fork(72, 4, 5, 4, 4),
    task(Task.EXIT, 74, 4, 4),
    task(Task.EXEC, 76, 4, 4, b"true"),
    Mapping(time_ns=77, pid=4, path=b"/lib/libmath.so.1"),
    task(Task.EXIT, 78, 4, 4),
    task(Task.EXIT, 90, 1, 1),
]
shuffled_histories = st.permutations(FAMILY).map(history_of)


@given(shuffled_histories)
def test_each_use_of_a_pid_has_its_start_name_parent_and_end(history):
    def described(pid, time_ns):
        image = history.image_at(pid, time_ns)
        parent = history.parent(image)
        lineage = parent and (parent.pid, parent.start_ns)
        return image.start_ns, history.process_name(image), lineage, history.end_ns(image)

    assert described(2, 29) == (20, b"sh", (1, 10), 30)
    assert described(2, 30) == (30, b"solver", None, 40)
    assert described(2, 63) == (60, b"sh", (1, 10), 64)
    assert described(3, 99) == (62, b"sh", (2, 60), None)
    assert described(4, 75) == (70, b"child", (1, 10), 76)
    assert described(4, 76) == (76, b"true", None, 78)
    assert described(9, 50) == (0, b"", None, None)


@given(shuffled_histories)
def test_a_thread_has_its_creators_name_until_it_gets_one(history):
    names = [history.thread_name(3, time_ns) for time_ns in (31, 32, 34, 62)]
    assert names == [b"", b"solver", b"worker", b"renamed"]
    assert history.last_thread_name(3, 32) == b"worker"
    assert history.last_thread_name(2, 20) == b"sh"
    assert sorted(history.latest_threads()) == [
        (1, 1, b"renamed"),
        (2, 2, b"renamed"),
        (3, 3, b"renamed"),
        (4, 4, b"true"),
        (4, 5, b"child"),
    ]
    assert history.thread_count() == 8


@given(shuffled_histories)
def test_loads_hidden_programs_and_survivors_belong_to_one_use_of_a_pid(history):
    assert history.images_that_loaded(re.compile(rb"/libmath\.")) == {
        history.image_at(2, 30): b"/lib/libmath.so",
        history.image_at(4, 76): b"/lib/libmath.so.1",
    }
    assert history.hidden_programs() == [history.image_at(2, 52)]
    assert history.unended_children() == [history.image_at(3, 62)]


def test_names_pass_down_a_line_of_forks_that_is_longer_than_pythons_stack():
    history = ProcessHistory()
    history.add_task(task(Task.EXEC, 1, 1, 1, b"first"))
    images = [history.add_task(fork(n, n, n, n - 1, n - 1)) for n in range(2, 3000)]
    assert {history.process_name(image) for image in reversed(images)} == {b"first"}
    assert {thread.name for thread in history.latest_threads()} == {b"first"}


def test_damaged_records_that_make_processes_each_others_parents_give_no_name():
    history = history_of([fork(5, 1, 1, 2, 2), fork(5, 2, 2, 1, 1)])
    assert history.process_name(history.image_at(1, 5)) == history.thread_name(2, 5) == b""

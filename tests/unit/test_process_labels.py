"""Which process has which label, and which variables make a rank."""

import pytest

from cardprof.common.ranks import place_in
from cardprof.proto.raw_pb2 import Label, Task
from cardprof.results.process_history import ProcessHistory


def family(*labels):
    """10 forks 11, which executes at 200 and forks 12. Then 10 forks another 11, at 500."""
    history = ProcessHistory()
    for key, value, pid, time_ns in labels:
        history.labels.add(Label(key=key, value=value, pid=pid, time_ns=time_ns))
    for time_ns, parent, pid in ((100, 10, 11), (300, 11, 12), (500, 10, 11)):
        fork = {"pid": pid, "tid": pid, "parent_pid": parent, "parent_tid": parent}
        history.add_task(Task(kind=Task.FORK, time_ns=time_ns, **fork))
    for time_ns, pid in ((200, 11), (350, 12)):
        history.add_task(Task(kind=Task.EXEC, time_ns=time_ns, pid=pid, tid=pid))
    return history.labels


def test_a_label_goes_down_forks_and_execs_but_not_to_a_reused_pid():
    labels = family(("rank", b"3", 11, 250))
    assert [labels.at(*at) for at in ((11, 200), (12, 310), (12, 400))] == [{"rank": "3"}] * 3
    assert [labels.at(*at) for at in ((10, 400), (11, 150), (11, 600))] == [{}] * 3


def test_the_nearest_and_latest_label_counts():
    labels = family(("a", b"card", 0, 0), ("a", b"x", 11, 250), ("a", b"", 11, 260))
    assert (labels.at(10, 50), labels.at(12, 400)) == ({"a": "card"}, {})
    assert labels.values() == {"a": ["card"]}


STEP = {"SLURM_PROCID": "1", "SLURM_STEP_NUM_TASKS": "2", "SLURM_STEP_ID": "0"}


@pytest.mark.parametrize(
    ("variables", "rank"),
    [
        (STEP, 1),
        ({"SLURM_PROCID": "0", "SLURM_NTASKS": "4"}, None),  # A batch script.
        (STEP | {"OMPI_COMM_WORLD_RANK": "5", "OMPI_COMM_WORLD_SIZE": "8"}, 5),
        (STEP | {"RANK": "7", "WORLD_SIZE": "8", "LOCAL_RANK": "3"}, 7),
        ({"RANK": "1"}, None),
        ({"PMI_RANK": "2", "PMI_SIZE": "2"}, None),
        ({"PMI_RANK": "two", "PMI_SIZE": "4"}, None),
    ],
)
def test_the_innermost_launcher_gives_the_rank(variables, rank):
    assert getattr(place_in(variables), "rank", None) == rank

"""The part of a session's header that no source fills in."""

import os

import cardprof
from cardprof.agent.perf import pmus
from cardprof.agent.processes.pid_namespace import covers_whole_card
from cardprof.common import sample_clock
from cardprof.proto.agent_pb2 import Plan
from cardprof.proto.raw_pb2 import Header


def _target(plan: Plan) -> "Header.Target.ValueType":
    if plan.HasField("launch"):
        return Header.LAUNCH
    if plan.HasField("pid"):
        return Header.PID
    return Header.ALL if covers_whole_card(plan) else Header.CGROUP


def new_header(plan: Plan) -> Header:
    """Returns a header that describes this card and the plan, for a session that starts now."""
    system = os.uname()
    return Header(
        recorder=f"cardprof-agent {cardprof.__version__}",
        architecture=system.machine,
        linux_release=os.fsencode(system.release),
        hostname=os.fsencode(system.nodename),
        cpus=len(pmus.online_cpus()),
        start_ns=sample_clock.now_ns(),
        target=_target(plan),
        command=plan.launch.command,
        starts_paused=plan.starts_paused,
        injected=plan.HasField("launch") and not plan.no_inject,
        analysis=plan.analysis if plan.HasField("analysis") else None,
    )

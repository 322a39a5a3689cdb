"""Carries out `cardprof record`."""

import os
import shutil
import subprocess
import sys
from contextlib import nullcontext

from cardprof.analysis.metrics import definitions
from cardprof.cli import client as clients
from cardprof.cli import detached, gpu_plan, options, watch
from cardprof.cli.client import Client
from cardprof.cli.commands.record import Request, unused_name
from cardprof.cli.local_agent import LocalAgent
from cardprof.common import event_spelling
from cardprof.common.environment import original_environment
from cardprof.common.errors import ProgramMissing, ProgramNotRunnable
from cardprof.common.failures import to_error
from cardprof.daemon.trust.registry import LOCAL_CARD
from cardprof.host.home import Home
from cardprof.host.settings import Settings
from cardprof.proto.agent_pb2 import Launch, Plan
from cardprof.proto.daemon_pb2 import Session, StartSessionRequest
from cardprof.results.folder import ResultFolder

_CALL_GRAPHS = {"fp": Plan.FRAME_POINTER, "dwarf": Plan.DWARF, "none": Plan.NONE}


def run(request: Request, local: LocalAgent | None) -> int:
    flags, output = options.from_flags(request.search_dirs), request.output or unused_name()
    search = flags.then(Settings.read(Home.of_user(), request.config).search)
    ResultFolder.check_unused(output)
    plan = _plan(request)
    if request.is_while:
        _check_runnable(request.words[0])
    find = clients.required if request.detach else clients.running
    daemon = None if local else find(request.address, request.credentials)
    with (
        nullcontext(daemon)
        if daemon
        else clients.embedded(local, output, flags, request.config) as client
    ):
        start = StartSessionRequest(cards=request.cards or [LOCAL_CARD], plan=plan)
        session = client.call(lambda stub: stub.StartSession(start))
        if session.state == Session.FAILED:
            raise to_error(session.failure)
        if request.detach:
            detached.remember(session.id, request.output, search)
            print(session.id)
            print(
                f"Recording. Next: `cardprof session wait|stop|fetch {session.id}`.",
                file=sys.stderr,
            )
            return 0
        with watch.stopping_on_signals(client, session.id):
            status = _run_on_host(request.words, client, session.id) if request.is_while else 0
            final = watch.watch(
                client, session.id, with_output=not local, owns_terminal=not request.launches
            )
        if not client.is_embedded:
            watch.fetch(client, session.id, output, search)
    if not request.quiet:
        watch.summarise(output)
    return status or final.exit_status


def _plan(request: Request) -> Plan:
    gpu, events = gpu_plan.split(request)
    for listed in (*events, *request.counted):
        event_spelling.parse(listed)
    python_perf = request.sampler == "python-perf"
    plan = Plan(
        events=events,
        gpu=gpu,
        counted=request.counted,
        analysis=definitions.load(request.analyses[-1]) if request.analyses else None,
        period=request.period or 0,
        no_switches=request.no_utilisation,
        waits=request.waits,
        python_perf=python_perf,
        frequency_hz=request.frequency or 0,
        call_graph=_CALL_GRAPHS[request.call_graph or ("none" if python_perf else "fp")],
        stack_bytes=request.stack_bytes or 0,
        duration_s=request.duration or 0,
        no_inject=request.no_inject,
        jit_lines=request.jit_lines,
        starts_paused=request.start_paused,
    )
    if request.pid:
        plan.pid = request.pid
    elif request.everything:
        plan.all = True
    else:
        words, variables = (
            [os.fsencode(word) for word in listed] for listed in (request.words, request.variables)
        )
        plan.launch.CopyFrom(Launch(command=words, variables=variables))
    return plan


def _check_runnable(program: str) -> None:
    if not shutil.which(program):
        if "/" in program and os.path.exists(program):
            raise ProgramNotRunnable(f"cannot run {program}: it is not executable")
        raise ProgramMissing(f"cannot run {program} on this host: it was not found")


def _run_on_host(words: tuple[str, ...], client: Client, session: str) -> int:
    try:
        process = subprocess.Popen(words, env=original_environment(), close_fds=False)
        with watch.forwarding_termination(process):
            status = process.wait()
    except OSError as error:
        raise ProgramNotRunnable(f"cannot run {words[0]}: {error.strerror}") from None
    finally:
        watch.stop(client, session, "the end of the host's command")
    return 128 - status if status < 0 else status

"""cardprof-agent: serves one card to its host, over mutual TLS."""

import argparse
import dataclasses
import fcntl
import logging
import os
import shlex
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from cardprof.agent import footprint

footprint.shrink()

import grpc
from grpc_health.v1 import health, health_pb2_grpc

import cardprof
from cardprof.agent.launch import preparation
from cardprof.agent.launch.limits import raise_limits
from cardprof.agent.service import AgentService
from cardprof.agent.settings import SYSTEM_FILE, Settings
from cardprof.common import link, logs, serving
from cardprof.common.environment import original_environment
from cardprof.common.errors import CardprofError
from cardprof.common.launching.caller import set_caller_aside
from cardprof.common.text import printable
from cardprof.proto.agent_pb2_grpc import add_AgentServicer_to_server

log = logging.getLogger(__name__)

_THREADS = 128
_SILENT_WAIT_S = 1.0


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="cardprof-agent", description=__doc__)
    parser.add_argument(
        "--config",
        type=Path,
        metavar="FILE",
        help=f"read the settings from this file (default: {SYSTEM_FILE})",
    )
    parser.add_argument(
        "--listen",
        metavar="HOST:PORT",
        help=f"wait for the host at this address (default: {Settings.listen})",
    )
    parser.add_argument(
        "--credentials",
        metavar="DIR",
        help="use the credentials that `cardprof card add` wrote to this folder",
    )
    parser.add_argument(
        "--spool", metavar="DIR", help="keep recorded data in this folder until the host has it"
    )
    parser.add_argument(
        "--print-env",
        action="store_true",
        help="print the variables that prepare a server, so that `record --pid` can trace it",
    )
    parser.add_argument(
        "--verbose", action="store_true", help="log what the agent and its helpers do"
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {cardprof.__version__}")
    return parser.parse_args()


def _settings(arguments: argparse.Namespace) -> Settings:
    home = os.environ.get("CARDPROF_HOME")
    default = Path(home, "agent.yaml") if home else SYSTEM_FILE
    path = arguments.config or (default if default.exists() else None)
    flags = {key: getattr(arguments, key) for key in ("listen", "credentials", "spool")}
    settings = Settings.read(path) if path else Settings()
    settings = dataclasses.replace(settings, **{k: v for k, v in flags.items() if v})
    if not settings.credentials:
        raise CardprofError(
            "no credentials; run `cardprof card add NAME HOST:PORT --credentials DIR` on the host, "
            "copy DIR here, and pass `--credentials DIR`"
        )
    if not settings.spool:
        state = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state"
        folder = home or os.environ.get("STATE_DIRECTORY") or Path(state, "cardprof")
        settings.spool = str(Path(folder, "spool"))
    return settings


def _claim_spool(folder: str) -> None:
    """Locks the spool's folder for as long as this agent runs."""
    os.makedirs(folder, 0o700, exist_ok=True)
    try:
        fcntl.flock(os.open(folder, os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise CardprofError(
            f"another agent uses the spool {folder}; pass another --spool"
        ) from None


def _serve(arguments: argparse.Namespace) -> None:
    settings, limits = _settings(arguments), raise_limits()
    # A priority that systemd gave the agent is not meant for the programs that it launches.
    limits = limits._replace(niceness=max(limits.niceness, 0))
    _claim_spool(settings.spool)
    service = AgentService(settings, settings.surroundings(limits))
    server = grpc.server(
        ThreadPoolExecutor(_THREADS),
        options=link.SERVER_OPTIONS,
        interceptors=[serving.Gate(_refusal)],
        maximum_concurrent_rpcs=_THREADS,
    )
    add_AgentServicer_to_server(service, server)
    health_pb2_grpc.add_HealthServicer_to_server(health.HealthServicer(), server)
    address = serving.listen(
        server, settings.listen, partial(link.Credentials.read, Path(settings.credentials))
    )
    server.start()
    log.info("listening on %s", address)
    if not settings.run_as:
        log.warning("run_as is not set, so launched programs have the agent's own rights")

    def reload() -> None:
        fresh = _settings(arguments)
        service.settings, service.surroundings = fresh, fresh.surroundings(limits)

    serving.run_until_stopped(reload)
    # Only Ctrl-C, because a SIGTERM that is sent to both a process and its group arrives twice.
    signal.signal(signal.SIGINT, lambda *_: threading.Thread(target=service.kill_programs).start())
    message = "waiting for launched programs to end; Ctrl-C kills them"
    (notice := threading.Timer(_SILENT_WAIT_S, log.info, [message])).start()
    service.shut_down()
    notice.cancel()
    server.stop(grace=2).wait()


def _refusal(context: grpc.ServicerContext) -> str:
    """Returns why a caller may not use this agent, or nothing if it is the host's daemon.

    The same authority also signs the other cards and the users, so a signature is not enough.
    """
    is_daemon = serving.peer_name(context) == link.DAEMON_NAME
    return "" if is_daemon else "only the host's daemon may use this agent"


def _print_variables() -> None:
    def warn(note: str) -> None:
        print(f"cardprof-agent: {note}", file=sys.stderr)

    for name, value in preparation.variables(original_environment(), warn).items():
        sys.stdout.buffer.write(name + os.fsencode(f"={shlex.quote(os.fsdecode(value))}\n"))


def main() -> None:
    set_caller_aside()
    arguments = _arguments()
    if arguments.print_env:
        _print_variables()
        return
    if arguments.verbose:
        logs.be_verbose()
    else:
        serving.log_to_stderr()
    try:
        _serve(arguments)
    except (CardprofError, OSError) as error:
        sys.exit(f"cardprof-agent: {printable(str(error))}")


if __name__ == "__main__":
    main()

"""The agent that a relay starts. Its argument is its private folder."""

import fcntl
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from cardprof.agent import footprint

footprint.shrink()

import grpc

from cardprof.agent.launch.limits import raise_limits
from cardprof.agent.over_ssh import RELAYS, SOCKET
from cardprof.agent.service import AgentService
from cardprof.agent.settings import Settings
from cardprof.common import link, serving
from cardprof.proto.agent_pb2_grpc import add_AgentServicer_to_server

_THREADS = 64
_LOOK_INTERVAL_S = 2


def _is_unwanted(service: AgentService, relays: int) -> bool:
    """Returns whether no host is connected or expected back. If so, new relays now wait."""
    with suppress(BlockingIOError):
        fcntl.flock(relays, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if not service.expects_a_host():
            return True
        fcntl.flock(relays, fcntl.LOCK_UN)
    return False


def main() -> None:
    folder = Path(sys.argv[1])
    serving.log_to_stderr()
    (folder / "spool").mkdir(0o700, exist_ok=True)
    settings = Settings(spool=str(folder / "spool"))
    service = AgentService(settings, settings.surroundings(raise_limits()))
    server = grpc.server(ThreadPoolExecutor(_THREADS), options=link.SERVER_OPTIONS)
    add_AgentServicer_to_server(service, server)
    # The socket needs no TLS, because only its owner can enter the folder.
    server.add_insecure_port(link.unix_address(folder / SOCKET))
    server.start()
    stopped = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopped.set())
    relays = os.open(folder / RELAYS, os.O_RDWR)
    while not stopped.wait(_LOOK_INTERVAL_S) and not _is_unwanted(service, relays):
        pass
    service.shut_down()
    server.stop(grace=2).wait()
    os._exit(0)


if __name__ == "__main__":
    main()

"""The agent that `cardprof record` starts for this machine.

    python -m cardprof.agent.embedded FOLDER LINK

It serves FOLDER/agent.sock, writes a byte to the socket LINK once it does, and ends when LINK is
closed. Launched programs get the directory, environment and descriptors that it was started with.
"""

import os
import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from cardprof.agent import footprint

footprint.shrink()

import grpc

from cardprof.agent.launch.launcher import Surroundings
from cardprof.agent.launch.limits import raise_own
from cardprof.agent.service import AgentService
from cardprof.agent.settings import Settings
from cardprof.common import link
from cardprof.common.environment import original_environment
from cardprof.proto.agent_pb2_grpc import add_AgentServicer_to_server


def _inherited_descriptors() -> tuple[int, ...]:
    found = []
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with suppress(OSError):
            if descriptor > 2 and os.get_inheritable(descriptor):
                found.append(descriptor)
    return tuple(found)


def main() -> None:
    folder, parent = sys.argv[1], socket.socket(fileno=int(sys.argv[2]))
    parent.set_inheritable(False)
    surroundings = Surroundings(
        os.getcwdb(), original_environment(), raise_own(), inherited=_inherited_descriptors()
    )

    def reached_the_group(number: int, _: object) -> None:
        surroundings.group_signal = number

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
        if signal.getsignal(number) != signal.SIG_IGN:  # Under nohup, the program ignores it too.
            signal.signal(number, reached_the_group)

    service = AgentService(Settings(spool=folder), surroundings)
    server = grpc.server(ThreadPoolExecutor(8), options=link.SERVER_OPTIONS)
    add_AgentServicer_to_server(service, server)
    server.add_insecure_port(
        link.unix_address(Path(folder, "agent.sock"))
    )  # Only its owner can enter FOLDER.
    server.start()
    with suppress(OSError):
        parent.send(b"1")
        parent.recv(1)
    service.shut_down()
    os._exit(0)  # Nothing is left to save, and the user is waiting.


if __name__ == "__main__":
    main()

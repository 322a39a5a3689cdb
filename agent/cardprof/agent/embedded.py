"""The agent that `cardprof record` starts for this machine, as a helper.

Its argument is a private folder, in which it serves agent.sock. It reads a pickled `Caller` from
standard input, writes a byte to standard output once it serves, and ends when its input is closed.
It is started with the signals blocked that `GroupSignals` needs.
"""

import os
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from cardprof.agent import footprint

footprint.shrink()

import grpc

from cardprof.agent.launch.launcher import Surroundings
from cardprof.agent.launch.limits import raise_limits
from cardprof.agent.service import AgentService
from cardprof.agent.settings import Settings
from cardprof.common import link
from cardprof.common.launching.caller import Caller
from cardprof.proto.agent_pb2_grpc import add_AgentServicer_to_server


def main() -> None:
    folder = sys.argv[1]
    caller: Caller = pickle.load(sys.stdin.buffer)
    surroundings = Surroundings(os.getcwdb(), caller.environment, raise_limits(), inherited=caller)
    service = AgentService(Settings(spool=folder), surroundings)
    server = grpc.server(ThreadPoolExecutor(8), options=link.SERVER_OPTIONS)
    add_AgentServicer_to_server(service, server)
    # The socket needs no TLS, because only its owner can enter the folder.
    server.add_insecure_port(link.unix_address(Path(folder, "agent.sock")))
    server.start()
    with suppress(OSError):
        os.write(sys.stdout.fileno(), b"1")
    sys.stdin.buffer.read()
    service.shut_down()
    os._exit(0)  # Nothing is left to save, and the user is waiting.


if __name__ == "__main__":
    main()

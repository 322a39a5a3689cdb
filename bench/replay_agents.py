"""replay_agents.py RESULT COUNT RATE: agents that each replay a result at RATE samples a second.

They have the real service, spool and TLS. Only the sampling is replaced.
"""

import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import grpc

from cardprof.agent.held_session import HeldSession
from cardprof.agent.service import AgentService
from cardprof.agent.settings import Settings
from cardprof.agent.spool.spool import Spool
from cardprof.common import chunks, link, serving
from cardprof.common.perf_records import records_in
from cardprof.daemon.trust.enrolment import enrol
from cardprof.host.home import Home
from cardprof.proto.agent_pb2 import StartRequest
from cardprof.proto.agent_pb2_grpc import add_AgentServicer_to_server
from cardprof.proto.raw_pb2 import Chunk

FIRST_PORT = 21000
_SPOOL_BYTES = 16 << 20  # Small, so that a daemon which falls behind loses data.

Script = list[tuple[float, Chunk]]  # When to spool each chunk.


class Replaying(AgentService):
    def __init__(self, folder: Path, script: Script) -> None:
        settings = Settings(spool=str(folder))
        super().__init__(settings, settings.surroundings(1024))
        self._script = script

    def _begin(self, request: StartRequest) -> HeldSession:
        (folder := self._folder / request.session).mkdir(parents=True)
        held = self._held[request.session] = HeldSession(
            request.session, Spool(folder, _SPOOL_BYTES)
        )
        threading.Thread(target=self._replay, args=(held.spool,), daemon=True).start()
        return held

    def _replay(self, spool: Spool) -> None:
        began_s = time.monotonic()
        for due_s, chunk in self._script:
            time.sleep(max(began_s + due_s - time.monotonic(), 0))
            spool.append(Chunk.FromString(chunk.SerializeToString()))
        spool.close()


def main() -> None:
    script: Script = []
    samples = 0
    with Path(sys.argv[1], "raw/0.chunks").open("rb") as raw:
        for chunk, _ in chunks.read_frames(raw):
            if chunk.source == Chunk.SAMPLES:
                samples += sum(1 for _ in records_in(chunks.unpack(chunk)))
            script.append((samples / float(sys.argv[3]), chunk))
    servers = []
    for number in range(int(sys.argv[2])):
        address, keys = f"127.0.0.1:{FIRST_PORT + number}", list[link.Credentials]()
        enrol(Home.of_user(), "card", f"replay{number}", keys.append, address)
        servers.append(server := grpc.server(ThreadPoolExecutor(4), options=link.SERVER_OPTIONS))
        add_AgentServicer_to_server(Replaying(Path(f"spools/{number}"), script), server)
        serving.listen(server, address, partial(keys.__getitem__, 0))
        server.start()
    print("listening on all ports", flush=True)
    signal.pause()


if __name__ == "__main__":
    main()

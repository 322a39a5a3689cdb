"""replay_agents.py RESULT COUNT RATE: agents that each replay a result at RATE samples a second.

With a RATE of 0 they keep the recording's own pace, and its clock. They have the real
service, spool and TLS. Only the sampling is replaced.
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
from cardprof.agent.launch.limits import Limits
from cardprof.agent.service import AgentService
from cardprof.agent.settings import Settings
from cardprof.agent.spool.spool import Spool
from cardprof.common import chunks, link, serving
from cardprof.common.perf_records import records_in
from cardprof.daemon.trust.enrolment import enrol
from cardprof.daemon.windows.segments import Timed
from cardprof.host.home import Home
from cardprof.proto.agent_pb2 import DescribeRequest, Description, StartRequest
from cardprof.proto.agent_pb2_grpc import add_AgentServicer_to_server
from cardprof.proto.raw_pb2 import Chunk
from cardprof.results.raw import header_of

FIRST_PORT = 21000
_SPOOL_BYTES = 16 << 20  # Small, so that a daemon which falls behind loses data.

Script = list[tuple[float, Chunk]]  # When to spool each chunk.


class Replaying(AgentService):
    def __init__(self, folder: Path, script: Script, start_ns: int) -> None:
        settings = Settings(spool=str(folder))
        super().__init__(settings, settings.surroundings(Limits(1024, 0)))
        self._script, self._start_ns, self._began_ns = script, start_ns, 0

    def Describe(self, request: DescribeRequest, context: grpc.ServicerContext) -> Description:
        description = super().Describe(request, context)
        if self._start_ns:
            elapsed_ns = time.monotonic_ns() - self._began_ns if self._began_ns else 0
            description.monotonic_ns = self._start_ns + elapsed_ns
        return description

    def _begin(self, request: StartRequest) -> HeldSession:
        (folder := self._folder / request.session).mkdir(parents=True)
        held = self._held[request.session] = HeldSession(
            request.session, Spool(folder, _SPOOL_BYTES)
        )
        if self._start_ns:  # As a session at a store's low rate does.
            held.spool.send_seldom()
        threading.Thread(target=self._replay, args=(held.spool,), daemon=True).start()
        return held

    def _replay(self, spool: Spool) -> None:
        began_s, self._began_ns = time.monotonic(), time.monotonic_ns()
        for due_s, chunk in self._script:
            time.sleep(max(began_s + due_s - time.monotonic(), 0))
            spool.append(Chunk.FromString(chunk.SerializeToString()))
        spool.close()


def main() -> None:
    script: Script = []
    samples, rate, due_s = 0, float(sys.argv[3]), 0.0
    start_ns = 0 if rate else header_of(Path(sys.argv[1], "raw/0.chunks")).start_ns
    with Path(sys.argv[1], "raw/0.chunks").open("rb") as raw:
        for chunk, _ in chunks.read_frames(raw):
            if chunk.source == Chunk.SAMPLES:
                samples += sum(1 for _ in records_in(chunks.unpack(chunk)))
            due_s = (
                samples / rate if rate else max(due_s, (Timed.of(chunk).time_ns - start_ns) / 1e9)
            )
            script.append((due_s, chunk))
    servers = []
    for number in range(int(sys.argv[2])):
        address, keys = f"127.0.0.1:{FIRST_PORT + number}", list[link.Credentials]()
        enrol(Home.of_user(), "card", f"replay{number}", keys.append, address)
        servers.append(server := grpc.server(ThreadPoolExecutor(4), options=link.SERVER_OPTIONS))
        add_AgentServicer_to_server(Replaying(Path(f"spools/{number}"), script, start_ns), server)
        serving.listen(server, address, partial(keys.__getitem__, 0))
        server.start()
    print("listening on all ports", flush=True)
    signal.pause()


if __name__ == "__main__":
    main()

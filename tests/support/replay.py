"""A card that answers each session with a stored recording. Only the sampling is not real."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import grpc

from cardprof.agent.held_session import HeldSession
from cardprof.agent.launch.limits import Limits
from cardprof.agent.service import AgentService
from cardprof.agent.settings import Settings
from cardprof.agent.spool.spool import Spool
from cardprof.common import chunks, link, serving
from cardprof.proto.agent_pb2_grpc import add_AgentServicer_to_server
from support.services import free_port


class _Replaying(AgentService):
    def _begin(self, request):
        (folder := self._folder / request.session).mkdir(parents=True)
        spool = Spool(folder, 1 << 30)
        with open(os.path.join(request.plan.launch.command[0], b"raw/0.chunks"), "rb") as raw:
            for chunk, _ in chunks.read_frames(raw):
                spool.append(chunk)
        spool.close()
        return self._held.setdefault(request.session, HeldSession(request.session, spool))


@contextmanager
def replaying_card(cardprof, name):
    """Adds a card on which the command to record is the path of the result to replay."""
    address, folder = f"127.0.0.1:{free_port()}", cardprof.folder / f"{name}-agent"
    cardprof.run("card", "add", name, address, "--credentials", folder / "credentials")
    settings = Settings(spool=str(folder / "spool"))
    server = grpc.server(ThreadPoolExecutor(4), options=link.SERVER_OPTIONS)
    service = _Replaying(settings, settings.surroundings(Limits(1024, 0)))
    add_AgentServicer_to_server(service, server)
    serving.listen(server, address, partial(link.Credentials.read, folder / "credentials"))
    server.start()
    try:
        yield
    finally:
        server.stop(None).wait()

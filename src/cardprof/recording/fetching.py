"""Copies a finished session's result from a running daemon."""

import logging
from pathlib import Path

from cardprof.daemon.sessions import transfer
from cardprof.host.home import Home
from cardprof.host.search_settings import SearchSettings
from cardprof.proto.daemon_pb2 import FetchResultRequest
from cardprof.proto.daemon_pb2_grpc import DaemonStub
from cardprof.recording.client import Client
from cardprof.recording.observer import Observer
from cardprof.results.folder import ResultFolder
from cardprof.results.result import Result
from cardprof.symbols.search.store import Cache

log = logging.getLogger(__name__)


def fetch_result(
    client: Client, session: str, output: Path, search: SearchSettings, observer: Observer
) -> None:
    """Copies the result to `output`, and looks for names in `search` with the user's own rights."""
    cache_folder = Home.of_user().cache
    cache = Cache(cache_folder)
    request = FetchResultRequest(session=session, cached=cache.content_hashes())

    def download(daemon: DaemonStub) -> None:
        with ResultFolder.claimed(output):
            transfer.receive(daemon.FetchResult(request), output, cache)

    log.debug("fetching session %s into %s", session, output)
    observer.progress("fetching the result")
    client.persist(download)
    if search != SearchSettings():
        with Result(output, cache_folder, observer.progress) as result:
            result.resolve(search)

"""Runs the daemon: as a service, or embedded in one command."""

import fcntl
import logging
import os
import shutil
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import grpc

from cardprof.common import link, serving
from cardprof.common.errors import CardprofError
from cardprof.common.private import FOLDER_MODE, make_private_folder
from cardprof.daemon.cards.endpoints import Cards
from cardprof.daemon.service import DaemonService
from cardprof.daemon.sessions import upkeep
from cardprof.daemon.sessions.manager import Sessions
from cardprof.host import store_terms
from cardprof.host.home import Home
from cardprof.host.settings import Settings
from cardprof.proto import daemon_pb2
from cardprof.proto.daemon_pb2_grpc import add_DaemonServicer_to_server

log = logging.getLogger(__name__)

_THREADS = 512
_TIDY_INTERVAL_S = 600
_RECOVERY_INTERVAL_S = 30


def _server(sessions: Sessions, options: link.Options) -> grpc.Server:
    service = DaemonService(sessions)
    refusal = "you are not a user of this daemon; ask for `cardprof user add`"
    gate = serving.Gate(lambda context: "" if service.user_of(context) else refusal)
    server = grpc.server(
        ThreadPoolExecutor(_THREADS),
        options=options,
        interceptors=[gate],
        maximum_concurrent_rpcs=_THREADS,
    )
    add_DaemonServicer_to_server(service, server)
    return server


@contextmanager
def embedded(sessions: Sessions, private_folder: Path) -> Iterator[grpc.Channel]:
    """Serves `sessions` on a socket in that folder, and yields a channel to it."""
    server = _server(sessions, link.UNIX_SERVER_OPTIONS)
    server.add_insecure_port(link.unix_address(socket := private_folder / "daemon.sock"))
    server.start()
    try:
        with link.unix_channel(socket) as channel:
            yield channel
    finally:
        sessions.abandon()
        server.stop(None)


def serve(home: Home, config: Path | None) -> None:
    """Runs the daemon as a service, until SIGTERM or SIGINT."""
    from cardprof.daemon import metrics
    from cardprof.daemon.trust.authority import Authority

    sessions = Sessions(home, _settings(home, config), Cards(home))
    home.runtime.mkdir(parents=True, exist_ok=True)
    make_private_folder(home.results)
    try:
        fcntl.flock(os.open(home.results, os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise CardprofError(f"another daemon already serves {home.state}") from None
    home.results.chmod(FOLDER_MODE)  # It may hold results from before they were made private.
    servers = [_server(sessions, link.UNIX_SERVER_OPTIONS)]
    mask = os.umask(0o177)  # Nobody else may connect before the socket has its group.
    servers[0].add_insecure_port(link.unix_address(home.socket))
    os.umask(mask)
    _admit_group(home.socket, sessions.settings.socket_group)
    if sessions.settings.listen:
        servers.append(_server(sessions, link.SERVER_OPTIONS))
        credentials = Authority(home.state).daemon_credentials
        address = serving.listen(servers[1], sessions.settings.listen, credentials)
        log.info("listening on %s", address)
    if sessions.settings.metrics:
        metrics.serve(sessions, sessions.settings.metrics)
    sessions.resume()
    for server in servers:
        _add_health_and_reflection(server)
        server.start()
    log.info("listening on %s", home.socket)

    reloaded = threading.Event()
    threading.Thread(target=_maintain_results, args=(sessions, reloaded), daemon=True).start()
    threading.Thread(target=_keep_recovering, args=(sessions,), daemon=True).start()
    threading.Thread(target=_fill_store, args=(sessions,), daemon=True).start()

    def reload() -> None:
        sessions.settings = _settings(home, config)
        _admit_group(home.socket, sessions.settings.socket_group)
        reloaded.set()

    serving.run_until_stopped(reload)
    for server in servers:
        server.stop(None)
    sessions.abandon()


def _settings(home: Home, config: Path | None) -> Settings:
    if (settings := Settings.read(home, config)).store:
        store_terms.check_installed()
    return settings


def _fill_store(sessions: Sessions) -> None:
    while not sessions.settings.store:  # Only then are its libraries sure to be installed.
        time.sleep(1)
    from cardprof.daemon.windows import always_on, shipping

    for work in (shipping.keep_shipping, shipping.keep_in_order):
        threading.Thread(target=work, args=(sessions,), daemon=True).start()
    always_on.AlwaysOn(sessions).run()


def _add_health_and_reflection(server: grpc.Server) -> None:
    from grpc_health.v1 import health, health_pb2_grpc
    from grpc_reflection.v1alpha import reflection

    name = daemon_pb2.DESCRIPTOR.services_by_name["Daemon"].full_name
    healthy = health.HealthServicer()
    healthy.set(name, "SERVING")  # type: ignore[arg-type]
    health_pb2_grpc.add_HealthServicer_to_server(healthy, server)
    names = [name, health.SERVICE_NAME, reflection.SERVICE_NAME]
    reflection.enable_server_reflection(names, server)


def _admit_group(socket: Path, group: str) -> None:
    """Lets `group` use the socket. Without a group, only the daemon's user may."""
    try:
        if group:
            shutil.chown(socket, group=group)
        socket.chmod(0o660 if group else 0o600)
    except (LookupError, PermissionError):
        raise CardprofError(
            f"socket_group is {group!r}, but the daemon's user is in no such group"
        ) from None


def _keep_recovering(sessions: Sessions) -> None:
    while True:
        sessions.recover()
        time.sleep(_RECOVERY_INTERVAL_S)


def _maintain_results(sessions: Sessions, reloaded: threading.Event) -> None:
    """Applies the retention settings now and then, and resolves stored results after a reload."""
    while True:
        sessions.tidy()
        if not reloaded.wait(_TIDY_INTERVAL_S):
            continue
        reloaded.clear()
        for folder in sessions.stored():
            try:
                if folder.manifest.session not in sessions.running() and upkeep.may_improve(
                    folder, sessions.home.cache
                ):
                    upkeep.resolve_again(folder, sessions.settings.search, sessions.home.cache)
            except (CardprofError, OSError) as error:
                log.warning("cannot resolve session %s: %s", folder.manifest.session, error)

"""What the daemon and the agent share as long-running services."""

import logging
import os
import queue
import signal
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import grpc

from cardprof.common.errors import CardprofError
from cardprof.common.link import Credentials, check_address

log = logging.getLogger(__name__)


def log_to_stderr() -> None:
    """Sends the log to standard error, with times unless systemd's journal adds them."""
    stamp = "" if "JOURNAL_STREAM" in os.environ else "%(asctime)s "
    logging.basicConfig(level=logging.INFO, format=stamp + "%(levelname)s %(message)s")


def listen(server: grpc.Server, address: str, read: Callable[[], Credentials]) -> str:
    """Listens with mutual TLS, and returns the address with the real port in place of 0.

    Credentials are read for each connection, so renewing them needs no restart.
    """
    current = read()

    def configuration() -> grpc.ServerCertificateConfiguration:
        pair = (current.key, current.certificate)
        return grpc.ssl_server_certificate_configuration([pair], current.authority)

    def renewed() -> grpc.ServerCertificateConfiguration | None:
        nonlocal current
        with suppress(CardprofError, OSError):
            if (found := read()) != current:
                current = found
                return configuration()
        return None

    credentials = grpc.dynamic_ssl_server_credentials(configuration(), renewed, True)  # type: ignore[arg-type]
    try:
        port = server.add_secure_port(check_address(address), credentials)
    except RuntimeError:
        raise CardprofError(
            f"cannot listen on {address}: the port is taken, the address is not this machine's, "
            "or the credentials are damaged"
        ) from None
    return f"{address.rpartition(':')[0]}:{port}"


def peer_name(context: grpc.ServicerContext) -> str:
    """Returns the name in the caller's certificate, which is empty on a Unix socket."""
    names: Any = context.auth_context().get("x509_common_name", ())
    return b"".join(names).decode()


class Gate(grpc.ServerInterceptor):
    """Refuses a call, of any service, if `refusal` gives a reason to."""

    def __init__(self, refusal: Callable[[grpc.ServicerContext], str]) -> None:
        self._refusal = refusal

    def intercept_service(self, continuation: Any, handler_call_details: Any) -> Any:
        if (handler := continuation(handler_call_details)) is None:
            return None
        kinds = ("unary_unary", "unary_stream", "stream_unary", "stream_stream")
        kind = next(kind for kind in kinds if getattr(handler, kind))

        def guarded(request: Any, context: grpc.ServicerContext) -> Any:
            if reason := self._refusal(context):
                context.abort(grpc.StatusCode.PERMISSION_DENIED, reason)
            return getattr(handler, kind)(request, context)

        return getattr(grpc, f"{kind}_rpc_method_handler")(
            guarded, handler.request_deserializer, handler.response_serializer
        )


def _tell_systemd(state: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as link:
            link.sendto(state.encode(), "\0" + address[1:] if address[0] == "@" else address)


def run_until_stopped(reload: Callable[[], None]) -> None:
    """Reloads on SIGHUP, feeds systemd's watchdog, and returns on SIGTERM or SIGINT."""
    signals: queue.SimpleQueue[int] = queue.SimpleQueue()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda received, _: signals.put(received))
    interval_s = int(os.environ.get("WATCHDOG_USEC", 15_000_000)) / 3e6
    _tell_systemd("READY=1")
    while True:
        with suppress(queue.Empty):
            if signals.get(timeout=interval_s) != signal.SIGHUP:
                break
            try:
                reload()
                log.info("reloaded the configuration")
            except (CardprofError, OSError) as error:
                log.error("kept the old configuration: %s", error)
        _tell_systemd("WATCHDOG=1")
    _tell_systemd("STOPPING=1")

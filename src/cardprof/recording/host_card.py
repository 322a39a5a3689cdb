"""Records the command of `--with-host`, and adds it to the cards' result as one more card."""

import secrets
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

from cardprof.common import sample_clock
from cardprof.common.errors import CardprofError
from cardprof.common.launching.caller import Caller
from cardprof.host.search_settings import SearchSettings
from cardprof.proto.agent_pb2 import DescribeRequest
from cardprof.proto.daemon_pb2 import Session
from cardprof.recording import client as clients
from cardprof.recording import watch
from cardprof.recording.attending import attend, start
from cardprof.recording.client import Client
from cardprof.recording.joining import move_card
from cardprof.recording.local_agent import LocalAgent
from cardprof.recording.observer import Observer
from cardprof.recording.plan import plan_of
from cardprof.recording.request import Request
from cardprof.recording.signals import StopSignals
from cardprof.results.clock import ROUND_TRIP

_NAME = "host"
_TRIES, _TIMEOUT_S = 5, 10


def _round_trip(client: Client) -> bytes:
    """Returns what puts this machine's clock on the daemon's, by which the cards' times count."""

    def once() -> tuple[int, int, int]:
        before_ns = sample_clock.now_ns()
        described = client.persist(lambda d: d.Describe(DescribeRequest(), timeout=_TIMEOUT_S))
        half_ns = (sample_clock.now_ns() - before_ns) // 2
        daemon_ns = described.monotonic_ns % (1 << 62)
        return daemon_ns - half_ns, before_ns + half_ns, daemon_ns + half_ns

    return ROUND_TRIP.pack(*min((once() for _ in range(_TRIES)), key=lambda t: t[2] - t[0]))


class HostRecording:
    """Records the command of `--with-host` on this machine, into a result beside the cards'."""

    def __init__(
        self, request: Request, caller: Caller, output: Path, search: SearchSettings
    ) -> None:
        self._output = output.absolute().with_name(f"{output.name}.host-{secrets.token_hex(4)}")
        self._round_trips = b""
        self._request = request.for_host()
        with ExitStack() as cleanup:
            agent = cleanup.enter_context(LocalAgent(caller))
            self._client = cleanup.enter_context(
                clients.embedded(agent, self._output, search, request.config)
            )
            self.close = cleanup.pop_all().close

    def attend(self, client: Client, session: str, observer: Observer, signals: StopSignals) -> int:
        """Runs the command while the cards' `session` lasts, and returns its exit status."""
        is_stopped = False

        def show(state: Session) -> None:
            if is_stopped:  # Until then the terminal is the command's.
                observer.progress(watch.progress_text(state, with_count=True))

        def stop_cards() -> None:
            nonlocal is_stopped
            if not is_stopped:
                is_stopped = True
                cause = signals.first.cause if signals.first else "the end of the host's command"
                with suppress(CardprofError):  # Following the session fails too, and says why.
                    watch.stop(client, session, cause=cause)

        self._measure_clock(client)
        with ThreadPoolExecutor(1) as pool:
            final = pool.submit(watch.follow, client, session, show, None)
            try:
                own = start(self._client, self._request, plan_of(self._request))
                status = attend(self._client, own, self._request, observer, signals, stop_cards)
            finally:
                stop_cards()
        try:
            status = status or final.result().exit_status
            self._measure_clock(client)
        except CardprofError:
            observer.tell(f"The host's own recording is in {self._output}.")
            raise
        return status

    def add_to(self, result: Path) -> None:
        move_card(self._output, result, _NAME, self._round_trips)

    def _measure_clock(self, client: Client) -> None:
        if not client.is_embedded:
            self._round_trips += _round_trip(client)

"""Serves the daemon's state to Prometheus. docs/guide/fleet.md lists the metrics."""

import logging
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait

from prometheus_client import CollectorRegistry, ProcessCollector, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from cardprof.common.errors import CardprofError
from cardprof.daemon import tallies
from cardprof.daemon.cards import doctor
from cardprof.daemon.sessions.manager import Sessions
from cardprof.daemon.windows.always_on import running_by_card
from cardprof.daemon.windows.outbox import Outbox
from cardprof.host.settings import DEFAULT_METRICS
from cardprof.proto.daemon_pb2 import Card

log = logging.getLogger(__name__)

_PATIENCE_S = 2  # A card that takes longer is shown as it was at its last answer.
_COUNTERS = {
    tallies.SAMPLES: ("samples", "Samples in finished windows and sessions."),
    tallies.LOST_SAMPLES: ("lost_samples", "Samples that those are known to have lost."),
    tallies.STORED_WINDOWS: ("stored_windows", "Windows that the daemon put into its store."),
    tallies.DROPPED_WINDOWS: ("dropped_windows", "Windows that could not be made or kept."),
}


def serve(sessions: Sessions, address: str) -> None:
    """Only a chosen address must be free, since a machine may have several daemons."""
    registry = CollectorRegistry()
    registry.register(_Cards(sessions))
    ProcessCollector(registry=registry)
    host, _, port = address.rpartition(":")
    try:
        server, _ = start_http_server(int(port), host.strip("[]"), registry)
        log.info("serving metrics on %s:%d", host, server.server_port)
    except OSError as error:
        problem = f"cannot serve metrics on {address}: {error.strerror}; change `metrics`"
        if address != DEFAULT_METRICS:
            raise CardprofError(problem) from None
        log.warning("%s", problem)


def _gauge(name: str, meaning: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(f"cardprof_{name}", meaning, labels=["card"])
    for card, value in values.items():
        family.add_metric([card], value)
    return family


class _Cards(Collector):
    def __init__(self, sessions: Sessions) -> None:
        self._sessions, self._pool = sessions, ThreadPoolExecutor(32)
        self._asked: dict[str, Future[Card]] = {}
        self._answers: dict[str, Card] = {}

    def collect(self) -> Iterator[Metric]:
        cards, running = self._health(), self._sessions.running().values()
        for tally, (name, meaning) in _COUNTERS.items():
            family = CounterMetricFamily(f"cardprof_{name}", meaning, labels=["card"])
            for card, value in (dict.fromkeys(cards, 0.0) | tallies.by_card(tally)).items():
                family.add_metric([card], value)
            yield family
        up = {name: card.HasField("agent") for name, card in cards.items()}
        yield _gauge("card_up", "Whether the card's agent answers.", up)
        counts = Counter(card.name for each in running for card in each.folder.manifest.cards)
        sessions = {name: counts[name] for name in cards}
        yield _gauge("card_sessions", "The daemon's sessions on the card.", sessions)
        spools = {
            n: c.agent.spool_bytes for n, c in cards.items() if c.agent.HasField("spool_bytes")
        }
        yield _gauge("card_spool_bytes", "Data that waits on the card.", spools)
        if self._sessions.settings.store:
            yield from self._of_store(cards)

    def _of_store(self, cards: Mapping[str, Card]) -> Iterator[Metric]:
        always = running_by_card(self._sessions)
        is_on = {name: name in always and card.HasField("agent") for name, card in cards.items()}
        yield _gauge("card_recording", "Whether the card is being recorded for the store.", is_on)
        waiting = {name: len(Outbox(each.folder.path).names()) for name, each in always.items()}
        yield _gauge("waiting_windows", "Windows that are made, but not yet stored.", waiting)
        until = {name: each.folder.manifest.created.timestamp() for name, each in always.items()}
        until |= tallies.by_card(tallies.STORED_UNTIL)
        lags = {name: max(time.time() - until[name], 0) for name in cards if name in until}
        yield _gauge("lag_seconds", "The time since the end of the last stored window.", lags)
        is_up = tallies.by_card(tallies.STORE_UP).get("", 1)
        yield GaugeMetricFamily("cardprof_store_up", "Whether the store takes windows.", is_up)

    def _health(self) -> dict[str, Card]:
        cards = self._sessions.cards
        members = cards.registry.members()
        for member in members:
            if member.name not in self._asked or self._asked[member.name].done():
                self._asked[member.name] = self._pool.submit(doctor.health, cards, member)
                self._asked[member.name].add_done_callback(self._take)
        done, _ = wait([self._asked[member.name] for member in members], _PATIENCE_S)
        for answer in done:
            self._take(answer)
        return {member.name: self._answers.get(member.name, Card()) for member in members}

    def _take(self, answer: Future[Card]) -> None:
        self._answers[answer.result().name] = answer.result()

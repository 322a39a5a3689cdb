"""The host's side of `cardprof doctor`, `events` and `card list`."""

import time
from collections.abc import Iterator
from datetime import UTC, datetime

import grpc

import cardprof
from cardprof.common import link
from cardprof.common.errors import CardprofError
from cardprof.daemon.cards.endpoints import Cards, RoundTrip, greet, how_to_upgrade
from cardprof.daemon.trust.registry import Member
from cardprof.proto import daemon_pb2
from cardprof.proto.agent_pb2 import Check, CheckRequest, Description, EventList, ListEventsRequest
from cardprof.proto.agent_pb2_grpc import AgentStub

_RENEW_WITHIN_DAYS = 60
_TOLERATED_OFFSET_S = 2
_CHECK_TIMEOUT_S = 120


def health(cards: Cards, member: Member) -> daemon_pb2.Card:
    """Returns a card's row of `card list`: its agent's description, or why that is missing."""
    card = daemon_pb2.Card(
        name=member.name, address=member.address, expires_unix_s=int(member.expires.timestamp())
    )
    try:
        endpoint = cards.endpoint(member.name)
        with endpoint.open() as channel:
            card.agent.CopyFrom(greet(endpoint, AgentStub(channel)))
    except CardprofError as error:
        card.problem = str(error)
    return card


def events(cards: Cards, name: str, request: ListEventsRequest) -> EventList:
    with cards.agent(name) as agent:
        return agent.ListEvents(request, timeout=_CHECK_TIMEOUT_S)


def _failed(name: str, error: CardprofError) -> Check:
    detail, _, fix = str(error).partition("; ")
    return Check(
        name=name,
        status=Check.FAILED,
        detail=detail,
        fix=fix or "correct the card's address, or start its agent",
    )


def checks(cards: Cards, name: str) -> Iterator[Check]:
    """Yields the checks of the link, versions, clocks and certificate, and then the agent's."""
    endpoint = cards.endpoint(name)
    with endpoint.open() as channel:
        agent = AgentStub(channel)
        try:
            trip = RoundTrip.quickest(agent, 5)
            offset_s = (trip.description.realtime_ns - time.time_ns()) / 1e9
            trip_ms = (trip.after_ns - trip.before_ns) / 1e6
            yield Check(name="link", detail=f"{endpoint.address} answers in {trip_ms:.1f} ms")
            link.check_protocol(trip.description, f"the agent on {name}", "the host's cardprof")
            yield _versions(name, trip.description)
            member = cards.registry.find(name)
            yield _clocks(offset_s, trip_ms, has_certificate=member is not None)
            if member:
                yield _certificate(member)
            yield from agent.Check(CheckRequest(), timeout=_CHECK_TIMEOUT_S).checks
        except grpc.RpcError as error:
            yield _failed("link", endpoint.unreachable(error))
        except CardprofError as error:
            yield _failed("versions", error)


def _versions(card: str, agent: Description) -> Check:
    check = Check(name="versions", detail=f"agent {agent.version}, host {cardprof.__version__}")
    if agent.protocol < link.PROTOCOL:
        check.status, check.fix = Check.WARNING, how_to_upgrade(card)
        check.detail += (
            "; this agent needs frame pointers, gives no Python frames or stacks of launches, and "
            "refuses the newer flags"
        )
    return check


def _clocks(offset_s: float, trip_ms: float, has_certificate: bool) -> Check:
    aligned = f"samples can be aligned to within {trip_ms / 2:.1f} ms"
    if abs(offset_s) < _TOLERATED_OFFSET_S:
        return Check(name="clocks", detail=f"the dates agree, and {aligned}")
    off = f"the card's date is {offset_s:+,.0f} s off"
    if not has_certificate:
        return Check(name="clocks", detail=f"{off}, but {aligned}")
    detail = f"{off}, which certificates depend on; {aligned}"
    return Check(name="clocks", status=Check.WARNING, detail=detail, fix="run NTP on both machines")


def _certificate(member: Member) -> Check:
    check = Check(name="certificate", detail=f"valid until {member.expires:%Y-%m-%d}")
    if (member.expires - datetime.now(UTC)).days < _RENEW_WITHIN_DAYS:
        check.status = Check.WARNING
        check.fix = f"run `cardprof card install` again, or `cardprof card renew {member.name}`"
    return check

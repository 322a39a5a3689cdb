"""Works out what is left to do for a session that nobody will resume."""

import logging
import os
import time
from collections.abc import Callable
from contextlib import suppress

import grpc

from cardprof.common.errors import CardprofError
from cardprof.daemon.cards.endpoints import CONNECT_TIMEOUT_S, UNREACHABLE, Cards, Endpoint, greet
from cardprof.daemon.sessions.claims import Claim, Terms
from cardprof.proto.agent_pb2 import ReadRequest, ReleaseRequest, StopRequest
from cardprof.proto.agent_pb2_grpc import AgentStub
from cardprof.results.folder import ResultFolder

log = logging.getLogger(__name__)

_KEEP_S = 7 * 24 * 3600  # How long a spool waits for a result that is missing.
_END_S = 5


def reach(cards: Cards, name: str) -> Endpoint | None:
    """Returns the card's endpoint if its agent answers."""
    with suppress(CardprofError):
        endpoint = cards.endpoint(name)
        with endpoint.open() as channel:
            greet(endpoint, AgentStub(channel))
        return endpoint
    return None


def implied_terms(folder: ResultFolder) -> Terms | None:
    """Returns the claim that a stored result lacks, if a daemon without claims left it open."""
    manifest = folder.manifest
    unread = [
        card.name
        for number, card in enumerate(manifest.cards)
        if manifest.is_recording
        or (card.problem.startswith(UNREACHABLE) and _has_data(folder, number))
    ]
    if not unread:
        return None
    return Terms(os.fsencode(folder.path.absolute()), unread, is_resumable=manifest.is_recording)


def prepare(
    claim: Claim, cards: Cards, reach: Callable[[str], Endpoint | None]
) -> tuple[ResultFolder, dict[int, Endpoint]] | None:
    """Returns the result and the cards that can add to it now, by their numbers in it.

    Spools that can add nothing are released here. A card that was removed is forgotten.
    """
    terms = claim.terms
    before = terms.unread + terms.spent, dict(terms.missed_s)
    terms.unread = [name for name in terms.unread if cards.may_return(name)]
    terms.spent = [name for name in terms.spent if cards.may_return(name)]
    waiting = [name for name in terms.unread if name in terms.missed_s]
    if waiting and claim.find_result():
        waiting, terms.missed_s = [], {}
    if expired := [name for name in waiting if time.time() - terms.missed_s[name] > _KEEP_S]:
        log.warning(
            "The result %s of an interrupted session has been gone for a week, so the rest of its "
            "data is dropped on %s.",
            claim.result,
            ", ".join(expired),
        )
        terms.unread = [name for name in terms.unread if name not in expired]
        terms.spent += expired
    asked = [name for name in terms.unread if name not in waiting]
    ready = {name: endpoint for name in asked if (endpoint := reach(name))}
    folder = claim.find_result() if ready else None
    if ready and not folder:
        _keep_for_later(claim, ready)
    terms.spent = [name for name in terms.spent if not _release(reach(name), claim.session)]
    if (terms.unread + terms.spent, terms.missed_s) != before:
        claim.save()
    if not folder:
        return None
    entries = enumerate(folder.manifest.cards)
    return folder, {number: ready[card.name] for number, card in entries if card.name in ready}


def _keep_for_later(claim: Claim, ready: dict[str, Endpoint]) -> None:
    """Ends a session whose result is missing, and leaves its spools on the cards.

    Nothing tells a deleted result from a moved one, and the spools cannot be read without it.
    """
    if ended := [name for name, endpoint in ready.items() if _end(endpoint, claim.session)]:
        claim.terms.missed_s |= dict.fromkeys(ended, time.time())
        log.warning(
            "The result %s of an interrupted session is gone, so that session is ended on %s, "
            "where the rest of its data is kept for a week. If you moved the result, put it or a "
            "link to it back into %s, and it will be completed.",
            claim.result,
            ", ".join(ended),
            claim.result.parent,
        )


def _end(endpoint: Endpoint, session: str) -> bool:
    """Stops the session, gives it a moment to end, and returns whether the agent has answered."""
    with endpoint.open() as channel:
        agent = AgentStub(channel)
        try:
            stop = StopRequest(session=session, cause="the host, which could not find its result")
            agent.Stop(stop, timeout=CONNECT_TIMEOUT_S)
        except grpc.RpcError as error:
            return bool(error.code() == grpc.StatusCode.NOT_FOUND)
        with suppress(grpc.RpcError):  # Reading beyond the last chunk returns once it has ended.
            list(agent.Read(ReadRequest(session=session, first_number=2**31), timeout=_END_S))
    return True


def _has_data(folder: ResultFolder, number: int) -> bool:
    return folder.raw(number).is_file() and folder.raw(number).stat().st_size > 0


def _release(endpoint: Endpoint | None, session: str) -> bool:
    """Asks the agent to delete the session's spool, and returns whether it has confirmed that."""
    if not endpoint:
        return False
    try:
        with endpoint.open() as channel:
            AgentStub(channel).Release(ReleaseRequest(session=session), timeout=CONNECT_TIMEOUT_S)
    except grpc.RpcError:
        return False
    return True

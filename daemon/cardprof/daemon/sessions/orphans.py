"""Works out what is left to do for a session that nobody will resume."""

import logging
import os
from collections.abc import Callable
from contextlib import suppress

import grpc

from cardprof.common.errors import CardprofError
from cardprof.daemon.cards.endpoints import CONNECT_TIMEOUT_S, UNREACHABLE, Cards, Endpoint, greet
from cardprof.daemon.sessions.claims import Claim, Terms
from cardprof.proto.agent_pb2 import ReleaseRequest
from cardprof.proto.agent_pb2_grpc import AgentStub
from cardprof.results.folder import ResultFolder

log = logging.getLogger(__name__)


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
    before = terms.unread + terms.spent
    terms.unread = [name for name in terms.unread if cards.may_return(name)]
    terms.spent = [name for name in terms.spent if cards.may_return(name)]
    ready = {name: endpoint for name in terms.unread if (endpoint := reach(name))}
    folder = claim.find_result() if ready else None
    if ready and not folder:
        # Without the first chunks, which only the result had, the later ones cannot be read.
        log.warning(
            "The result %s of an interrupted session is gone, so that session is ended on %s and "
            "the rest of its data is dropped.",
            claim.result,
            ", ".join(ready),
        )
        terms.unread = [name for name in terms.unread if name not in ready]
        terms.spent += ready
    terms.spent = [name for name in terms.spent if not _release(reach(name), claim.session)]
    if terms.unread + terms.spent != before or (ready and not folder):
        claim.save()
    if not folder:
        return None
    entries = enumerate(folder.manifest.cards)
    return folder, {number: ready[card.name] for number, card in entries if card.name in ready}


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

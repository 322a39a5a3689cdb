"""Gives a card or a user credentials, and then trusts them."""

from collections.abc import Callable
from typing import Literal

from cardprof.common.errors import CardprofError
from cardprof.common.link import Credentials, check_address
from cardprof.daemon.trust import authority
from cardprof.daemon.trust.registry import Member, Registry
from cardprof.host.home import Home


def enrol(
    home: Home,
    kind: Literal["card", "user"],
    name: str,
    deliver: Callable[[Credentials], None],
    address: str = "",
    existing: Literal["refuse", "require", "renew"] = "refuse",
) -> Member:
    """Issues credentials, hands them to `deliver`, and then registers and returns the member.

    `existing` says what to do about a member of that name. Nothing is registered if `deliver`
    raises. A renewal leaves the old certificate valid.
    """
    registry = Registry(home.state, kind)
    with home.as_owner():
        known = registry.get(name) if existing == "require" else registry.find(name)
        if known and existing == "refuse":
            raise CardprofError(
                f"the {kind} {name} exists already; `cardprof {kind} renew` gives it new "
                f"credentials, and `cardprof {kind} remove` ends its trust"
            )
        certificate_name = known.certificate_name if known else registry.new_certificate_name(name)
        if address:
            address = check_address(address)
        elif known:
            address = known.address
        use = authority.SERVER if kind == "card" else authority.CLIENT
        credentials = authority.Authority(home.state).issue(certificate_name, [use])
    deliver(credentials)
    member = Member(name, certificate_name, authority.expiry(credentials), address)
    with home.as_owner():
        registry.save(member)
    return member

"""Issues, renews and revokes credentials, for `cardprof card` and `cardprof user`.

A member is a card or a user that the host trusts.
"""

from pathlib import Path
from typing import Literal

from cardprof.common.link import Credentials
from cardprof.daemon.trust.registry import Member, Registry
from cardprof.host.home import Home

Kind = Literal["card", "user"]


def issue(kind: Kind, name: str, folder: Path, address: str = "", renewing: bool = False) -> Member:
    """Registers a member, and writes its credentials to `folder`."""
    from cardprof.daemon.trust.authority import write_credentials
    from cardprof.daemon.trust.enrolment import enrol

    def deliver(credentials: Credentials) -> None:
        write_credentials(credentials, folder)

    return enrol(
        Home.of_daemon(), kind, name, deliver, address, "require" if renewing else "refuse"
    )


def renew(kind: Kind, name: str, folder: Path, address: str = "") -> None:
    member = issue(kind, name, folder, address, renewing=True)
    print(
        f"Wrote credentials to {folder}, valid until {member.expires:%Y-%m-%d}. Put them in place "
        "of the old ones."
    )


def remove(kind: Kind, name: str) -> None:
    home = Home.of_daemon()
    with home.as_owner():
        Registry(home.state, kind).remove(name)
    print(f"Removed the {kind} {name}. Its credentials are no longer accepted.")

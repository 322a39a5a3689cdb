"""What both ends of an ssh card agree on."""

SCHEME = "ssh://"
READY = b"cardprof-agent: ready"  # The line after which the connection carries gRPC.


def is_ssh_card(name: str) -> bool:
    return name.lower().startswith(SCHEME)

"""What both ends of a gRPC link agree on: versions, limits and credential files."""

import os
import re
import time
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import grpc

import cardprof
from cardprof.common import sample_clock
from cardprof.common.chunks import MAX_FRAME_BYTES
from cardprof.common.errors import CardprofError
from cardprof.proto.agent_pb2 import Description, Plan

PROTOCOL = 2  # Since 2, a plan may have a delay, a capture range, a cgroup, a container and more.
OLDEST_PROTOCOL = 1

AUTHORITY_FILE, CERTIFICATE_FILE, KEY_FILE = "authority.pem", "certificate.pem", "key.pem"
DAEMON_NAME = "daemon.cardprof"

MAX_REQUEST_BYTES = 4 << 20
Options = tuple[tuple[str, int], ...]
SERVER_OPTIONS: Options = (
    ("grpc.max_receive_message_length", MAX_REQUEST_BYTES),
    ("grpc.so_reuseport", 0),  # Or a second server would silently share the first one's port.
    ("grpc.keepalive_time_ms", 60_000),
    ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
)
# A Unix socket reports its peer's death by itself. Pings would only drop a suspended client.
UNIX_SERVER_OPTIONS: Options = tuple(
    (
        dict(SERVER_OPTIONS) | {"grpc.keepalive_time_ms": 2**31 - 1, "grpc.http2.bdp_probe": 0}
    ).items()
)
CHANNEL_OPTIONS = (
    ("grpc.max_receive_message_length", MAX_FRAME_BYTES + (2 << 20)),
    ("grpc.enable_http_proxy", 0),
    ("grpc.keepalive_time_ms", 10_000),  # A cut cable sends no reset.
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.use_local_subchannel_pool", 1),  # A new channel must not inherit an old one's backoff.
)


def check_address(address: str) -> str:
    """Returns the address if it is HOST:PORT, and raises CardprofError otherwise."""
    match = re.fullmatch(r"(\[[0-9A-Fa-f:.]+\]|[\w.-]+):(\d{1,5})", address, re.ASCII)
    if not match or int(match[2]) > 65535:
        raise CardprofError(f"{address!r} is not HOST:PORT, such as card0:50051 or [::1]:50051")
    return address


@dataclass(frozen=True)
class Credentials:
    """One end's key and certificate, and the authority that it trusts."""

    authority: bytes
    certificate: bytes
    key: bytes

    @classmethod
    def read(cls, folder: Path) -> "Credentials":
        try:
            names = (AUTHORITY_FILE, CERTIFICATE_FILE, KEY_FILE)
            return cls(*((folder / name).read_bytes() for name in names))
        except OSError as error:
            raise CardprofError(
                f"cannot read the credentials {error.filename}: {error.strerror}; "
                "`cardprof card add` writes them for a card, and `cardprof user add` for a user"
            ) from error

    def channel(self, address: str, peer_name: str, more: Options = ()) -> grpc.Channel:
        """Returns a channel to a peer that must have a certificate for `peer_name`."""
        credentials = grpc.ssl_channel_credentials(self.authority, self.key, self.certificate)
        options = (*CHANNEL_OPTIONS, *more, ("grpc.ssl_target_name_override", peer_name))
        return grpc.secure_channel(f"dns:///{address}", credentials, options)


@cache
def unix_address(socket: Path) -> str:
    """Returns gRPC's address for a Unix socket.

    A socket's path may have only 107 bytes, so the address goes through an open folder.
    """
    return f"unix:/proc/self/fd/{os.open(socket.parent, os.O_PATH)}/{socket.name}"


def check_protocol(peer: Description, theirs: str, ours: str) -> None:
    """Raises CardprofError if the two ends, called `theirs` and `ours`, share no protocol."""
    if peer.protocol < OLDEST_PROTOCOL:
        raise CardprofError(
            f"{theirs} ({peer.version}) is too old for {ours} ({cardprof.__version__}); upgrade "
            f"{theirs}"
        )
    if peer.oldest_protocol > PROTOCOL:
        raise CardprofError(
            f"{theirs} ({peer.version}) is too new for {ours} ({cardprof.__version__}); upgrade "
            f"{ours}"
        )


def check_plan(plan: Plan, peer: Description, theirs: str, remedy: str = "upgrade it") -> None:
    """Raises CardprofError if the peer, called `theirs`, would ignore a part of the plan."""
    since_protocol_2 = {
        "sweep": plan.launch.runs_trials,
        "--capture-range": plan.capture_range,
        "--cgroup": plan.cgroup,
        "--container": plan.container,
        "--delay": plan.delay_s,
        "--grace": plan.HasField("launch") and plan.HasField("grace_s"),
        "--interpreter-frames": plan.interpreter_frames,
        "--jit-lines": plan.jit_lines,
        "--save-launch": plan.save_launch,
    }
    given = [flag for flag, value in since_protocol_2.items() if value]
    if given and peer.protocol < 2:
        raise CardprofError(f"{theirs} ({peer.version}) is too old for {given[0]}; {remedy}")


def description(sessions: int) -> Description:
    """Returns what this end tells a peer about itself."""
    return Description(
        version=cardprof.__version__,
        oldest_protocol=OLDEST_PROTOCOL,
        protocol=PROTOCOL,
        architecture=os.uname().machine,
        sessions=sessions,
        monotonic_ns=sample_clock.now_ns(),
        realtime_ns=time.time_ns(),
    )


def unix_channel(socket: Path) -> grpc.Channel:
    options = (*CHANNEL_OPTIONS, ("grpc.default_authority", "localhost"))
    return grpc.insecure_channel(unix_address(socket), options)


def explain(error: grpc.RpcError, program: str, renewal: str) -> str:
    """Returns why a call failed and what to do, in place of gRPC's words about sockets."""
    details = error.details() or ""
    if error.code() not in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED):
        return details
    for pattern, cause in (
        ("expired", f"a certificate has expired, or a clock is wrong; renew it with {renewal}"),
        (
            "Hostname Verification|Peer name",
            f"it holds someone else's credentials; give it its own with {renewal}",
        ),
        (
            "CERTIFICATE_VERIFY",
            f"its credentials are from another authority; replace them with {renewal}",
        ),
        ("refused", f"nothing listens there; start {program}"),
        ("resolv|DNS", "its name does not resolve"),
        (
            "timed out|Deadline|unreachable|No route",
            "it does not answer; check the address and any firewall",
        ),
    ):
        if re.search(pattern, details, re.I):
            return cause
    return (
        f"the connection was closed: {program} is not behind that port, or refuses these "
        "credentials"
    )

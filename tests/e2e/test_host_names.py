"""A card's name means what it means to the system's other programs."""

import subprocess

import pytest

from support import needs
from support.binaries import SHARED
from support.services import Agent, Daemon

pytestmark = pytest.mark.slow


def test_a_name_that_only_the_systems_resolver_knows_reaches_its_card(
    cardprof, compile_c, spawn, tmp_path
):
    needs.root()
    module = compile_c("nss_card.c", *SHARED, name="modules/libnss_card.so.2")
    (switch := tmp_path / "nsswitch.conf").write_text("passwd: files\ngroup: files\nhosts: card\n")
    # The namespace has only loopback, so no query can reach a real name server.
    script = f"ip link set lo up && mount --bind {switch} /etc/nsswitch.conf && echo && exec cat"
    holder = spawn(
        ["unshare", "--mount", "--net", "sh", "-c", script],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    )
    assert holder.stdout.readline()
    cardprof.prefix = ("nsenter", f"--target={holder.pid}", "--mount", "--net", f"--wd={tmp_path}")
    cardprof.env["LD_LIBRARY_PATH"] = str(module.parent)
    Agent(cardprof, spawn, prefix=cardprof.prefix, host="card.local")

    probe = ("--", "sh", "-c", "echo ${GRPC_DNS_RESOLVER-unset}")
    assert cardprof.record("--card", "card", *probe).process.stdout == "unset\n"
    assert cardprof.record(*probe).process.stdout == "unset\n"
    cardprof.run("card", "add", "other", "other.local:50051", "--credentials", "keys")
    assert "does not resolve" in cardprof.fails("record", "--card", "other", *probe, status=125)
    Daemon(cardprof, spawn)
    assert cardprof.record("--card", "card", *probe).process.stdout == "unset\n"
    assert cardprof.record(*probe).process.stdout == "unset\n"

"""`--card ssh://` on an arm64 card with Debian 11 and no Python, which is a chroot on the guest."""

import gzip
import sys

import pytest

from support import bundles
from support.card import CROSS_COMPILER
from support.product import assert_three_to_one

pytest_plugins = ["support.card"]
pytestmark = pytest.mark.card

AS_SSH = """#!{python}
import os, shlex, sys
script = "HOME=/tmp chroot /srv/old sh -c " + shlex.quote(sys.argv[-1])
os.execvp("ssh", ["ssh", "-F", "{config}", *sys.argv[1:-1], script])
"""


def test_an_old_arm_card_needs_nothing(cardprof, guest, compile_c, tmp_path):
    root = gzip.compress(bundles.debian_11("arm64").read_bytes(), 1)
    guest.run(
        "mkdir /srv/old && cd /srv/old && tar -xzf - && mount -t proc none proc && "
        "mount --bind /sys sys && mount --bind /dev dev",
        input=root,
    )
    ssh = tmp_path / "ssh"
    ssh.write_text(AS_SSH.format(python=sys.executable, config=guest.ssh_config))
    ssh.chmod(0o700)
    bundles.keeping_parts(cardprof).env["CARDPROF_SSH"] = str(ssh)
    program = compile_c("three_to_one.c", "-static", compiler=CROSS_COMPILER)
    result = cardprof.record("--card", "ssh://card", "--send", program, "--", "./three_to_one")
    assert_three_to_one(result.by(), within=0.08)

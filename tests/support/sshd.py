"""An old amd64 card with a real sshd on loopback: Debian 11 in a chroot, without Python."""

import os
import signal
import stat
import subprocess

import psutil

from support import bundles, needs
from support.services import Service, free_port

UID = 64111
_START = (
    'cd "$1" && mount -t proc none proc && mount --bind -r /sys sys && '
    "exec chroot . /usr/sbin/sshd -De"
)


class OldCard:
    """Its one user is `ordinary`. Like a hardened server, it forwards nothing."""

    def __init__(self, folder, spawn):
        needs.machine("x86_64")
        self.root, self.port, self._key = folder / "root", free_port(), folder / "key"
        self.home = self.root / "home/ordinary"
        self.home.mkdir(parents=True)
        subprocess.run(
            ["tar", "-xf", bundles.debian_11("amd64", "openssh-server"), "-C", self.root],
            check=True,
        )
        os.chown(self.home, UID, UID)
        (self.root / "tmp").chmod(0o1777)
        (self.root / "run/sshd").mkdir()
        for name in ("null", "random", "urandom"):
            (device := self.root / "dev" / name).unlink(missing_ok=True)
            os.mknod(device, stat.S_IFCHR, os.stat(f"/dev/{name}").st_rdev)
            device.chmod(0o666)
        for key in (self._key, self.root / "etc/ssh/host_key"):
            subprocess.run(["ssh-keygen", "-qN", "", "-t", "ed25519", "-f", key], check=True)
        files = {
            "passwd": "root:*:0:0::/:/bin/sh\nsshd:*:100:100::/:/bin/false\n"
            f"ordinary:*:{UID}:{UID}::/home/ordinary:/bin/sh\n",
            "group": f"root:*:0:\nordinary:*:{UID}:\n",
            "ssh/keys": self._key.with_suffix(".pub").read_text(),
            "ssh/sshd_config": f"ListenAddress 127.0.0.1:{self.port}\nHostKey /etc/ssh/host_key\n"
            "AuthorizedKeysFile /etc/ssh/keys\nStrictModes no\nDisableForwarding yes\n"
            "PasswordAuthentication no\nSetEnv CARDPROF_WHOLE_CPUS=0\n",
            "ssh/sshrc": "echo Welcome; printf 'to this card'\n",
        }
        for name, text in files.items():
            (self.root / "etc" / name).write_text(text)
        command = ["unshare", "--mount", "--pid", "--kill-child", "sh", "-c", _START, "sh"]
        self.sshd = Service(spawn, [*command, self.root], folder / "log", "Server listening")
        self.ssh = (
            f"{needs.tool('ssh')} -F /dev/null -i {self._key} -o BatchMode=yes -o LogLevel=error "
            "-o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null"
        )

    def name(self, port=None):
        return f"ssh://ordinary@127.0.0.1:{port or self.port}"

    def logins(self):
        return self.sshd.log.read_text().count("Accepted publickey")

    def agents(self):
        within = psutil.Process(self.sshd.process.pid).children(recursive=True)
        return [p for p in within if "cardprof.agent.over_ssh.server" in _command_of(p)]

    def kill_agents(self):
        for agent in self.agents():
            agent.send_signal(signal.SIGKILL)


def _command_of(process):
    try:
        return process.cmdline()
    except psutil.Error:
        return []

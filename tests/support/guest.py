"""An arm64 Debian machine under QEMU, reachable only from loopback. See tests/card/image."""

import fcntl
import hashlib
import os
import socket
import subprocess
import time

from support import needs
from support.machine import Machine

RECIPE = needs.ROOT / "tests/card/image"
_BOOT_PATIENCE_S = 400
# QEMU translates code again for each new address, and page-table isolation flushes its TLB at
# every system call. Linux's own address stays random.
_LINUX_OPTIONS = (
    "console=ttyAMA0 quiet norandmaps mitigations=off kpti=0 cryptomgr.notests "
    # Emulated interrupts look slow to Linux, which would keep lowering the highest sampling rate.
    "sysctl.kernel.perf_cpu_time_max_percent=0"
)


def built(name):
    """The folder that the script `build-NAME` fills. It runs once for each form of the recipe."""
    needs.tool("qemu-system-aarch64")
    files = sorted(path for path in RECIPE.rglob("*") if path.is_file())
    recipe = b"".join(bytes(path.relative_to(RECIPE)) + path.read_bytes() for path in files)
    folder = needs.TOOLS / f"card-{name}-{hashlib.sha256(recipe).hexdigest()[:12]}"
    needs.root()
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "complete").exists():
            for tool in ("mmdebstrap", "depmod", "cpio", "mke2fs", "ssh", "systemd-sysusers"):
                needs.tool(tool)
            subprocess.run([RECIPE / f"build-{name}", folder], check=True)
            (folder / "complete").touch()
    return folder


def _free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [one.getsockname()[1] for one in sockets]
    for one in sockets:
        one.close()
    return ports


class Guest(Machine):
    """Its users are root, `admin` (with sudo) and `ordinary`. What it writes is thrown away."""

    name = "arm"
    settings = ("--set=listen=0.0.0.0:50051", "--set=allow_attach=true", "--set=allow_all=true")

    def __init__(self, folder, old_linux=False):
        self.image, self.folder = built("image"), folder
        self._linux = built("old-linux") if old_linux else self.image
        self._ports = dict(zip((22, 50051, 50052), _free_ports(3), strict=True))
        self.address = f"127.0.0.1:{self._ports[50051]}"
        self.spare_address = f"127.0.0.1:{self._ports[50052]}"
        self.ssh_config = folder / "ssh_config"
        self.ssh_config.write_text(
            f"HostName 127.0.0.1\nPort {self._ports[22]}\nUser root\nHostKeyAlias card\n"
            f"IdentityFile {self.image}/key\nUserKnownHostsFile {self.image}/known_hosts\n"
            "IdentitiesOnly yes\nBatchMode yes\nConnectTimeout 30\nServerAliveInterval 20\n"
        )

    def boot(self):
        forwards = (f"hostfwd=tcp:127.0.0.1:{n}-:{theirs}" for theirs, n in self._ports.items())
        # Only while QEMU counts instructions does its PMU have that event.
        icount = os.environ.get("CARDPROF_TEST_ICOUNT", "0")
        self._qemu = subprocess.Popen(
            [
                *("setpriv", "--pdeathsig", "KILL", "qemu-system-aarch64", "-nodefaults"),
                *("-machine", "virt", "-cpu", "cortex-a72", "-smp", "2", "-m", "1024"),
                *(("-icount", f"shift={icount}") if icount else ()),
                *("-kernel", self._linux / "vmlinuz", "-initrd", self._linux / "initramfs"),
                *("-append", _LINUX_OPTIONS, "-device", "virtio-rng-pci"),
                *("-drive", f"file={self.image}/disk,format=raw,if=virtio,snapshot=on"),
                *("-netdev", f"user,id=link,restrict=on,{','.join(forwards)}"),
                *("-device", "virtio-net-pci,netdev=link,romfile="),
                *("-display", "none", "-serial", f"file:{self.folder}/console"),
            ],
            stdin=subprocess.DEVNULL,
        )
        self.wait_for_ssh()

    def wait_for_ssh(self, condition="true"):
        deadline = time.monotonic() + _BOOT_PATIENCE_S
        while self.run(condition, status=None).returncode:
            is_coming = self._qemu.poll() is None and time.monotonic() < deadline
            assert is_coming, (self.folder / "console").read_text(errors="replace")[-2000:]
            time.sleep(1)

    def shut_down(self):
        self._qemu.kill()
        self._qemu.wait()

    def command(self, script, user="root"):
        return ["ssh", "-F", str(self.ssh_config), f"{user}@card", script]

    def installation(self, bundle, user="root", ssh=None):
        """The arguments with which `cardprof` installs an agent there."""
        return [
            *("card", "install", self.name, f"{user}@card", "--bundle", bundle),
            *("--address", self.address, "--ssh", ssh or f"ssh -F {self.ssh_config}"),
        ]

    def remove_agent(self):
        """As docs/guide/cards.md says to."""
        self.run(
            "systemctl disable --now cardprof-agent && rm -r /opt/cardprof-agent "
            "/usr/local/bin/cardprof-agent /etc/*/cardprof-agent.conf /etc/cardprof/agent* "
            "/etc/systemd/system/cardprof-agent.service"
        )

"""A Debian host under real systemd, in a container. It reaches the guest through loopback."""

import fcntl
import hashlib
import os
import shlex
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

from support import needs
from support.machine import Machine
from support.product import Cardprof, wait_for

_PACKAGES = "dbus,libstdc++6,openssh-client,procps,python3,systemd,systemd-sysv"
_PATH = "PATH=/usr/sbin:/usr/bin"


def image():
    needs.root()
    folder = needs.TOOLS / f"host-{hashlib.sha256(_PACKAGES.encode()).hexdigest()[:12]}"
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "root.tar").exists():
            targets = ["indextargets", "--format", "$(REPO_URI)", "Label: Debian"]
            mirror = subprocess.check_output(["apt-get", *targets], text=True).split()[0]
            command = [
                *(needs.tool("mmdebstrap"), "--quiet", "--mode=root", "--variant=essential"),
                *(f"--include={_PACKAGES}", '--aptopt=Acquire::Check-Valid-Until "false"'),
                *("bookworm", folder / "partial.tar", f"deb {mirror} bookworm main"),
            ]
            subprocess.run(command, check=True)
            (folder / "partial.tar").rename(folder / "root.tar")
    return folder / "root.tar"


def _new_cgroups():
    """systemd-nspawn rearranges the cgroup that it starts in, so it gets its own."""
    base, made = Path("/sys/fs/cgroup"), []
    hierarchies = {"": base / "unified" if (base / "unified").exists() else base}
    hierarchies["name=systemd"] = base / "systemd"
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers in hierarchies:
            made.append(hierarchies[controllers] / path[1:] / f"cardprof-test-{os.getpid()}")
            made[-1].mkdir()
    return made


class Container(Machine):
    def __init__(self, folder):
        self.folder, self.root = folder, folder / "root"
        self._cgroups, self._nspawn = [], None

    def boot(self):
        nspawn = needs.tool("systemd-nspawn")
        self.root.mkdir()
        subprocess.run(["tar", "-xf", image(), "-C", self.root], check=True)
        self._cgroups = _new_cgroups()
        joins = "".join(f"echo $$ >{shlex.quote(str(c))}/cgroup.procs; " for c in self._cgroups)
        command = [
            *("sh", "-ec", joins + 'exec "$@"', "sh", "setpriv", "--pdeathsig", "TERM", nspawn),
            *("--boot", "--register=no", "--keep-unit", "--link-journal=no", "--resolv-conf=off"),
            *(f"--machine=cardprof-test-{os.getpid()}", f"--directory={self.root}"),
            *("systemd.unit=multi-user.target", "systemd.mask=timers.target"),
        ]
        with open(self.folder / "console", "w") as console:
            self._nspawn = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=console, stderr=console
            )
        self._init = wait_for(self._find_init, 60)
        state = "systemctl is-system-running"
        wait_for(lambda: self.run(state, status=None).stdout in ("running\n", "degraded\n"), 120)

    def _find_init(self):
        assert self._nspawn.poll() is None, (self.folder / "console").read_text()
        pid = self._nspawn.pid
        for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
            with suppress(OSError):
                if Path(f"/proc/{child}/comm").read_text() == "systemd\n":
                    return child
        return None

    def shut_down(self):
        if self._nspawn:
            self._nspawn.send_signal(signal.SIGTERM)
            self._nspawn.wait()
        for cgroup in self._cgroups:
            for folder, _, _ in os.walk(cgroup, topdown=False):
                os.rmdir(folder)
        subprocess.run(["rm", "-rf", "--one-file-system", self.root], check=True)

    def _entering(self, user):
        home = "/root" if user == "root" else f"/home/{user}"
        return [
            *("nsenter", "--target", self._init, "--mount", "--pid", "--ipc", "--uts"),
            *("setpriv", f"--reuid={user}", f"--regid={user}", "--init-groups"),
            *("env", "--ignore-environment", f"--chdir={home}", f"HOME={home}", _PATH),
        ]

    def command(self, script, user="root"):
        return [*self._entering(user), "sh", "-ec", script]

    def cardprof(self, user):
        """A runner of the packaged command, as that user."""
        return _Inside(self.folder, Path("/usr/bin"), self._entering(user))


class _Inside(Cardprof):
    def new_path(self):
        return Path(f"result-{os.urandom(4).hex()}")

"""Real launchers of parallel jobs, in a network of their own since they listen on every address."""

import os
import subprocess

from support import needs
from support.product import wait_for

_NETWORK = (
    "ip link set lo up && ip link add name near type veth peer name far && "
    "ip address add 192.0.2.1/24 dev near && ip link set near up && ip link set far up"
)
_SLURM = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.sock
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/node.pid
ProctrackType=proctrack/pgid
TaskPlugin=task/none
MpiDefault=none
SlurmdParameters=config_overrides
NodeName={host} NodeAddr=127.0.0.1 CPUs=4 State=UNKNOWN
PartitionName=all Nodes=ALL Default=YES State=UP
"""


class Launchers:
    def __init__(self, cardprof, spawn):
        needs.root()
        self._cardprof, self._spawn = cardprof, spawn
        script = f"{_NETWORK} && echo ready && exec sleep infinity"
        holder = spawn(["unshare", "--net", "sh", "-c", script], stdout=subprocess.PIPE)
        assert holder.stdout.readline() == b"ready\n"
        self._inside = [
            "nsenter",
            "--net",
            f"--target={holder.pid}",
            "env",
            "GLOO_SOCKET_IFNAME=lo",
        ]

    def command(self, name, ranks=3):
        """The words that start a program as so many ranks."""
        if name == "openmpi":
            words = [needs.tool("mpirun.openmpi"), "--allow-run-as-root", "--oversubscribe"]
            words += ["--bind-to", "none", "--mca", "btl", "self,vader", "-n", ranks]
            words += ["--mca", "oob_tcp_if_include", "lo"]
        elif name == "mpich":
            words = [needs.tool("mpirun.mpich"), "-iface", "lo", "-n", ranks]
        elif name == "torchrun":
            words = [needs.fetched("itt-clients") / "bin/torchrun", "--no-python"]
            words += [f"--nproc-per-node={ranks}", "--master-addr=127.0.0.1"]
        else:
            words = [*self._slurm(), needs.tool("srun"), "-n", ranks]
        return [*self._inside, *map(str, words)]

    def record(self, name, *arguments, ranks=3):
        """Runs `cardprof record` as each rank."""
        words = [*self.command(name, ranks), *self._cardprof.command("record", *arguments)]
        options = {"cwd": self._cardprof.folder, "env": self._cardprof.env, "text": True}
        done = subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True, **options)
        assert "Traceback" not in done.stderr or name == "torchrun", done.stderr
        return done

    def _slurm(self):
        """Starts a cluster of one node, once, and returns the words that lead to it."""
        folder = self._cardprof.folder / "slurm"
        words = ["env", f"SLURM_CONF={folder}/slurm.conf"]
        if folder.exists():
            return words
        folder.mkdir()
        (folder / "slurm.conf").write_text(
            _SLURM.format(folder=folder, host=os.uname().nodename.partition(".")[0])
        )
        (folder / "key").write_bytes(os.urandom(128))
        files = {"socket": "munge.sock", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
        munge = [needs.tool("munged"), "--foreground", "--force"]
        log = {"stdout": (folder / "log").open("w"), "stderr": subprocess.STDOUT}
        self._spawn([*munge, *(f"--{flag}={folder / name}" for flag, name in files.items())], **log)
        wait_for((folder / "munge.sock").exists)
        for daemon in ("slurmctld", "slurmd"):
            self._spawn([*self._inside, *words, needs.tool(daemon), "-D"], **log)
        state = [*self._inside, *words, "sinfo", "--noheader", "--format=%t"]
        wait_for(lambda: subprocess.run(state, capture_output=True).stdout == b"idle\n", 60)
        return words

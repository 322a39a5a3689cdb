"""Lets each rank of a parallel job record into one result, which no other job can join."""

import fcntl
import hashlib
import itertools
import os
import secrets
import shutil
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from cardprof.common.errors import CardprofError
from cardprof.common.private import FOLDER_MODE, make_private_folder, open_private
from cardprof.common.ranks import Place, place_in
from cardprof.host.search_settings import SearchSettings
from cardprof.results import rank_parts
from cardprof.results.folder import FORMAT, Job, Manifest, ResultFolder
from cardprof.results.layout import MANIFEST, RANKS

# By launcher: the variables that all ranks of a job have alike, and other jobs do not.
_SLURM = ("SLURM_CLUSTER_NAME", "SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_RESTART_COUNT")
_OF_A_JOB = {
    "torchrun": ("TORCHELASTIC_RUN_ID", "MASTER_ADDR", "MASTER_PORT", "SLURM_JOB_ID"),
    "Open MPI": ("PMIX_NAMESPACE", "OMPI_MCA_orte_precondition_transports"),
    "MPICH": (*_SLURM, "PMI_JOBID", "PMI_KVS"),
    "Slurm": _SLURM,
}
# A launcher kills the other ranks as soon as one fails, so that one waits for their data so far.
_LINGER_S = 2.0


class Taken(CardprofError):
    """The folder is another job's, or has this rank already."""


class Rank:
    """This process's place in a job. `part` and `result` are known once it has `joined`."""

    def __init__(self, place: Place, variables: Mapping[str, str]) -> None:
        self.number, self.part, self.result = place.rank, Path(), Path()
        self._variables = variables
        said = [variables.get(name) for name in _OF_A_JOB[place.launcher.name]]
        if place.launcher.name == "MPICH":
            said = _hydras_address() or said
        key = hashlib.sha256(repr(said).encode()).hexdigest()[:32]
        self._job = Job(place.launcher.name, place.size, key)

    @classmethod
    def of(cls, environment: Mapping[bytes, bytes]) -> "Rank | None":
        """Returns None unless a launcher has started this process together with others."""
        variables = {os.fsdecode(name): os.fsdecode(value) for name, value in environment.items()}
        place = place_in(variables)
        return cls(place, variables) if place and place.size > 1 else None

    @contextmanager
    def joined(self, output: Path | None, search: SearchSettings) -> Iterator[None]:
        """Claims this rank's part of the result. If nothing is recorded, it leaves no trace."""
        for path in self._candidates(output):
            try:
                self._enter(path, search)
                claim = self._claim(path)
                break
            except Taken:
                if output:
                    raise
        self.result, self.part = path, rank_parts.part_of(path, self.number)
        has_ended = threading.Event()

        def touch() -> None:
            while not has_ended.wait(rank_parts.TOUCH_S):
                with suppress(OSError):
                    os.utime(self.part.with_suffix(rank_parts.CLAIM))

        threading.Thread(target=touch, daemon=True).start()
        try:
            yield
        finally:
            has_ended.set()
            os.close(claim)
            if not (self.part / MANIFEST).exists():
                self._leave()

    def others_run(self) -> bool:
        others = (rank for rank in rank_parts.claimed_ranks(self.result) if rank != self.number)
        return any(rank_parts.is_running(self.result, rank, False) for rank in others)

    def is_last(self) -> bool:
        """Returns whether all ranks so far have ended. Only one of them is told so."""
        if self.others_run():
            return False
        try:
            count = len(rank_parts.claimed_ranks(self.result))
            (self.result / RANKS / f"ended-{count}").touch(0o600, exist_ok=False)
        except OSError:
            return False
        return True

    def linger(self) -> None:
        end_s = time.monotonic() + _LINGER_S
        while time.monotonic() < end_s and self.others_run():
            time.sleep(0.1)

    def _candidates(self, output: Path | None) -> Iterator[Path]:
        if not output:
            return (Path(f"r{number:03}.cardprof") for number in itertools.count())
        restart = self._variables.get("TORCHELASTIC_RESTART_COUNT", "0")
        if restart.isdecimal() and int(restart):  # The same command runs again, as another job.
            output = output.with_name(f"{output.name}.restart-{int(restart)}")
        return iter([output])

    def _enter(self, path: Path, search: SearchSettings) -> None:
        """Makes the folder this job's, unless another of its ranks has."""
        refusal = Taken(f"{path} already exists, and is never overwritten; choose another -o")
        if os.path.lexists(path) and not path.is_dir():
            raise refusal
        path.mkdir(FOLDER_MODE, parents=True, exist_ok=True)
        if all(name.startswith(f".{MANIFEST}") for name in os.listdir(path)):
            manifest = Manifest(FORMAT, secrets.token_hex(8), [], search=search, job=self._job)
            manifest.is_on_wall_clocks = True
            _create(path / MANIFEST, manifest.as_json())
            with suppress(PermissionError):
                path.chmod(FOLDER_MODE)
        try:
            if ResultFolder.manifest_in(path).job != self._job:
                raise refusal
        except CardprofError:
            raise refusal from None
        make_private_folder(path / RANKS)
        # Two runs of torchrun can have the same variables, apart from this folder on each node.
        if error_file := self._variables.get("TORCHELASTIC_ERROR_FILE"):
            run = os.fsencode(Path(error_file).parent.parent)
            node = hashlib.sha256(os.fsencode(self._variables.get("GROUP_RANK", ""))).hexdigest()
            token = hashlib.sha256(run).hexdigest().encode()
            _create(mark := path / RANKS / f"node-{node[:16]}", token)
            if mark.read_bytes() != token:
                raise refusal

    def _claim(self, path: Path) -> int:
        name = rank_parts.part_of(path, self.number).with_suffix(rank_parts.CLAIM)
        try:
            claim = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        except FileExistsError:
            raise Taken(
                f"{path} already has rank {self.number}, and is never overwritten; choose "
                "another -o"
            ) from None
        with suppress(OSError):  # The file system has no locks.
            fcntl.flock(claim, fcntl.LOCK_EX)
        os.write(claim, os.fsencode(os.uname().nodename))
        return claim

    def _leave(self) -> None:
        with suppress(OSError):
            self.part.with_suffix(rank_parts.CLAIM).unlink()
            if not rank_parts.claimed_ranks(self.result):
                shutil.rmtree(self.result)


def _create(path: Path, content: bytes) -> None:
    """Creates a whole file, unless it exists. A link does that safely on any shared file system."""
    draft = path.with_name(f".{path.name}.{secrets.token_hex(8)}")
    with open_private(draft, "xb") as file:
        file.write(content)
    with suppress(FileExistsError):
        path.hardlink_to(draft)
    draft.unlink()


def _hydras_address() -> list[str | None]:
    """Returns where MPICH's launcher listens, which it tells only the proxies that start ranks."""
    for ancestor in psutil.Process().parents():
        with suppress(psutil.Error, ValueError, IndexError):
            words = ancestor.cmdline()
            return [words[words.index(flag) + 1] for flag in ("--control-port", "--pgid")]
    return []

"""Runs the bench in a child process, so that a trial which crashes or hangs ends only that."""

import ctypes
import os
import signal
import tempfile
import traceback
from collections.abc import Callable
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any, Concatenate, NoReturn, ParamSpec, TypeVar

from cardprof.agent.trials.bench import Bench
from cardprof.agent.trials.device import DeviceFault, NoSuchKernel, TrialFailed
from cardprof.common.errors import CardprofError
from cardprof.common.text import text
from cardprof.proto.trials_pb2 import Job

P = ParamSpec("P")
T = TypeVar("T")

_PR_SET_PDEATHSIG = 1
_LONGEST_LAST_WORDS = 200


class Crashed(TrialFailed):
    """The worker ended. An earlier trial may have done the damage."""


def die_with_parent() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


class Worker:
    """Starts a process when it is first called, and again after that has been lost."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._pid = 0
        self._link: Connection | None = None
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115  It lasts as long as the runner.

    def call(
        self,
        timeout_s: float,
        method: Callable[Concatenate[Bench, P], T],
        *arguments: P.args,
        **_: P.kwargs,
    ) -> T:
        """Returns what a method of the bench returns. Raises TimeoutError, or what it raises."""
        link = self._link or self._start()
        try:
            link.send((method.__name__, arguments))
            is_late = not link.poll(timeout_s)
            answer: T = None if is_late else link.recv()  # type: ignore[assignment]
        except (EOFError, OSError):
            raise Crashed(self._end()) from None
        if is_late or isinstance(answer, DeviceFault):
            self.stop()
        if is_late:
            raise TimeoutError
        if isinstance(answer, Exception):
            raise answer
        return answer

    def stop(self) -> None:
        if self._link:
            os.kill(self._pid, signal.SIGKILL)
            self._end()

    def _start(self) -> Connection:
        self._errors.seek(0)
        self._errors.truncate()
        ours, theirs = Pipe()
        if not (pid := os.fork()):
            ours.close()
            _serve(self._job, theirs, self._errors.fileno())
        theirs.close()
        self._pid, self._link = pid, ours
        return ours

    def _end(self) -> str:
        """Waits for the process, and returns a phrase on how it ended."""
        assert self._link
        self._link.close()
        self._link = None
        status = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
        how = f"the runtime ended the process with status {status}"
        if status < 0:
            how = f"it crashed with signal {-status} ({signal.strsignal(-status)})"
        self._errors.seek(max(os.fstat(self._errors.fileno()).st_size - 4096, 0))
        last = text(self._errors.read()).strip().rpartition("\n")[2][:_LONGEST_LAST_WORDS]
        return f'{how}, after it wrote "{last}"' if last and status != -signal.SIGSEGV else how


def _serve(job: Job, link: Connection, errors: int) -> NoReturn:
    try:
        die_with_parent()
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # A kernel may call printf.
        os.dup2(errors, 2)
        bench: Bench | None = None
        while True:
            name, arguments = link.recv()
            answer: Any
            try:
                bench = bench or Bench(job)
                answer = getattr(bench, name)(*arguments)
            except (CardprofError, DeviceFault, NoSuchKernel) as error:
                answer = error
            except TrialFailed as error:
                answer = TrialFailed(str(error))
            except MemoryError:
                answer = DeviceFault("its buffers do not fit in this machine's memory")
            link.send(answer)
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(1)

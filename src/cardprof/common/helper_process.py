"""Starts a helper: one of cardprof's own Python modules, in a process of its own."""

import logging
import os
import signal
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Collection, Mapping
from pathlib import Path

import cardprof
from cardprof.common import logs
from cardprof.common.text import printable, text

log = logging.getLogger(__name__)

_LAST_LINES = 3
_LONGEST_LINE = 300
_LAST_OUTPUT_S = 1.0

# A helper takes its starter's search path only if it would not find this cardprof otherwise.
_BOOTSTRAP = """\
import runpy, signal, sys
signal.signal(signal.SIGCHLD, signal.SIG_DFL)
if {root!a} not in sys.path: sys.path[:] = {path!a}
if {is_verbose}:
    import faulthandler; faulthandler.enable()
    from cardprof.common import logs; logs.be_verbose(logs.HELPER_FORMAT)
runpy.run_module(sys.argv.pop(1), run_name="__main__")
"""


def command_of(module: str) -> list[str]:
    """Returns the command that runs one of this installation's modules."""
    bootstrap = _BOOTSTRAP.format(
        root=str(Path(cardprof.__file__).parent.parent),
        path=[str(folder) for folder in sys.path],
        is_verbose=logs.is_verbose(),
    )
    return [sys.executable, "-E", "-P", f"-Xutf8={sys.flags.utf8_mode}", "-c", bootstrap, module]


class Helper(subprocess.Popen[bytes]):
    """Runs `module` as `python -m` would, with pipes for its `stdin` and `stdout`.

    PYTHONPATH and the other PYTHON variables are meant for the profiled program, so they have no
    effect on a helper. What it writes to standard error goes to the log. It is in a process group
    of its own, out of the reach of Ctrl-C, unless it `shares_group`.
    """

    def __init__(
        self,
        module: str,
        *arguments: str | bytes,
        env: Mapping[bytes, bytes] | None = None,
        pass_fds: Collection[int] = (),
        shares_group: bool = False,
    ) -> None:
        errors, their_errors = os.pipe()
        try:
            super().__init__(
                [*command_of(module), *arguments],
                env=env,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=their_errors,
                pass_fds=pass_fds,
                process_group=None if shares_group else 0,
            )
        except BaseException:
            os.close(errors)
            raise
        finally:
            os.close(their_errors)
        log.debug("started %s as process %d", module, self.pid)
        self._last_lines: deque[str] = deque(maxlen=_LAST_LINES)
        self._error_reader = threading.Thread(
            target=_log_lines, args=(errors, self.pid, self._last_lines), daemon=True
        )
        self._error_reader.start()

    def how_it_ended(self) -> str:
        """Waits for its end, and returns a phrase such as `status 1, after it wrote "..."`."""
        status = self.wait()
        self._error_reader.join(_LAST_OUTPUT_S)
        phrase = f"status {status}"
        if status < 0:
            phrase = f"signal {-status} ({signal.strsignal(-status)})"
        if last_lines := " | ".join(self._last_lines.copy()):
            phrase += f', after it wrote "{last_lines}"'
        return phrase


def _log_lines(descriptor: int, pid: int, last_lines: deque[str]) -> None:
    with open(descriptor, "rb") as errors:
        while data := errors.readline(1 << 16):
            line = printable(text(data).rstrip())
            log.debug("process %d: %s", pid, line)
            if line.strip(" ^~"):  # A traceback's underlining means nothing within one line.
                last_lines.append(line.strip()[:_LONGEST_LINE])

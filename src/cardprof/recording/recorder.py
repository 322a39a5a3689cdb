"""The `LaunchingHelper` in which `cardprof.record` records.

It keeps signal handlers and gRPC's threads out of the caller's process. After the caller it reads
a `Request`, and then a running count of the caller's KeyboardInterrupts. It sends back the
`Outcome`, or a `CardprofError`.
"""

import os
import pickle
import signal
import sys
import threading
from contextlib import suppress

from cardprof.common.environment import quieten_libraries
from cardprof.common.errors import CardprofError, described
from cardprof.common.launching.caller import Caller
from cardprof.common.text import printable
from cardprof.recording.observer import write_while_wanted
from cardprof.recording.record import record
from cardprof.recording.request import Outcome
from cardprof.recording.signals import StopSignals


class _CallersStreams:
    """An `Observer` that writes to the caller's standard streams, and shows no progress."""

    def __init__(self, caller: Caller) -> None:
        self._streams = caller.streams

    def progress(self, text: str) -> None:
        pass

    def tell(self, sentence: str) -> None:
        self.output(2, os.fsencode(f"cardprof: {printable(sentence)}\n"))

    def output(self, descriptor: int, data: bytes) -> None:
        if (stream := self._streams[descriptor]) is not None:
            write_while_wanted(stream, data)


def _follow_caller(signals: StopSignals) -> None:
    """Repeats each of the caller's KeyboardInterrupts here, and stops when the caller ends."""
    main_thread = threading.main_thread().ident or 0
    with suppress(EOFError):
        while True:
            # A terminal's Ctrl-C has reached this process by itself.
            if pickle.load(sys.stdin.buffer) > signals.sigints:
                signal.pthread_kill(main_thread, signal.SIGINT)
    signals.stop_unattended("the end of its caller")


def main() -> None:
    quieten_libraries()
    caller, request = pickle.load(sys.stdin.buffer), pickle.load(sys.stdin.buffer)
    signals = StopSignals(caller)
    threading.Thread(target=_follow_caller, args=(signals,), daemon=True).start()
    reply: Outcome | CardprofError
    try:
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        reply = record(request, caller, _CallersStreams(caller), signals)
    except KeyboardInterrupt:
        reply = CardprofError("the recording was interrupted")
    except CardprofError as error:
        reply = error
    except (OSError, MemoryError) as error:
        reply = CardprofError(described(error))
    write_while_wanted(sys.stdout.fileno(), pickle.dumps(reply))
    os._exit(0)  # Python's own exit would wait for the thread that reads standard input.


if __name__ == "__main__":
    main()

"""Downloads from debuginfod servers, and decides when to try again and when to give up."""

import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

_TIMEOUT_S = 30
_PART_BYTES = 1 << 20
_PAUSES_S = (0.25, 0.5, 1.0)  # Before each further try of one file.
_MAX_PAUSE_S = 5.0  # However long the server asks for.
_MAX_PAUSES_S = 20.0  # For all of one server's files together.
_MAX_FAILURES_IN_A_ROW = 5
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)


class _Failure(OSError):
    """The server was reached, but did not give the file."""

    def __init__(self, message: str, may_pass: bool = True, wait_s: float = 0) -> None:
        super().__init__(message)
        self.may_pass, self.wait_s = may_pass, wait_s


class Server:
    """One server, for the length of one search.

    A file is tried again after a failure that may pass. The server is given up once it cannot be
    reached or has failed for several files in a row, so that a search never waits long for it.
    """

    def __init__(self, address: str) -> None:
        self._address = address
        self._given_up: OSError | None = None
        self._failures_in_a_row = 0
        self._paused_s = 0.0

    def download(self, build_id: str, what: str, store: Callable[[Iterable[bytes]], Path]) -> Path:
        """Gives `store` a build's "debuginfo" or "executable", and returns where it put that.

        Raises FileNotFoundError if the server lacks it, and another OSError if the server fails.
        """
        if self._given_up:
            raise self._given_up
        url = f"{self._address.rstrip('/')}/buildid/{build_id}/{what}"
        try:
            path = self._with_retries(lambda: store(_parts(url)))
        except FileNotFoundError:
            self._failures_in_a_row = 0
            raise
        except _Failure as failure:
            self._failures_in_a_row += 1
            if self._failures_in_a_row == _MAX_FAILURES_IN_A_ROW:
                self._given_up = OSError(
                    f"not asked, after {_MAX_FAILURES_IN_A_ROW} files in a row failed ({failure})"
                )
            raise
        except OSError as error:
            self._given_up = error
            raise
        self._failures_in_a_row = 0
        return path

    def _with_retries(self, fetch: Callable[[], Path]) -> Path:
        for usual_s in _PAUSES_S:
            try:
                return fetch()
            except _Failure as failure:
                pause_s = min(max(usual_s, failure.wait_s), _MAX_PAUSE_S)
                if not failure.may_pass or self._paused_s + pause_s > _MAX_PAUSES_S:
                    raise
            self._paused_s += pause_s
            time.sleep(pause_s)
        return fetch()


def _parts(url: str) -> Iterator[bytes]:
    """Yields the parts of the file at `url`."""
    import http.client
    import urllib.error
    import urllib.request

    if not url.startswith(("http://", "https://")):
        raise OSError("a debuginfod server needs an http:// or https:// address")
    try:
        with urllib.request.urlopen(url, timeout=_TIMEOUT_S) as reply:
            while part := reply.read(_PART_BYTES):
                yield part
            if reply.length:
                raise _Failure("the download broke off")
    except urllib.error.HTTPError as error:
        if error.code == 404:
            raise FileNotFoundError from error
        asked = error.headers.get("Retry-After", "")
        wait_s = float(asked) if asked.isdecimal() else 0
        raise _Failure(str(error), error.code in _PASSING_STATUSES, wait_s) from error
    except (ConnectionResetError, http.client.IncompleteRead) as error:
        raise _Failure("the download broke off") from error
    except (http.client.HTTPException, ValueError) as error:
        raise OSError(str(error)) from error

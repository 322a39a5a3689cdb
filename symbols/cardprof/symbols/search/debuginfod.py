"""Downloads from debuginfod servers."""

from collections.abc import Iterator

_TIMEOUT_S = 30
_PART_BYTES = 1 << 20


def download(server: str, build_id: str, what: str) -> Iterator[bytes]:
    """Yields the parts of a build's "debuginfo" or "executable", as `what` says.

    Raises FileNotFoundError if the server lacks it, and another OSError if the server fails.
    """
    import http.client
    import urllib.error
    import urllib.request

    if not server.startswith(("http://", "https://")):
        raise OSError("a debuginfod server needs an http:// or https:// address")
    url = f"{server.rstrip('/')}/buildid/{build_id}/{what}"
    try:
        with urllib.request.urlopen(url, timeout=_TIMEOUT_S) as reply:
            while part := reply.read(_PART_BYTES):
                yield part
    except urllib.error.HTTPError as error:
        raise FileNotFoundError if error.code == 404 else OSError(str(error)) from error
    except (http.client.HTTPException, ValueError) as error:
        raise OSError(str(error)) from error

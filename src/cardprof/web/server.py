"""Serves the page and its answers, on loopback, to whoever has the token."""

import asyncio
import re
import secrets
import socket
from collections.abc import Callable
from typing import Any

import msgspec
import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from cardprof.common.errors import CardprofError
from cardprof.web import assets
from cardprof.web.answers import Answers, encoded

MAX_QUESTION_BYTES = 1 << 20
_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.I)  # SSH may forward any port.
_HEADERS = {
    "Content-Security-Policy": f"{assets.POLICY}; frame-ancestors 'none'; "
    + "; ".join(f"{kind}-src 'self'" for kind in ("script", "style", "img", "connect")),
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",  # The address holds the token.
    "X-Content-Type-Options": "nosniff",
}


def _refusal(request: Request, token: str) -> str:
    """Returns the reason to refuse a request, or an empty string if it may be served."""
    host = request.headers.get("host", "")
    if not _HOST.fullmatch(host):  # Another site's name may have been pointed at this machine.
        return "The viewer answers only as localhost or 127.0.0.1."
    if request.headers.get("origin", f"http://{host}") != f"http://{host}":
        return "The viewer answers only its own page."
    given = request.path_params["path"].partition("/")[0]
    if not secrets.compare_digest(given.encode(errors="replace"), token.encode()):
        return "This address lacks the token. Open the one that `cardprof view` printed."
    return ""


def _plain_text(text: str, status: int) -> Response:
    return PlainTextResponse(text + "\n", status, _HEADERS)


def application(answers: Answers, token: str) -> Starlette:
    files, turn = assets.files(), asyncio.Lock()

    async def answer(request: Request, name: str) -> Response:
        body = b""
        async for part in request.stream():
            if len(body := body + part) > MAX_QUESTION_BYTES:
                return _plain_text("A question may have at most 1 MiB.", 413)
        try:
            question = msgspec.json.decode(body, type=dict[str, Any])
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            content = encoded({"problem": f"the question is not understood: {error}"})
        else:
            async with turn:
                if await request.is_disconnected():  # The user has zoomed on.
                    raise ClientDisconnect
                content = await run_in_threadpool(lambda: encoded(answers.to(name, question)))
        return Response(content, headers=_HEADERS, media_type="application/json")

    async def handle(request: Request) -> Response:
        if reason := _refusal(request, token):
            return _plain_text(reason, 403)
        _, slash, path = request.path_params["path"].partition("/")
        if not slash:
            return Response(status_code=307, headers=_HEADERS | {"Location": f"/{token}/"})
        if request.method == "POST" and path.startswith("api/"):
            return await answer(request, path.removeprefix("api/"))
        if (path := path or "index.html") not in files:
            return _plain_text("There is no such page.", 404)
        kind = assets.KINDS[path.rpartition(".")[2]]
        return Response(files[path], headers=_HEADERS, media_type=kind)

    return Starlette(
        routes=[Route("/{path:path}", handle, methods=["GET", "POST"])],
        exception_handlers={ClientDisconnect: lambda *_: Response(status_code=204)},
    )


def serve(answers: Answers, port: int, announce: Callable[[str], None]) -> None:
    """Serves the viewer until a signal ends it. `announce` is given the page's address."""
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        reason = error.strerror and error.strerror.partition(" (")[0]
        raise CardprofError(f"cannot listen on port {port}: {reason}; try another --port") from None
    with listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        answers.expect_many()
        token = secrets.token_hex(16)
        config = uvicorn.Config(
            application(answers, token),
            ws="none",
            lifespan="off",
            log_level="error",
            proxy_headers=False,
            server_header=False,
        )
        announce(f"http://127.0.0.1:{listener.getsockname()[1]}/{token}/")
        uvicorn.Server(config).run([listener])

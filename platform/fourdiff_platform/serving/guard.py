"""What is refused before a request's body is read: a missing token, too many bytes, a full queue."""

import ipaddress
import secrets
import time
from collections.abc import Callable
from contextlib import suppress

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fourdiff_core.errors import InputError
from fourdiff_platform.serving.limits import MAX_BYTES, MAX_WAITING, RETRY_AFTER_SECONDS, TOKEN

OPEN_PATHS = ("/", "/docs", "/openapi.json", "/healthz")  # with /page/, they hold nothing of the model or its data
RETRY = {"Retry-After": str(RETRY_AFTER_SECONDS)}
TOO_LARGE = f"exo is too large: a request may have {MAX_BYTES >> 20} MiB. Reduce the photograph."


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    return host == "localhost"


def require_token(host: str, token: str | None) -> None:
    if not token and not is_loopback(host):
        raise InputError(
            f"Other machines can reach {host}, so requests need a bearer token. Set {TOKEN} to a secret, such as the "
            "output of `openssl rand -hex 32`, or listen on 127.0.0.1."
        )


class Guard:
    def __init__(self, app: ASGIApp, token: str | None, observe: Callable[[str, int, float], None]) -> None:
        self.app, self.token, self.observe = app, token, observe
        self.waiting = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        began, status, received = time.perf_counter(), 499, 0  # 499 stands for a client that left

        async def counting() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > MAX_BYTES:  # a chunked upload states no length
                raise HTTPException(413, TOO_LARGE)
            return message

        async def noting(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        refusal = self._refusal(scope)
        places = 1 if scope["method"] == "POST" and refusal is None else 0  # in the queue
        self.waiting += places
        try:
            await (refusal or self.app)(scope, counting, noting)
        finally:
            self.waiting -= places
            self.observe(scope["path"], status, time.perf_counter() - began)

    def _refusal(self, scope: Scope) -> Response | None:
        headers = Headers(scope=scope)
        if scope["path"] in OPEN_PATHS or scope["path"].startswith("/page/"):
            return None
        if self.token:
            scheme, _, given = headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not secrets.compare_digest(given.encode("latin-1"), self.token.encode()):
                fault = "The token is wrong" if scheme.lower() == "bearer" else "This server needs a token"
                detail = f"{fault}. Send the header `Authorization: Bearer TOKEN`, with the server's {TOKEN}."
                return _error(401, detail, {"WWW-Authenticate": "Bearer"})
        else:
            # Any web page can make its visitor's browser call a loopback address, or rebind its own name to one.
            host = headers.get("host", "localhost")
            name = host if host.endswith("]") else host.rsplit(":", 1)[0]
            if not is_loopback(name) or headers.get("origin", host).rpartition("//")[2] != host:
                return _error(403, f"Without {TOKEN}, this server answers only at localhost, and only its own page.")
        length = headers.get("content-length", "")
        if length.isdecimal() and int(length) > MAX_BYTES:
            return _error(413, TOO_LARGE)
        if scope["method"] == "POST" and self.waiting >= MAX_WAITING:
            return _error(503, "The queue is full. Try again shortly.", RETRY)
        return None


def _error(status: int, detail: str, headers: dict[str, str] | None = None) -> Response:
    return JSONResponse({"detail": detail}, status, headers)

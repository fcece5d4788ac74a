"""HTTP middleware that refuses requests from other sites and gives each visitor an id."""

from __future__ import annotations

import asyncio
import secrets
from urllib.parse import urlsplit

import streamlit as st
from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from passlens.app.visitors import COOKIE, VISITORS
from passlens.runtime.limits import VISITOR_SECONDS


def base_path() -> str:
    """The prefix of the app's paths, such as "/passlens". Empty if there is none."""
    return f"/{st.get_option('server.baseUrlPath').strip('/')}".rstrip("/")


class VisitorMiddleware:
    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self.app(scope, receive, send)
        connection = HTTPConnection(scope)
        if _is_foreign(connection):
            if scope["type"] == "websocket":
                return await send({"type": "websocket.close", "code": 1008})
            return await PlainTextResponse("Other sites may not call this app.", 403)(
                scope, receive, send
            )
        # The origin is settled. Streamlit would look up the machine's public address to judge it.
        scope["headers"] = [header for header in scope["headers"] if header[0] != b"origin"]

        token = connection.cookies.get(COOKIE)
        if scope["type"] == "http":
            is_page = "text/html" in connection.headers.get("accept", "")
            return await self.app(
                scope, receive, _with_cookie(send) if is_page and not token else send
            )
        if not token:
            return await self.app(scope, receive, send)
        VISITORS.arrive(token)
        try:
            return await self.app(scope, receive, send)
        finally:
            departure = VISITORS.depart(token)
            loop = asyncio.get_running_loop()
            loop.call_later(VISITOR_SECONDS.value, VISITORS.forget, departure)


def _is_foreign(connection: HTTPConnection) -> bool:
    """A page cannot forge these headers. A proxy passes the host on in one of the two."""
    origin = connection.headers.get("origin")
    if origin is None:
        return False
    hosts = [connection.headers.get(name, "") for name in ("host", "x-forwarded-host")]
    try:
        caller = urlsplit(origin)
        return not any(
            host in (caller.netloc, caller.hostname) for host in hosts if host and caller.netloc
        )
    except ValueError:
        return True


def _with_cookie(send: Send) -> Send:
    async def send_with_cookie(message: Message) -> None:
        if message["type"] == "http.response.start":
            path = base_path() or "/"  # Other apps behind the same proxy must not get it.
            cookie = f"{COOKIE}={secrets.token_urlsafe(24)}; Path={path}; HttpOnly; SameSite=Lax"
            MutableHeaders(scope=message).append("set-cookie", cookie)
        await send(message)

    return send_with_cookie

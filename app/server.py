"""Starting Streamlit, with defaults that keep a user's models on their own machine."""

from __future__ import annotations

import errno
import inspect
import ipaddress
import math
import os
import signal
import socket
import sys
import threading
import webbrowser
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import streamlit as st
from starlette.middleware import Middleware
from threadpoolctl import threadpool_limits

from passlens.app.cli.console import say
from passlens.app.main import main
from passlens.app.middleware import VisitorMiddleware, base_path
from passlens.app.settings import Settings, configure
from passlens.app.tabs import first_document
from passlens.app.theme import THEME
from passlens.app.window import Window
from passlens.runtime.errors import PasslensError
from passlens.runtime.limits import FILE_MB, MB, RUN_SECONDS

PORTS_TO_TRY = 100
SHARED_RUN_SECONDS = 20


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def serve(
    settings: Settings,
    host: str,
    port: int,
    *,
    open_browser: bool,
    in_window: bool = False,
    prefix: str | None = None,
) -> None:
    """Serve until Ctrl-C, or until the window is closed."""
    # Python drops a KeyboardInterrupt that is raised inside a finalizer, and imports run many.
    # So a Ctrl-C before the server has its own handler is noted, and passed on to it.
    interrupts: list[int] = []
    signal.signal(signal.SIGINT, lambda number, _: interrupts.append(number))
    configure(settings)
    port = free_port(host, port)
    window = Window() if in_window else None
    threading.Thread(target=_prepare_first_picture, daemon=True).start()
    if settings.shared:
        _share_fairly()

    @asynccontextmanager
    async def lifespan(_: st.App) -> AsyncIterator[None]:
        if interrupts:
            signal.raise_signal(signal.SIGINT)
        elif window:
            url = _announce(host, port, "closing the window")
            window.open(url, on_closed=lambda: signal.raise_signal(signal.SIGINT))
        else:
            url = _announce(host, port, "Ctrl-C")
            if open_browser:  # A text browser would not return until it is closed.
                threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()
        yield

    app = st.App(main, lifespan=lifespan, middleware=[Middleware(VisitorMiddleware)])
    config = streamlit_config(settings, host, port)
    if prefix is not None:  # Else Streamlit's own setting holds.
        config["server.baseUrlPath"] = prefix.strip("/")
    app.run(config=config)
    if window:
        window.close()
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Another Ctrl-C ends a slow exit.


def streamlit_config(settings: Settings, host: str, port: int) -> dict[str, Any]:
    return {
        "server.address": host,
        "server.port": port,
        # A page that points its own domain at 127.0.0.1 must not get to open the user's files.
        "server.allowedHosts": [] if settings.shared else ["localhost", "127.0.0.1", "::1", host],
        "server.headless": True,  # Else Streamlit asks for an email address and writes to home.
        "server.fileWatcherType": "none",
        "server.maxUploadSize": math.ceil(FILE_MB.value * MB / 1e6),  # In decimal megabytes.
        "server.maxMessageSize": int(FILE_MB.value),
        "browser.gatherUsageStats": False,
        "global.developmentMode": False,
        "global.disableWidgetStateDuplicationWarning": True,  # `state.bound` means to give both.
        "logger.hideWelcomeMessage": True,  # Printing it looks up the machine's public address.
        "logger.level": "warning",
        "client.toolbarMode": "viewer",
        "client.showErrorDetails": "type" if settings.shared else "full",
        "client.showErrorLinks": False,
        "runner.postScriptGC": False,  # A full collection after each click costs 100 ms.
        "runner.magicEnabled": False,
        **THEME,
    }


def free_port(host: str, first: int) -> int:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    for port in range(first, min(first + PORTS_TO_TRY, 2**16)):
        try:
            with socket.create_server((host, port), family=family):
                return port
        except OSError as error:
            # Windows denies the ports that Hyper-V has reserved, or that a program holds alone.
            is_reserved = sys.platform == "win32" and isinstance(error, PermissionError)
            if error.errno != errno.EADDRINUSE and not is_reserved:
                raise PasslensError(f"Cannot serve on {host}:{port}: {error.strerror}.") from error
    raise PasslensError(f"The ports from {first} on are all busy. Choose another with --port.")


def _share_fairly() -> None:
    os.environ.setdefault(RUN_SECONDS.variable, str(SHARED_RUN_SECONDS))
    # Visitors' runs already fill the cores, and BLAS threads that lack one spin for it.
    threadpool_limits(1, "blas")
    # A thread waits this long for the GIL after each NumPy call while another runs a Loop.
    sys.setswitchinterval(0.0005)


def _prepare_first_picture() -> None:
    from passlens.app.views.explore.page import prepare

    inspect.stack()  # Streamlit does this for its first element, and the first time is slow.
    with suppress(PasslensError):  # The page will meet it again, and show it.
        prepare(first_document().editor.model)


def _announce(host: str, port: int, stopper: str) -> str:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    url = f"http://{f'[{host}]' if ':' in host else host}:{port}{base_path()}"
    say(f"passlens is at {url} ({stopper} stops it)")
    return url

"""The app in a native window, through pywebview.

The window has a process of its own. Its toolkit wants the main thread, as the server does, and
aborts where there is no display.
"""

from __future__ import annotations

import importlib.util
import logging
import os
import signal
import sys
from collections.abc import Callable
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

import platformdirs
from pebble import ProcessExpired

from passlens.runtime.errors import PasslensError, missing_extra, one_line
from passlens.runtime.workers import stop_pool, worker_pool

_WAY_OUT = "Without --window, the app opens in your browser."
_QT_LIBRARIES = "libegl1 libnss3 libxcb-cursor0 libxcb-icccm4 libxcb-keysyms1 libxkbcommon-x11-0"


class Window:
    def __init__(self) -> None:
        if not importlib.util.find_spec("webview"):
            raise missing_extra("--window", "desktop")
        self._pool = worker_pool(1)
        self._failure: BaseException | None = None

    def open(self, url: str, on_closed: Callable[[], None]) -> None:
        """Returns at once. `on_closed` is also called if the window cannot be shown."""

        def ended(task: Any) -> None:
            self._failure = task.exception()
            on_closed()

        self._pool.schedule(_show, (url,)).add_done_callback(ended)

    def close(self) -> None:
        """Raises what kept the window from showing, if anything did."""
        failure = self._failure
        stop_pool(self._pool)
        if isinstance(failure, ProcessExpired):
            raise PasslensError(
                f"The window crashed with exit code {failure.exitcode}. {_qt_needs()}{_WAY_OUT}"
            )
        if failure:
            raise failure


def _qt_needs() -> str:
    needs = ""
    if sys.platform == "linux":
        needs = f"Qt needs a display, and on Debian or Ubuntu: apt install {_QT_LIBRARIES}. "
        if os.getuid() == 0:
            needs = f"Qt's web engine does not run as root: start it as another user. {needs}"
    return needs


# The rest runs in the window's process.


def _show(url: str) -> None:
    import webview

    # pywebview logs a traceback for each toolkit that it cannot load.
    logging.getLogger("pywebview").handlers = [kept := BufferingHandler(100)]
    webview.settings["ALLOW_DOWNLOADS"] = True
    window: Any = webview.create_window(
        "passlens", url, width=1280, height=720, maximized=True, text_select=True
    )
    window.events.before_show += lambda: _adapt_qt(window.native)
    try:
        webview.start(gui="qt" if sys.platform == "linux" else None)
    except webview.WebViewException as error:
        causes = (record.exc_info[1] for record in kept.buffer if record.exc_info)
        cause = one_line(next(causes, None) or error).rstrip(".")
        remedy = 'pip install "passlens[desktop]"'
        if ".so" in cause:  # The toolkit is there, but not a library that it links to.
            remedy = f"apt install {_QT_LIBRARIES}, or the like on your system"
        raise PasslensError(
            f"--window cannot load a GUI toolkit ({cause}). Install it with: {remedy}. {_WAY_OUT}"
        ) from None


def _adapt_qt(native: Any) -> None:
    """pywebview saves downloads by a call that Qt 6 has dropped, and under their URL's name."""
    if type(native).__module__ != "webview.platforms.qt":
        return
    from qtpy.QtWidgets import QFileDialog

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the server, which closes us.

    folder = platformdirs.user_downloads_path()
    folder = folder if folder.is_dir() else Path.cwd()

    def save(download: Any) -> None:
        nonlocal folder
        suggested = folder / download.downloadFileName()
        if chosen := QFileDialog.getSaveFileName(native, "Save", str(suggested))[0]:
            folder = Path(chosen).parent
            download.setDownloadDirectory(str(folder))
            download.setDownloadFileName(Path(chosen).name)
            download.accept()

    native.profile.downloadRequested.disconnect()
    native.profile.downloadRequested.connect(save)
    settings = native.webview.settings()
    settings.setAttribute(settings.WebAttribute.JavascriptCanAccessClipboard, True)

"""Starts the app and Chromium, for the browser tests and the benchmarks."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager

QUIET_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
WINDOW = {"width": 1440, "height": 900}


def find_chromium():
    names = (
        *("chromium", "chromium-browser", "google-chrome"),
        "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
        "C:/Program Files/Google/Chrome/Application/chrome.exe",
    )
    return next(filter(None, map(shutil.which, names)), None)


def launch_chromium(playwright, *flags):
    return playwright.chromium.launch(executable_path=find_chromium(), args=[*QUIET_FLAGS, *flags])


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def running_app(*args, env=None, port=None):
    """Yields the address and the process of `passlens app ARGS` on loopback, with no saved work."""
    command = [sys.executable, "-m", "passlens", "app", *map(str, args), "--no-browser"]
    work = tempfile.TemporaryDirectory()
    process = subprocess.Popen(
        [*command, "--port", str(port or free_port())],
        stdout=subprocess.PIPE,
        text=True,
        env={**os.environ, "PASSLENS_WORK_DIR": work.name, **(env or {})},
    )
    try:
        announced = (re.search(r"http://\S+", line) for line in process.stdout)
        address = next(filter(None, announced), None)
        assert address, "The app ended before it served."
        yield address[0], process
    finally:
        # Windows can send Ctrl-C only to a whole console.
        process.send_signal(signal.SIGTERM if os.name == "nt" else signal.SIGINT)
        try:
            process.wait(15)
        finally:
            process.kill()
            process.stdout.close()
            work.cleanup()

import os
import signal
import socket
import subprocess
import sys
import urllib.request
from urllib.parse import urlsplit

import psutil
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from passlens.app.server import is_loopback, streamlit_config
from passlens.app.settings import Settings
from tests.serving import free_port, running_app


@pytest.fixture(scope="module")
def address():
    with running_app() as (url, _):
        yield urlsplit(url)


def shake_hands(address, host, origin):
    """Open the app's socket on loopback, claiming to have reached it under the name `host`."""
    with (
        socket.create_connection((address.hostname, address.port)) as link,
        connect(f"ws://{host}/_stcore/stream", sock=link, origin=origin) as stream,
    ):
        stream.ping()


def test_a_page_gets_a_cookie_of_its_own(address):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    request = urllib.request.Request(address.geturl(), headers={"Accept": "text/html"})
    cookies = []
    for _ in range(2):
        with opener.open(request) as response:
            cookies += [c for c in response.headers.get_all("set-cookie") if "passlens" in c]
    assert len(set(cookies)) == 2
    assert "HttpOnly" in cookies[0]


def test_only_the_apps_own_pages_may_connect(address):
    shake_hands(address, address.netloc, address.geturl())
    for host, origin in [
        (address.netloc, "http://elsewhere.invalid"),
        (address.netloc, "http://127.0.0.1:1"),
        ("rebound.invalid", "http://rebound.invalid"),
    ]:
        with pytest.raises(InvalidStatus):
            shake_hands(address, host, origin)


def test_the_defaults_are_private():
    config = streamlit_config(Settings(), "127.0.0.1", 8501)
    assert (config["server.address"], config["browser.gatherUsageStats"]) == ("127.0.0.1", False)
    hosts = ("localhost", "127.0.0.1", "::1", "0.0.0.0", "", "classroom.invalid")
    assert [host for host in hosts if is_loopback(host)] == ["localhost", "127.0.0.1", "::1"]


@pytest.mark.skipif(os.name == "nt", reason="Windows sends Ctrl-C only to a whole console.")
def test_a_busy_port_picks_the_next_and_ctrl_c_leaves_nothing(address):
    with running_app(port=address.port) as (url, process):
        assert urlsplit(url).port > address.port
        children = psutil.Process(process.pid).children(recursive=True)
        os.kill(process.pid, signal.SIGINT)
        assert process.wait(30) == 0
    assert psutil.wait_procs(children, timeout=30)[1] == []


EARLY_CTRL_C = """
import signal, sys
from passlens.app import server
from passlens.app.settings import Settings

class Finalized:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)

def find_port(host, port):
    Finalized()
    return port

server.free_port = find_port
server.serve(Settings(), "127.0.0.1", int(sys.argv[1]), open_browser=False)
"""


def test_ctrl_c_is_not_lost_while_the_server_starts(tmp_path):
    (script := tmp_path / "start.py").write_text(EARLY_CTRL_C)
    command = [sys.executable, script, str(free_port())]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=90)
    assert (ended.returncode, ended.stdout, ended.stderr) == (0, "", "")

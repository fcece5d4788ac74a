"""The window's life, with a stand-in for pywebview that needs no display."""

import os
import subprocess
import sys

import pytest

from passlens.app.cli import main
from passlens.app.window import _qt_needs
from tests.serving import free_port

STAND_IN = """
import logging, os, types, urllib.request

settings = {{}}
class WebViewException(Exception): ...
class Event:
    def __iadd__(self, handler): return self

def create_window(title, url, **options):
    global address
    address = url
    return types.SimpleNamespace(events=types.SimpleNamespace(before_show=Event()))

def load():
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({{}}))
    page = opener.open(urllib.request.Request(address, headers={{"Accept": "text/html"}}))
    print(page.status, settings, page.headers.get_all("set-cookie"), flush=True)

def lack_toolkit():
    logging.getLogger("pywebview").error("No Qt", exc_info=ImportError("No module named 'qtpy'"))
    raise WebViewException("You must have either QT or GTK")

def start(gui):
    {start}
"""


def run_in_window(folder, start, *args):
    (folder / "webview.py").write_text(STAND_IN.format(start=start))
    path = os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))
    return subprocess.run(
        [sys.executable, "-m", "passlens", "--window", "--port", str(free_port()), *args],
        env={**os.environ, "PYTHONPATH": path},
        capture_output=True,
        text=True,
        timeout=90,
    )


def test_the_window_shows_the_app_and_closing_it_stops_the_server(tmp_path):
    ended = run_in_window(tmp_path, "load()", "--base-path", "tools/passlens/")
    assert (ended.returncode, ended.stderr) == (0, "")
    assert "200 {'ALLOW_DOWNLOADS': True}" in ended.stdout
    assert "; Path=/tools/passlens; HttpOnly" in ended.stdout


@pytest.mark.parametrize(
    ("start", "message"),
    [
        ("lack_toolkit()", "(No module named 'qtpy'). Install it with: pip install"),
        ("os._exit(3)", "The window crashed with exit code 3."),
    ],
)
def test_a_window_that_cannot_open_says_why(tmp_path, start, message):
    ended = run_in_window(tmp_path, start)
    assert ended.returncode == 2
    assert message in ended.stderr
    assert "Traceback" not in ended.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="Only there is the toolkit Qt.")
@pytest.mark.parametrize("user", [0, 1000])
def test_root_is_told_that_qt_refuses_it(user, monkeypatch):
    monkeypatch.setattr(os, "getuid", lambda: user)
    assert ("does not run as root" in _qt_needs()) == (user == 0)


@pytest.mark.parametrize("prefix", ["http://proxy.invalid/app", "a b", "a;b", "/../a", "{x}"])
def test_a_prefix_that_is_no_path_is_refused(prefix, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["app", "--base-path", prefix])
    assert "--base-path takes the path of a URL" in capsys.readouterr().err

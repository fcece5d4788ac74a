"""Acting on the app as a user does, and waiting until it has answered.

While Streamlit reruns a script, the page holds widgets of both runs, and between two runs it looks
idle. So a test that goes by looks alone may type into a form that is about to go. These functions
listen to the page's socket as well.
"""

import time
from contextlib import contextmanager
from weakref import WeakKeyDictionary

from playwright.sync_api import expect
from streamlit.proto.BackMsg_pb2 import BackMsg
from streamlit.proto.ForwardMsg_pb2 import ForwardMsg

PATIENCE_SECONDS = 60
PAINTED = "() => new Promise((done) => setTimeout(() => requestAnimationFrame(done), 30))"

_reruns = WeakKeyDictionary()


class Reruns:
    """How many runs of the script a page has asked for, and whether one is still to end."""

    def __init__(self):
        self.asked, self.pending = 0, True

    def listen(self, socket):
        socket.on("framesent", self._sent)
        socket.on("framereceived", self._received)

    def _sent(self, frame):
        if BackMsg.FromString(frame).HasField("rerun_script"):
            self.asked, self.pending = self.asked + 1, True

    def _received(self, frame):
        message = ForwardMsg.FromString(frame)
        if message.HasField("new_session"):
            self.pending = True
        elif message.HasField("script_finished"):
            self.pending = message.script_finished == ForwardMsg.FINISHED_EARLY_FOR_RERUN


def follow_reruns(page):
    _reruns[page] = reruns = Reruns()
    page.on("websocket", lambda socket: reruns.listen(socket))


def settle(page):
    """Wait until no script runs, and the page shows only what the last one drew."""
    reruns, asked = _reruns[page], None
    while reruns.pending or asked != reruns.asked:
        wait_until(page, lambda: not reruns.pending, "The script did not end.")
        asked = reruns.asked
        page.wait_for_function(PAINTED)  # Unlike `evaluate`, it has a time limit.
        app = page.get_by_test_id("stApp")
        expect(app).to_have_attribute("data-test-script-state", "notRunning")
        expect(page.locator("[data-stale=true]")).to_have_count(0)


@contextmanager
def rerunning(page):
    """The block does something that reruns the script. It ends when that run has."""
    settle(page)
    reruns = _reruns[page]
    asked = reruns.asked
    yield
    wait_until(page, lambda: reruns.asked > asked, "Nothing reran the script.")
    settle(page)


def go(page, name):
    page.get_by_role("link", name=name).click()


def upload(page, name, content):
    settle(page)
    file = {"name": name, "mimeType": "application/octet-stream", "buffer": content}
    page.locator("input[type=file]").set_input_files(file)


def expect_open(page, name):
    """On the Model page."""
    expect(page.get_by_role("heading", name=name)).to_be_visible()
    settle(page)


def open_upload(page, url, name, content):
    page.goto(f"{url}/model")
    upload(page, name, content)
    expect_open(page, name)


def measure_latency(page, seconds):
    with rerunning(page):
        page.get_by_label("Time budget (s)").fill(str(seconds))
        page.keyboard.press("Enter")
    page.get_by_role("button", name="Measure latency").click()
    expect(page.get_by_text("A first look")).to_have_count(0)


def wait_until(page, condition, complaint):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline, complaint
        page.wait_for_timeout(20)  # Playwright passes events on only while it is called.

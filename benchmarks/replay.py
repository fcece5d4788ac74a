"""A visitor without a browser, who sends the app what a real one sent, at the same pace."""

import json
import time
import urllib.request
from contextlib import contextmanager

from streamlit.proto.BackMsg_pb2 import BackMsg
from streamlit.proto.ForwardMsg_pb2 import ForwardMsg
from websockets.sync.client import connect

PATIENCE_SECONDS = 180


def record(page):
    """A list that gains the time and the bytes of each request to run the script."""
    requests = []

    def sent(frame):
        if BackMsg.FromString(frame).HasField("rerun_script"):
            requests.append((time.perf_counter(), frame))

    page.on("websocket", lambda socket: socket.on("framesent", sent))
    return requests


@contextmanager
def visit(url):
    """A new visitor, with a cookie of their own."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(urllib.request.Request(url, headers={"Accept": "text/html"})) as response:
        cookies = "; ".join(c.partition(";")[0] for c in response.headers.get_all("set-cookie"))
    address = f"{url.replace('http', 'ws', 1)}/_stcore/stream"
    headers = {"Cookie": cookies}
    with connect(address, additional_headers=headers, proxy=None, max_size=None) as socket:
        yield Visitor(socket)


class Visitor:
    def __init__(self, socket):
        self.socket = socket
        self.serial = None
        """Names this visitor's explorer. The recorded requests name another's."""

    def replay(self, requests):
        """Returns the seconds that each request with questions waited. Raises on any fault."""
        waits, ends = [], [at for at, _ in requests[1:]] + [requests[-1][0] + 1]
        for (at, frame), end in zip(requests, ends, strict=True):
            request = BackMsg.FromString(frame)
            asked = self._address(request)
            started = time.perf_counter()
            self.socket.send(request.SerializeToString())
            answers = self._await_run()
            waited = time.perf_counter() - started
            if asked:
                waits.append(waited)
            if failed := [key for key in asked if key not in answers or "error" in answers[key]]:
                raise RuntimeError(f"No answer to {[asked[key] for key in failed]}")
            time.sleep(max(end - at - waited, 0))
        return waits

    def _address(self, request):
        """Make a recorded request this visitor's, and return its questions."""
        del request.rerun_script.cached_message_hashes[:]  # Else answers may come as references.
        for widget in request.rerun_script.widget_states.widgets:
            state = json.loads(widget.json_value or "{}")
            if "page" in state:
                state["page"]["serial"] = self.serial
                widget.json_value = json.dumps(state)
                return state["page"]["queries"]
        return {}

    def _await_run(self):
        answers = {}
        while True:
            message = ForwardMsg.FromString(self.socket.recv(PATIENCE_SECONDS))
            element = message.delta.new_element
            if element.HasField("exception") or element.HasField("alert"):
                raise RuntimeError(element.exception.type or element.alert.body)
            if element.bidi_component.component_name == "passlens_explorer":
                data = json.loads(element.bidi_component.bytes)
                self.serial, answers = data["outline"]["serial"], data["responses"]
            is_final = message.script_finished != ForwardMsg.FINISHED_EARLY_FOR_RERUN
            if message.HasField("script_finished") and is_final:
                return answers

"""Page load to first drawn node, beside Netron; then a click and a change of step.

Method: each load starts a new server, on loopback, and a new browser profile with an empty cache,
in one Chromium at 1440x900. The clock is the page's own: from the start of navigation to the
first animation frame in which a box has its place and is on show. Both servers have announced
their address by then; passlens has read the model by then, and Netron reads it in the browser.
Netron's consent cookie is set beforehand, so that it does not wait for a look-up, and the browser
resolves no other host. Loads alternate between the two, and medians are shown.

The large graph is a generated chain of 50,000 unnamed nodes; Netron is not run on it, and it is
set against Netron's time for piper. Clicks and steps are timed on minilm once the passes and
their verification have ended: from the event to the frame with the full inspector, or with the
new step's graph. Each node and step is visited for the first time.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from onnx import TensorProto, helper, save
from playwright.sync_api import sync_playwright

from benchmarks.models import fetch
from benchmarks.tables import print_table
from tests.serving import WINDOW, free_port, launch_chromium, running_app

PATIENCE_MS = 180_000
NO_OTHER_HOSTS = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"

FIND = """(selector) => {
    const hosts = [...document.querySelectorAll('[data-testid^=stBidiComponent]')];
    const roots = [document, ...hosts.map((host) => host.shadowRoot).filter(Boolean)];
    return roots.map((root) => root.querySelector(selector)).find(Boolean);
}"""
WATCH_FOR_FIRST_NODE = f"""
    window.firstNode = new Promise((resolve) => {{
        const look = () => {{
            const node = ({FIND})('[data-op], [data-kind=group], body.default g.node[transform]');
            if (node) return resolve(performance.now());
            requestAnimationFrame(look);
        }};
        requestAnimationFrame(look);
    }});
"""
TIME_CLICK = f"""(element, selector) => new Promise((resolve) => {{
    const started = performance.now();
    element.dispatchEvent(new MouseEvent('click', {{ bubbles: true }}));
    const look = () => ({FIND})(selector)
        ? setTimeout(() => resolve(performance.now() - started))
        : requestAnimationFrame(look);
    requestAnimationFrame(look);
}})"""


@contextmanager
def passlens_server(model):
    with running_app(model) as (url, _):
        yield url


@contextmanager
def netron_server(model):
    port = free_port()
    code = (
        "import sys, netron; "
        "netron.start(sys.argv[1], address=('127.0.0.1', int(sys.argv[2])), browse=False); "
        "print(flush=True); sys.stdin.read()"
    )
    pipe = subprocess.PIPE
    with subprocess.Popen(
        [sys.executable, "-c", code, str(model), str(port)],
        stdin=pipe,
        stdout=pipe,
        stderr=subprocess.DEVNULL,
    ) as server:
        try:
            server.stdout.readline()
            yield f"http://127.0.0.1:{port}/"
        finally:
            server.kill()


@contextmanager
def visiting(browser, server, model):
    """Yields the page, and the seconds to its first node."""
    with server(model) as url, browser.new_context(viewport=WINDOW) as context:
        context.set_default_timeout(PATIENCE_MS)
        context.add_cookies([{"name": "consent", "value": "1", "url": url}])
        context.add_init_script(WATCH_FOR_FIRST_NODE)
        page = context.new_page()
        time.sleep(1)  # A person takes longer than this to reach the browser.
        page.goto(url, wait_until="commit")
        yield page, page.evaluate("window.firstNode") / 1000


def load_seconds(browser, server, model):
    with visiting(browser, server, model) as (_, seconds):
        return seconds


def interaction_times(browser, model):
    """The milliseconds of each click on a node, and of each change of step."""
    with visiting(browser, passlens_server, model) as (page, _):
        page.locator(".status [data-verdict]").wait_for()
        clicks, steps = [], []
        page.locator("[data-pane=after] [data-instance]").first.click()  # The first layer.
        nodes = page.locator("[data-pane=after] [data-op]")
        nodes.first.wait_for()
        for node in nodes.all()[:: max(nodes.count() // 15, 1)]:
            shown = f'.inspector[data-key="{node.get_attribute("data-key")}"]'
            clicks.append(node.evaluate(TIME_CLICK, shown))
            page.wait_for_timeout(200)
        page.keyboard.press("Escape")
        entries = page.locator(".steps [data-step][aria-current=false]")
        for label in [entry.get_attribute("data-step") for entry in entries.all()[:-1]]:
            shown = f'.explorer[data-showing$="..{label}"]'
            steps.append(page.locator(f'[data-step="{label}"]').evaluate(TIME_CLICK, shown))
            page.wait_for_timeout(400)
        return clicks, steps


def write_chain(path, length):
    ops = ("Relu", "Sigmoid", "Neg", "Tanh")
    nodes = [helper.make_node(ops[n % 4], [f"v{n}"], [f"v{n + 1}"]) for n in range(length)]
    ends = [[helper.make_tensor_value_info(f"v{n}", TensorProto.FLOAT, [4])] for n in (0, length)]
    graph = helper.make_graph(nodes, "chain", *ends)
    save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)]), path)
    return path


def load_row(name, ours, netron):
    return {
        "Model": name,
        "passlens": f"{ours:.2f} s",
        "Netron": f"{netron:.2f} s",
        "Ratio": f"{ours / netron:.2f}",
    }


def interaction_row(name, times):
    return {
        "Action": name,
        "Median": f"{median(times):.0f} ms",
        "Slowest": f"{max(times):.0f} ms",
        "Count": len(times),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--models", type=Path, metavar="DIR")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()

    with sync_playwright() as playwright, tempfile.TemporaryDirectory() as folder:
        browser, rows = launch_chromium(playwright, NO_OTHER_HOSTS), []
        for name in ("minilm", "piper"):
            model = fetch(name, args.models)
            servers = (passlens_server, netron_server)
            runs = [[load_seconds(browser, s, model) for s in servers] for _ in range(args.repeats)]
            ours, netron = map(median, zip(*runs, strict=True))
            rows.append(load_row(name, ours, netron))
        chain = write_chain(Path(folder) / "chain.onnx", 50_000)
        ours = median(load_seconds(browser, passlens_server, chain) for _ in range(args.repeats))
        rows.append(load_row("50,000 nodes, against Netron on piper", ours, netron))
        print_table("First node drawn", rows)

        clicks, steps = interaction_times(browser, fetch("minilm", args.models))
        actions = {"Click to inspector": clicks, "Change of step": steps}
        print_table("On minilm", [interaction_row(*action) for action in actions.items()])


if __name__ == "__main__":
    main()

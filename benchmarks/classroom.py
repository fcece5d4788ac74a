"""Twenty visitors at once on a shared server, on loopback: errors, step latency and memory.

    python -m benchmarks.classroom [latency] [memory]

A visitor opens one of two samples and clicks through its steps, with a second's pause after each.
A step's latency runs from the click to the frame that shows it, in Chromium. One visitor alone is
the peer, on a second visit, when the server has the layouts as it soon does in a class.

A class brings its own computers. So one visitor has the browser, and the others are sockets that
replay what a browser sent, each with a session of its own; they check and time every answer. The
class does it again while one more visitor runs an endless Loop. Last, all twenty have browsers,
which then share the server's cores.

For memory, on a new server, each visitor uploads a model of their own. The server's resident size
is read after one visitor has come and gone, with all there, and once it has forgotten them.
"""

import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil
from playwright.sync_api import sync_playwright

from benchmarks import replay
from benchmarks.browser import FIND
from benchmarks.tables import print_table
from tests.models import weighted_model
from tests.serving import WINDOW, launch_chromium, running_app

VISITORS, UPLOAD_MB, KEPT_SECONDS = 20, 32, 5
SAMPLES = ("digits_cnn", "tiny_transformer")
ENDLESS = b"""<ir_version: 8, opset_import: ["" : 17]>
g (float[1] x) => (float[1] y) <bool go = {1}> {
    y = Loop("", go, x) <body = b (int64 i, bool c, float[1] a) => (bool d, float[1] e) {
        d = Identity(c)  e = Neg(a) }> }"""
STEP_THROUGH = f"""(delay) => {{ window.lesson = (async () => {{
    const find = {FIND}, times = [];
    const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
    const frame = () => new Promise(requestAnimationFrame);
    await pause(delay);
    for (let at = 0; at < 6; at++) {{
        const steps = find('.explorer').querySelectorAll('[data-step]');
        const started = performance.now();
        steps[(at + 2) % steps.length].click();
        do await frame();
        while (find('.explorer[aria-busy=true]') && performance.now() < started + 6e4);
        times.push(performance.now() - started);
        await pause(1000);
    }}
    return times;
}})(); }}"""


def arrive(browser, url, errors):
    page = browser.new_context(viewport=WINDOW).new_page()
    page.set_default_timeout(180_000)
    page.on("pageerror", errors.append)
    page.goto(url)
    return page


def open_sample(page, url, at):
    page.goto(f"{url}/?sample={SAMPLES[at % 2]}")
    page.locator(".status [data-verdict=equal]").wait_for()


def step_through(pages, errors):
    """The seconds of every step on every page."""
    for at, page in enumerate(pages):
        page.evaluate(STEP_THROUGH, 1000 * at / len(pages))
    times = [ms / 1000 for page in pages for ms in page.evaluate("window.lesson")]
    for page in pages:
        errors += page.locator("[data-testid=stException], [role=alert]").all_inner_texts()
    return times


def record_lesson(browser, url, at, errors):
    """The requests that open a sample, and those that step through it."""
    with browser.new_context(viewport=WINDOW) as context:
        requests = replay.record(page := context.new_page())
        open_sample(page, url, at)
        page.wait_for_timeout(1000)
        opening = len(requests)
        step_through([page], errors)
    return requests[:opening], requests[opening:]


@contextmanager
def classmates(url, lessons, errors):
    """They keep stepping during the block. Yields a list that then holds their waits."""
    count, waits, over = VISITORS - 1, [], threading.Event()
    seated = threading.Barrier(count + 1, timeout=replay.PATIENCE_SECONDS)

    def attend(at):
        opening, steps = lessons[at % 2]
        try:
            with replay.visit(url) as visitor:
                visitor.replay(opening)
                seated.wait()
                time.sleep(at / count)
                while not over.is_set():
                    waits.extend(visitor.replay(steps))
        except Exception as error:
            errors.append(error)
            seated.abort()

    with ThreadPoolExecutor(count) as pool:
        pool.map(attend, range(count))
        try:
            with suppress(threading.BrokenBarrierError):  # Its cause is among the errors.
                seated.wait()
            yield waits
        finally:
            over.set()


def spread(seconds):
    """The median and the 95th percentile."""
    return " / ".join(f"{1000 * s:,.0f}" for s in np.percentile(seconds, [50, 95])) + " ms"


def upload(page, path):
    page.locator("input[type=file]").set_input_files(path)
    page.get_by_role("heading", name=path.name).wait_for()


def latency(browser, url, server, folder, errors):
    def alone():
        times = []
        for at in range(len(SAMPLES)):
            open_sample(page, url, at)
            times += step_through([page], errors)
        return times

    def note(title, times, waits=()):
        answers = spread(waits) if waits else ""
        rows.append(
            {
                "Visitors": title,
                "Step": spread(times),
                "Answer to a socket": answers,
                "Errors": len(errors),
            }
        )

    lessons = [record_lesson(browser, url, at, errors) for at in range(len(SAMPLES))]
    page, rows = arrive(browser, url, errors), []
    note("1", alone())
    with classmates(url, lessons, errors) as waits:
        times = alone()
    note(VISITORS, times, waits)

    (path := folder / "endless.onnxtxt").write_bytes(ENDLESS)
    upload(stuck := arrive(browser, f"{url}/model", errors), path)
    with classmates(url, lessons, errors) as waits:
        stuck.get_by_role("link", name="Run").click()
        (stop := stuck.get_by_role("button", name="Stop")).wait_for()
        times = alone()
    stop.click()  # It must have run all along.
    note(f"{VISITORS}, beside an endless Loop", times, waits)
    stuck.context.close()

    pages = [page, *(arrive(browser, url, errors) for _ in range(VISITORS - 1))]
    for at, page in enumerate(pages):
        open_sample(page, url, at)
    note(f"{VISITORS}, all with browsers on the server's cores", step_through(pages, errors))
    print_table("Median and 95th percentile", rows)


def memory(browser, url, server, folder, errors):
    def resident():
        return f"{psutil.Process(server.pid).memory_info().rss / 2**20:,.0f} MB"

    def come_and_go(count):
        for _ in range(count):
            upload(arrive(browser, f"{url}/model", errors), path)
        present = resident()
        for context in browser.contexts:
            context.close()
        time.sleep(KEPT_SECONDS + 5)
        return present, resident()

    (path := folder / "own.onnx").write_bytes(weighted_model(UPLOAD_MB * 2**18).SerializeToString())
    _, before = come_and_go(1)
    present, after = come_and_go(VISITORS)
    crowd = f"{VISITORS} visitors with {UPLOAD_MB} MB each"
    print_table("Memory", [{"Before": before, crowd: present, "After they have left": after}])


def main():
    sections, errors = {"latency": latency, "memory": memory}, []
    limits = {"PASSLENS_VISITOR_SECONDS": str(KEPT_SECONDS), "PASSLENS_MAX_RUN_SECONDS": "600"}
    for name in sys.argv[1:] or sections:
        with (
            running_app("--shared", env=limits) as (url, server),
            sync_playwright() as playwright,
            tempfile.TemporaryDirectory() as folder,
        ):
            sections[name](launch_chromium(playwright), url, server, Path(folder), errors)
    if errors:
        raise SystemExit(f"Errors: {errors}")


if __name__ == "__main__":
    main()

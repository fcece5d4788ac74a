"""Twenty visitors at once on a shared server, on loopback: errors, step latency and memory.

    python -m benchmarks.classroom [latency] [memory]

Each visitor is a browser profile of their own, in one Chromium on the same cores as the server.
They open one of two samples and click through its steps, with a second's pause after each. A
step's latency runs from the click to the frame that shows it. One visitor alone is the peer. The
class does it again while one more visitor runs an endless Loop.

For memory, on a new server, each visitor uploads a model of their own. The server's resident size
is read after one visitor has come and gone, with all there, and once it has forgotten them.
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

import psutil
from playwright.sync_api import sync_playwright

from benchmarks.browser import FIND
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


def step_through(pages, errors):
    for at, page in enumerate(pages):
        page.evaluate(STEP_THROUGH, 1000 * at / len(pages))
    times = sorted(ms for page in pages for ms in page.evaluate("window.lesson"))
    for page in pages:
        errors += page.locator("[data-testid=stException], [role=alert]").all_inner_texts()
    return f"{statistics.median(times):,.0f} ms | {times[int(0.95 * len(times))]:,.0f} ms"


def upload(page, path):
    page.locator("input[type=file]").set_input_files(path)
    page.get_by_role("heading", name=path.name).wait_for()


def latency(browser, url, server, folder, errors):
    def lesson(title, pages, before_clicks=lambda: None):
        for at, page in enumerate(pages):
            page.goto(f"{url}/?sample={SAMPLES[at % 2]}")
            page.locator(".status [data-verdict=equal]").wait_for()
        before_clicks()
        print(f"| {title} | {step_through(pages, errors)} | {len(errors)} |", flush=True)

    def start_endless_loop():
        stuck.get_by_role("link", name="Run").click()
        stuck.get_by_role("button", name="Stop").wait_for()

    print("| Visitors | Median step | 95th percentile | Errors |\n|---|---:|---:|---:|")
    pages = [arrive(browser, url, errors)]
    lesson("1", pages)
    pages += [arrive(browser, url, errors) for _ in range(VISITORS - 1)]
    lesson(str(VISITORS), pages)
    (path := folder / "endless.onnxtxt").write_bytes(ENDLESS)
    upload(stuck := arrive(browser, f"{url}/model", errors), path)
    lesson(f"{VISITORS}, beside an endless Loop", pages, start_endless_loop)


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
    print(f"| Before | {VISITORS} visitors with {UPLOAD_MB} MB each | After they have left |")
    print(f"|---:|---:|---:|\n| {before} | {present} | {after} |")


def main():
    sections, errors = {"latency": latency, "memory": memory}, []
    kept = {"PASSLENS_VISITOR_SECONDS": str(KEPT_SECONDS)}
    for name in sys.argv[1:] or sections:
        with (
            running_app("--shared", env=kept) as (url, server),
            sync_playwright() as playwright,
            tempfile.TemporaryDirectory() as folder,
        ):
            sections[name](launch_chromium(playwright), url, server, Path(folder), errors)
    if errors:
        raise SystemExit(f"Errors: {errors}")


if __name__ == "__main__":
    main()

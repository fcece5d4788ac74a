"""Twenty visitors at once on a shared server, on loopback: errors, step latency and memory.

Each visitor is a browser profile of their own, in one Chromium on the same cores as the server.
They open one of two samples and click through its steps, with a second's pause after each. A
step's latency runs from the click to the frame that shows it. One visitor alone is the peer. The
class does it again while one more visitor runs an endless Loop. Last, each uploads a model of
their own and leaves; the server's memory is read before, then, and once it has forgotten them.
"""

import statistics
import time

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


def upload(page, url, name, content):
    page.goto(f"{url}/model")
    file = {"name": name, "mimeType": "application/octet-stream", "buffer": content}
    page.locator("input[type=file]").set_input_files(file)
    page.get_by_role("heading", name=name).wait_for()


def main():
    errors, kept = [], {"PASSLENS_VISITOR_SECONDS": str(KEPT_SECONDS)}
    with running_app("--shared", env=kept) as (url, server), sync_playwright() as playwright:
        browser = launch_chromium(playwright)

        def memory():
            return f"{psutil.Process(server.pid).memory_info().rss / 2**20:,.0f} MB"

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
        upload(stuck := arrive(browser, url, errors), url, "endless.onnxtxt", ENDLESS)
        lesson(f"{VISITORS}, beside an endless Loop", pages, start_endless_loop)
        stuck.context.close()

        on_samples, own = memory(), weighted_model(UPLOAD_MB * 2**18).SerializeToString()
        for page in pages:
            upload(page, url, "own.onnx", own)
        with_uploads = memory()
        browser.close()
        time.sleep(2 * KEPT_SECONDS + 5)
        print(f"\n| On the samples | With a {UPLOAD_MB} MB upload each | After they have left |")
        print(f"|---:|---:|---:|\n| {on_samples} | {with_uploads} | {memory()} |")
    if errors:
        raise SystemExit(f"Errors: {errors}")


if __name__ == "__main__":
    main()

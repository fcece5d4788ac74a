import os
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.browser.driving import PATIENCE_SECONDS, follow_reruns
from tests.serving import WINDOW, find_chromium, launch_chromium, running_app

PATIENCE_MS = 1000 * PATIENCE_SECONDS
ONLY_LOOPBACK = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
"""Routing would do that too, but holds up each request for Python, and turns off the cache."""
DISABLED_FEATURES = (
    # Parts of a window that nobody sees here, and that cost a CPU-second for each visitor.
    "WebUIOmniboxPopup,WebUIOmniboxAimPopup,WebUIOmniboxFullPopup,InitialWebUI,"
    "PreloadTopChromeWebUI,"
    # This list replaces Playwright's own, so it repeats what matters of that.
    "AvoidUnnecessaryBeforeUnloadCheckSync,DestroyProfileOnBrowserClose,PaintHolding,HttpsUpgrades,"
    "ThirdPartyStoragePartitioning,MediaRouter,LensOverlay,OptimizationHints,"
    "NetworkTimeServiceQuerying,AimEnabled,PreconnectToSearch"
)
expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="session")
def browser():
    if not find_chromium():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("There is no Chromium on PATH.")
    with sync_playwright() as playwright:
        yield launch_chromium(playwright, ONLY_LOOPBACK, f"--disable-features={DISABLED_FEATURES}")


@pytest.fixture(scope="session")
def app_url(browser):
    with running_app() as (url, _):
        yield url


@pytest.fixture
def serve(browser):
    """`serve(*args)` starts an app of the test's own and returns its address."""
    with ExitStack() as stack:
        yield lambda *args, env=None: stack.enter_context(running_app(*args, env=env))[0]


@pytest.fixture
def new_page(browser):
    """`new_page()` is a new visitor, and `new_page(beside=page)` another tab of the same one.

    None may meet a script error or reach for another host.
    """
    contexts, faults = [], []

    def guard(request):
        url = urlsplit(request.url)
        if url.scheme in ("http", "https") and url.hostname != "127.0.0.1":
            faults.append(f"asked for {request.url}")

    def open_page(beside=None, **options):
        if not beside:
            contexts.append(browser.new_context(viewport=WINDOW, **options))
            contexts[-1].set_default_timeout(PATIENCE_MS)
            contexts[-1].on("request", guard)
        context = beside.context if beside else contexts[-1]
        follow_reruns(page := context.new_page())
        page.on("pageerror", lambda error: faults.append(f"raised {error}"))
        return page

    yield open_page
    for context in contexts:
        for page in context.pages:
            faults += page.get_by_test_id("stException").all_inner_texts()
        context.close()
    assert not faults


@pytest.fixture
def page(new_page):
    return new_page()

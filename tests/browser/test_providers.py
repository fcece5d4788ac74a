import os
import re
from pathlib import Path

from playwright.sync_api import expect

from tests.app.test_provider_commands import PARTING
from tests.browser.driving import go, measure_latency, open_upload, rerunning

START_UP = """import sys
if "--no-browser" in sys.orig_argv:  # The server, and not its workers.
    from tests.execution import stand_in
    stand_in.install()
"""


def test_profile_placement_and_two_providers(page, serve, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(START_UP)
    folders = tmp_path, Path(__file__).parents[2]
    url = serve(env={"PYTHONPATH": os.pathsep.join(map(str, folders))})
    page.goto(f"{url}/run")
    expect(page.get_by_text("The outputs agree")).to_be_visible()
    with rerunning(page):
        page.get_by_role("button", name="Providers").click()
    with rerunning(page):
        page.locator(".st-key-provider_names").get_by_text("CUDA").click()
    with rerunning(page):
        page.keyboard.press("Escape")

    page.get_by_role("tab", name="Profile").click()
    expect(page.get_by_text("on CUDA, at graph_optimization_level=all")).to_be_visible()
    expect(page.locator('.heated[data-op="Conv"]').first).to_contain_text(re.compile(r"s · \d+%"))
    page.get_by_text("As drawn", exact=True).click()
    expect(page.get_by_text("graph_optimization_level=none")).to_be_visible()

    page.get_by_role("tab", name="Placement").click()
    expect(page.get_by_text(re.compile(r"CUDA takes \d+ of"))).to_be_visible()
    expect(page.locator(".st-key-placement .taken").first).to_contain_text("CUDA #")
    expect(page.locator(".st-key-placement .fallback").first).to_contain_text("↓ CPU")
    expect(page.get_by_role("alert").filter(has_text="CUDA has no kernel for")).to_be_visible()

    with rerunning(page):
        page.get_by_role("tab", name="Outputs and latency").click()
    measure_latency(page, 0.3)
    expect(page.locator(".st-key-latency_chart .barlayer .trace")).to_have_count(4)
    expect(page.locator(".st-key-deployed_latency_chart .barlayer .trace")).to_have_count(2)

    open_upload(page, url, "parting.onnxtxt", PARTING.encode())
    go(page, "Compare")
    page.get_by_role("button", name="On two providers").click()
    expect(page.get_by_text('First divergence: Resize "b"')).to_be_visible()
    expect(page.locator(".st-key-compare_providers [data-op=Resize].selected")).to_be_visible()

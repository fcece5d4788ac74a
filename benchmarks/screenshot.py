"""Writes the README's picture of the explorer, from the running app and a sample."""

import argparse
from pathlib import Path

from playwright.sync_api import sync_playwright

from tests.serving import WINDOW, launch_chromium, running_app

PICTURE = Path(__file__).resolve().parents[1] / "docs" / "explorer.png"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", type=Path, default=PICTURE)
    parser.add_argument("--theme", choices=["light", "dark"], default="light")
    args = parser.parse_args()
    with running_app() as (url, _), sync_playwright() as playwright:
        browser = launch_chromium(playwright)
        page = browser.new_page(viewport=WINDOW, device_scale_factor=1.5, color_scheme=args.theme)
        page.set_default_timeout(120_000)
        page.goto(f"{url}/?sample=tiny_transformer&level=all")
        page.locator(".status [data-verdict=equal]").wait_for()
        page.locator("[data-step^=fuse_activations]").first.click()
        page.locator("[data-rule*=gelu] [data-rewrite]").first.click()
        page.get_by_role("button", name="One rewrite").wait_for()
        page.locator("[data-pane=after] [data-op=Gelu]").click()
        page.locator(".inspector .history").wait_for()
        page.mouse.move(0, 0)
        page.wait_for_timeout(1000)
        page.screenshot(path=args.output)
    print(f"Wrote {args.output}.")


if __name__ == "__main__":
    main()

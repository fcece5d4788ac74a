"""The Edit page's controls. Each method returns once the page has answered."""

import re

from playwright.sync_api import expect

import passlens
from tests.browser.driving import rerunning, settle, wait_until


class EditPage:
    def __init__(self, page, url):
        self.page = page
        self.panel = page.locator(".st-key-edit_panel")
        page.goto(f"{url}/edit")
        self.has("0 edits")

    def has(self, text):
        expect(self.page.get_by_text(text).first).to_be_visible()
        settle(self.page)

    def section(self, name):
        self._click(self.page.locator(".st-key-edit_section").get_by_text(name, exact=True))

    def action(self, name):
        self._click(self.panel.get_by_test_id("stButtonGroup").get_by_text(name, exact=True))

    def select(self, op):
        self._click(self.node(op))

    def press(self, name):
        self._click(self.button(name))

    def button(self, name):
        return self.page.get_by_role("button", name=name).first

    def field(self, label):
        return self.panel.get_by_role("textbox", name=label).first

    def choose(self, label, option):
        """In a form, where choosing reruns nothing."""
        box = self.panel.get_by_test_id("stSelectbox").filter(has_text=label).first
        box.get_by_role("combobox").click()
        box.get_by_role("combobox").fill(option)
        self.page.get_by_role("option").filter(has_text=re.compile(rf"\b{option}\b")).first.click()

    def type_in_grid(self, text):
        """Over the first cell, and with no Enter after it."""
        settle(self.page)
        grid, cell = self.panel.get_by_test_id("stDataFrame"), self.page.locator("#portal textarea")

        def opens():
            """One click selects the cell and another opens it, once the grid has its size."""
            grid.click(position={"x": 100, "y": 48}, delay=50)
            self.page.wait_for_timeout(300)
            return cell.count()

        wait_until(self.page, opens, "The cell did not open.")
        cell.fill(text)

    def node(self, op, change=None):
        marked = f"[data-change={change}]" if change else ""
        return self.page.locator(f"[data-op={op}]{marked}").first

    def download(self, name):
        with self.page.expect_download() as download:
            self.button(name).click()
        return download.value.path().read_bytes()

    def model(self):
        return passlens.load(self.download("Download model"))

    def _click(self, control):
        expect(control).to_be_visible()
        with rerunning(self.page):
            control.click()

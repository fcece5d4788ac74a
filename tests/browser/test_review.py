from playwright.sync_api import expect

from passlens.runtime.regression.check import Checker
from passlens.runtime.regression.suite import find_suite, run_suite
from passlens.sample_models import SAMPLES
from tests.browser.driving import settle


def two_changed_models(folder):
    (models := folder / "models").mkdir()
    text = SAMPLES["gemm_clip"].path.read_text()
    for name in ("a.onnxtxt", "b.onnxtxt"):
        (models / name).write_text(text)
    suite = find_suite([str(models)], folder / "baselines")
    run_suite(suite, Checker(update=True))
    for path in models.iterdir():
        path.write_text(text.replace("alpha = 2.0", "alpha = 3.0"))
    return suite


def test_failures_are_accepted_one_by_one(page, app_url, tmp_path):
    suite = two_changed_models(tmp_path)
    page.goto(f"{app_url}/review")
    settle(page)
    page.get_by_label("Folder of models").fill(str(tmp_path / "models"))
    page.get_by_label("Folder of baselines").fill(str(tmp_path / "baselines"))
    page.get_by_role("button", name="Check").click()
    expect(page.get_by_text("alpha: 2.0 -> 3.0")).to_be_visible()
    gemm = page.locator('[data-pane="after"] [data-op="Gemm"]')
    expect(gemm).to_have_attribute("data-change", "changed")

    settle(page)
    page.get_by_role("button", name="Accept").click()
    expect(page.get_by_text("1 recorded")).to_be_visible()
    assert [o.status for o in run_suite(suite, Checker()).outcomes] == ["same", "changed"]
    page.reload()
    expect(page.get_by_label("Folder of models")).to_have_value(str(tmp_path / "models"))


def test_a_shared_server_takes_no_paths_and_writes_nothing(page, serve, tmp_path):
    two_changed_models(tmp_path)
    url = serve("--shared", "--models", tmp_path / "models", "--baselines", tmp_path / "baselines")
    page.goto(f"{url}/review")
    expect(page.locator('[data-pane="after"] [data-op="Gemm"]')).to_be_visible()
    expect(page.get_by_role("button", name="Accept")).to_have_count(0)
    expect(page.get_by_label("Folder of models")).to_have_count(0)
    expect(page.get_by_text(str(tmp_path))).to_have_count(0)

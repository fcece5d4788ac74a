import zipfile

import numpy as np
from playwright.sync_api import expect

import passlens
from tests.app.wrong_rule import WRONG_RULE
from tests.browser.driving import settle
from tests.models import text_model

CHAIN = "g (float[4] x) => (float[4] y) { a = Sin(x) b = Relu(a) y = Exp(b) }"


def test_a_failed_verification_offers_its_reduced_model_and_inputs(page, serve, tmp_path):
    (rules := tmp_path / "wrong.py").write_text(WRONG_RULE)
    text_model(CHAIN).save(model := tmp_path / "chain.onnx")
    page.goto(serve(model, "--rules", rules, "--shared"))
    expect(reduce := page.get_by_role("button", name="Reduce")).to_be_visible()
    settle(page)
    reduce.click()
    expect(page.get_by_text("1 node and 0 bytes of weights")).to_be_visible()
    with page.expect_download() as download:
        page.get_by_role("button", name="Download the model and its inputs").click()
    with zipfile.ZipFile(download.value.path()) as archive:
        assert passlens.load(archive.read("model.onnx")).op_counts() == {"Relu": 1}
        assert [array.max() < 0 for array in np.load(archive.open("inputs.npz")).values()] == [True]

from passlens.app.document import Document
from passlens.app.views.compare import CompareState
from passlens.app.workbench import Workbench
from passlens.runtime.editing.editor import Editor
from tests.app.pages import open_page, texts
from tests.models import text_model

# onnxruntime copies the input where the scales leave its shape as it is.
PARTING = """g (float[1,1,4,4] x) => (float[1,1,4,4] y) <float[4] scales = {1, 1, 1.2, 1.2}> {
    a = Tanh(x) y = Resize<mode = "linear">(a, "", scales) }"""


def test_a_difference_between_providers_offers_its_reduced_model():
    bench = Workbench(Document("m", Editor(text_model(PARTING))))
    bench.page(CompareState).other = "providers"
    app = open_page("compare", bench)
    app.session_state["reduce_menu"] = True
    assert "**1 node and 16 bytes of weights:** Resize" in texts(app.run().markdown)

import runpy
from pathlib import Path

from passlens.runtime.passes.catalog import PASSES

DOCS = Path(__file__).parents[2] / "docs"


def test_the_page_is_current():
    expected = runpy.run_path(str(DOCS / "generate_passes.py"))["page"]()
    written = (DOCS / "passes.md").read_text(encoding="utf-8")
    assert written == expected, "Run python docs/generate_passes.py."


def test_every_rule_has_a_name_of_its_own_and_a_description():
    rules = [rule for definition in PASSES for rule in definition.rules]
    assert len({rule.name for rule in rules}) == len(rules)
    assert all(rule.doc for rule in rules)

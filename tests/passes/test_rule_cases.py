"""The harness must fail when a case is wrong."""

import pytest

from tests.passes.rule_cases import check_case, read_cases

HEAD = "g (float[2] x) => (float[2] y)"
BEFORE = f"{HEAD} <float k = {{2}}> {{ t = Identity(x)  y = Sub(t, k) }}"
UNMATCHED = BEFORE.replace("Identity", "Abs")


@pytest.mark.parametrize(
    "text",
    [
        f"=== before\n{BEFORE}\n=== after\n{HEAD} <float k = {{2}}> {{ y = Sub(k, x) }}",
        f"=== before\n{BEFORE}\n=== after\n{HEAD} <float k = {{3}}> {{ y = Sub(x, k) }}",
        f"=== before\n{BEFORE}\n=== after\nSub 2",
        f"=== before\n{BEFORE}\n=== after: words that no sentence has\nSub 1",
        f"=== before\n{BEFORE}",
        f"=== near miss: output\n{BEFORE}",
        f"=== near miss\n{UNMATCHED}",
        f"=== near miss: words that no refusal has\n{UNMATCHED}",
        f"=== no match\n{UNMATCHED}",
        f"=== no match: Abs -> Neg\n{UNMATCHED}",
        f"=== no match: Sub -> Add\n{BEFORE}",
        f"=== no match: y = -> y = Relu(x)  t =\n{HEAD} {{ y = Identity(x) }}",
    ],
)
def test_a_wrong_case_fails(tmp_path, text):
    (path := tmp_path / "case.txt").write_text(f"passes: remove_no_ops\n{text}")
    (case,) = read_cases(path)
    with pytest.raises(AssertionError):
        check_case(case)

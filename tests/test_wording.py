import pytest

from passlens.runtime.wording import counted, show_bytes


def test_only_one_is_singular():
    assert [counted(n, "node") for n in (0, 1, 1200)] == ["0 nodes", "1 node", "1,200 nodes"]
    assert [counted(n, "pass", "passes") for n in (1, 2)] == ["1 pass", "2 passes"]


@pytest.mark.parametrize(
    ("count", "text"),
    [
        (1, "1 byte"),
        (1023, "1,023 bytes"),
        (1536, "1.5 KB"),
        (2**20 - 1, "1.0 MB"),
        (5 * 2**40, "5,120.0 GB"),
    ],
)
def test_a_size_takes_the_largest_unit_that_it_fills(count, text):
    assert show_bytes(count) == text

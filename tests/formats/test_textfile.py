import pytest

from passlens.runtime.formats.textfile import decode_text

# Most of these are short enough for a detector that scores its guesses to misread.
WESTERN = ["", "1", "1,2", "€5\n", "°C\n20\n", "µ,±\n", "École\n", "“x”,–1", "1,2\n\x1a", "~{ab~}"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_short_texts_keep_their_characters(encoding):
    assert [decode_text(text.encode(encoding)) for text in WESTERN] == WESTERN


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
@pytest.mark.parametrize("text", ["1", "1,2", "°C\n20\n", "\ufeff名前,値\n"])
def test_either_byte_order_with_or_without_a_mark(encoding, text):
    assert decode_text(text.encode(encoding)) == text.removeprefix("\ufeff")


@pytest.mark.parametrize("text", ["Ã©", "名前", '<?xml version="1.0" encoding="cp1252"?>é'])
def test_valid_utf_8_is_always_utf_8(text):
    assert decode_text(text.encode()) == text


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_whole_file_decides(encoding):
    text = "1,2\n" * 100_000 + "é"
    assert decode_text(text.encode(encoding)) == text

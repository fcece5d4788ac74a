import pytest

import passlens
from passlens.runtime.inputs.decoders import find_decoder
from tests.decoders import cached_decoder, grouped_decoder, merged_decoder, uncached_decoder
from tests.models import text_model


def pairs(decoder):
    return [(cache.past.name, cache.present, cache.axis) for cache in decoder.caches]


def names(values):
    return [value.name for value in values]


@pytest.mark.parametrize("level", ["none", "all"])
def test_roles_come_from_the_nodes(level):
    decoder = find_decoder(passlens.optimize(cached_decoder(), level).model)
    assert pairs(decoder) == [("in1", "keys", 1), ("in2", "values", 1)]
    assert (decoder.tokens.name, decoder.logits) == ("ids", "y")
    assert (names(decoder.masks), names(decoder.positions)) == (["seen"], ["where"])


def test_an_encoders_cache_does_not_grow():
    decoder = find_decoder(merged_decoder())
    assert pairs(decoder)[1:] == [("in2", "values", 1), ("past_encoder", "present_encoder", None)]
    assert decoder.switch.name == "use_cache_branch"


def test_an_attention_operator_pairs_its_own_cache():
    decoder = find_decoder(grouped_decoder())
    assert pairs(decoder) == [("in1", "keys", 2), ("in2", "values", 2)]
    assert names(decoder.counters) == ["last", "total"]


def test_keys_and_values_in_one_tensor_and_a_pair_that_only_names_show():
    model = text_model("""
        g (int64[b, s] ids, float[2, b, p, 1] both, float[b, p, 1] past_1)
            => (float[2, b, t, 1] joined, float[b, t, 1] present_1)
            <float[3, 1] table = {1, 2, 3}> {
            x = Gather(table, ids)
            zero = Constant<value_int = 0>() first = Constant<value_ints = [0]>()
            old = Gather(both, zero) all = Concat<axis = -2>(old, x) row = Unsqueeze(all, first)
            joined = Concat<axis = 0>(row, row)
            present_1 = other.Append(past_1, x)
        }""")
    assert pairs(find_decoder(model)) == [("both", "joined", 2), ("past_1", "present_1", 1)]


def test_without_a_cache_a_decoder_must_score_its_vocabulary():
    assert find_decoder(uncached_decoder()).caches == ()
    encoder = """g (int64[b, s] ids) => (float[b, s, 1] y) <float[3, 1] table = {1, 2, 3}> {
        y = Gather(table, ids) }"""
    assert find_decoder(text_model(encoder)) is None
    assert find_decoder(passlens.load("sample:digits_cnn")) is None

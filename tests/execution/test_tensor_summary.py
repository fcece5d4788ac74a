import numpy as np
import pytest

from passlens.runtime.execution.tensor_summary import summarize, top_classes


def test_statistics_leave_out_what_is_not_finite():
    summary = summarize(np.float16([0, 2, 4, np.nan, np.inf, -np.inf]))
    assert (summary.minimum, summary.maximum, summary.mean) == (0, 4, 2)
    assert (summary.zeros, summary.nans, summary.infinities) == (1, 1, 2)


def test_logits_go_through_a_softmax_and_probabilities_do_not():
    for scores in np.log([0.1, 0.7, 0.2]) + 3, np.array([0.1, 0.7, 0.2]):
        best = top_classes(scores, 2)
        assert [top.index for top in best] == [1, 2]
        assert [top.probability for top in best] == pytest.approx([0.7, 0.2])

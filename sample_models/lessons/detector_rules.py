"""The rules of the lesson on what a check misses. The first is wrong on purpose."""

import numpy as np

from passlens import Match, Patch, Refusal, op, rule

CORRELATION = op("MatMul", op("Sign", "x", as_="signs"), "code", as_="correlate")
MARGIN = op("Sub", CORRELATION, "threshold", as_="margin")
DETECTOR = op("Add", "rest", op("Relu", MARGIN, as_="fire"))


@rule(DETECTOR)
def drop_detector(match: Match) -> Patch:
    """The Relu gave 0 in every test, so all that leads to it can go. (This rule has a bug.)"""
    return _without_detector(match)


@rule(DETECTOR)
def drop_detector_if_silent(match: Match) -> Patch | Refusal:
    """Signs times weights add up to at most the weights' magnitudes. Is that too little to fire?"""
    code, threshold = (match.graph.constant(match.value(name)) for name in ("code", "threshold"))
    if code is None or threshold is None:
        return Refusal("The code or the threshold is not a constant.")
    if (best := np.abs(code).sum(0).max()) > threshold.min():
        return Refusal(f"A signal can score {best:g}, which is above {threshold.min():g}.")
    return _without_detector(match)


def _without_detector(match: Match) -> Patch:
    return Patch(
        f"{match['fire']} seems never to fire, so the detector goes.",
        remove=[match.root, *(match[name] for name in ("fire", "margin", "correlate", "signs"))],
        rewire={match.root.outputs[0]: match.value("rest")},
    )

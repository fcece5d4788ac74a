"""The rules of the lesson on what a check misses. The first is wrong on purpose."""

from dataclasses import replace

from passlens import Match, Patch, Refusal, op, rule

WINDOWED = op("Abs", op("Slice", "x", "start", "end", "axis", as_="window"))


@rule(WINDOWED)
def drop_window(match: Match) -> Patch:
    """The Slice gave back its input in every test, so it can go. (This rule has a bug.)"""
    return _bypass(match)


@rule(WINDOWED)
def drop_window_if_whole(match: Match) -> Patch | Refusal:
    """A Slice with no steps gives back its input if their shapes are known to be the same."""
    given, kept = (match.graph.shape(name) for name in (match.value("x"), match.root.inputs[0]))
    if given is None or None in given or given != kept:
        return Refusal("The signal may be longer than the window.")
    return _bypass(match)


def _bypass(match: Match) -> Patch:
    return Patch(
        f"{match['window']} seems to keep all of its input, so it goes.",
        remove=[match["window"], match.root],
        add=[replace(match.root, inputs=(match.value("x"),))],
    )

"""The rules of the lesson on verification. The first is wrong on purpose."""

from dataclasses import replace

from passlens import Match, Patch, Refusal, op, rule

SCALED_POOL = op("MaxPool", op("Mul", "x", "factor", as_="scale"))


@rule(SCALED_POOL)
def scale_after_pooling(match: Match) -> Patch | None:
    """Pooling first leaves fewer values to multiply. (This rule has a bug.)"""
    factor = match.graph.constant(match.value("factor"))
    if factor is None or factor.ndim or len(match.root.outputs) > 1:
        return None
    return _swap(match)


@rule(SCALED_POOL)
def scale_after_pooling_if_positive(match: Match) -> Patch | Refusal | None:
    """Pooling first leaves fewer values to multiply. Only a positive factor keeps their order."""
    factor = match.graph.constant(match.value("factor"))
    if factor is None or factor.ndim or len(match.root.outputs) > 1:
        return None
    if not factor > 0:
        return Refusal(f"The factor is {factor}, so the largest value would not stay the largest.")
    return _swap(match)


def _swap(match: Match) -> Patch:
    pool, scale, pooled = match.root, match["scale"], match.graph.fresh("pooled")
    return Patch(
        f"{scale} moves after {pool}, where it has fewer values to multiply.",
        remove=[scale, pool],
        add=[
            replace(pool, inputs=(match.value("x"),), outputs=(pooled,)),
            replace(
                scale, inputs=(pooled, match.value("factor")), outputs=pool.outputs
            ).with_new_id(),
        ],
    )

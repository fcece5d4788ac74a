"""The cache for whatever is derived from an immutable model or tensor."""

from __future__ import annotations

from collections.abc import Callable
from functools import update_wrapper
from typing import Generic, TypeVar
from weakref import WeakKeyDictionary

Owner = TypeVar("Owner")
Result = TypeVar("Result")


class derived(Generic[Owner, Result]):
    """Decorates a function of one model or tensor, to keep each result while its owner lives.

    Results are kept beside their owners, so they are not pickled with them. A result must not
    refer to its owner, which would then never be freed. No thread waits for another: two may
    compute at once, and both get the result that came first.
    """

    def __init__(self, compute: Callable[[Owner], Result]) -> None:
        update_wrapper(self, compute)
        self._compute = compute
        self.known: WeakKeyDictionary[Owner, Result] = WeakKeyDictionary()
        """The results so far, to look at without computing, or to add to."""

    def __call__(self, owner: Owner) -> Result:
        if owner in self.known:
            return self.known[owner]
        return self.known.setdefault(owner, self._compute(owner))

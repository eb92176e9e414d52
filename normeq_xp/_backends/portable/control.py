"""Calls, loops and branches, in a form that a compiler can take over."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from ..tree import Array, Result, Tree, first_array, map_arrays
from .arrays import Arrays

#: A function, and then its arguments.
Work = tuple[Any, ...]


class Control(Arrays):
    #: Whether `call` compiles all branches, however few of them will run.
    compiles = False

    def scope(self, like: Array) -> AbstractContextManager[Any]:
        """The settings under which our arithmetic on `like` runs."""
        # The solvers look for overflow and NaN themselves, and many libraries compute by NumPy.
        return np.errstate(all="ignore")

    def call(self, function: Callable[..., Result], *args: Any) -> Result:
        """`function(*args)` in `scope`, compiled where the library compiles.

        Arguments are trees of arrays and hashable constants.
        """
        with self.scope(first_array(args)):
            return function(*args)

    def solve_batch(self, solver: Callable[..., Result], *args: Any) -> Result:
        """`call` for a solver of independent problems. No derivative passes through it."""
        return self.call(solver, *map_arrays(self.stop_gradient, args))

    def loop(
        self, unfinished: Callable[[Tree], Array], step: Callable[[Tree], Tree], state: Tree
    ) -> Tree:
        """Apply `step` while any entry of `unfinished(state)` is true."""
        while self._holds_anywhere(unfinished(state)):
            state = step(state)
        return state

    def _holds_anywhere(self, condition: Array) -> bool:
        return bool(condition[0, 0, 0] if condition.shape == (1, 1, 1) else self.xp.any(condition))

    def map(self, function: Callable[[Tree], Result], stacked: Tree) -> Result:
        """Apply `function` along the first axis, one entry at a time, and stack the results."""
        count = first_array(stacked).shape[0]
        results = [function(map_arrays(lambda a, i=i: a[i, ...], stacked)) for i in range(count)]
        return map_arrays(lambda *parts: self.xp.stack(parts), *results)

    def patch(self, needed: Array, current: Tree, redo: Callable[..., Tree], *args: Any) -> Tree:
        """Replace `current` by `redo(*args)` for the problems marked in `needed`, `(batch, 1, 1)`.

        Only those problems pay for it, so `redo` must take all its arrays through `args`.
        """
        if needed.shape[0] == 1:
            return redo(*args) if needed[0, 0, 0] else current
        xp = self.xp
        counts = xp.cumulative_sum(xp.astype(needed[:, 0, 0], xp.int32))
        count = int(counts[-1])
        if count == 0:
            return current
        if count == needed.shape[0]:
            return redo(*args)
        chosen = xp.nonzero(needed[:, 0, 0])[0]
        redone = redo(*map_arrays(lambda a: xp.take(a, chosen, axis=0), args))
        place = xp.clip(counts - 1, 0, None)

        def merged(old: Array, new: Array) -> Array:
            marks = xp.reshape(needed, (-1,) + (1,) * (new.ndim - 1))
            return xp.where(marks, xp.take(new, place, axis=0), old)

        return map_arrays(merged, current, redone)

    def patch_seldom(self, needed: Array, current: Tree, redo: Work, on_host: Work) -> Tree:
        """`patch`, for work that is seldom needed and slow to compile.

        A compiled program may leave it out, and give NumPy `on_host`, which has the same result.
        """
        return self.patch(needed, current, *redo)

    def patch_cases(
        self, cases: Sequence[tuple[Array, Callable[..., Tree]]], current: Tree, *args: Any
    ) -> Tree:
        """`patch` for each `(needed, redo)`, of which a problem needs one at most.

        If all the problems need the same, the host waits only once to learn which.
        """
        xp = self.xp
        numbers = sum(i * xp.astype(needed, xp.int32) for i, (needed, _) in enumerate(cases, 1))
        if not self.is_traced(numbers):
            agreed = int(xp.where(xp.min(numbers) == xp.max(numbers), xp.max(numbers), -1))
            if agreed >= 0:
                return cases[agreed - 1][1](*args) if agreed else current
        for needed, redo in cases:
            current = self.patch(needed, current, redo, *args)
        return current

    def known_maximum(self, counts: Array, limit: int) -> int:
        """A Python integer that covers all `counts`: their maximum if known, else `limit`."""
        return min(int(self.xp.max(counts)), limit)

    def stored(self, array: Array) -> Array:
        """`array`, which a compiler must compute once, and not again for each of its users."""
        return array

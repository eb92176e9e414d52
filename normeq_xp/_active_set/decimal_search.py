"""The search of `search.py` at its plainest, on normal equations in decimals.

With digits to spare it needs no margins: one coefficient enters or comes to rest at each step, and
a sweep updates the inverse for that, in `n²` operations.
"""

from decimal import Decimal, getcontext

from .._backends import Array, host
from .._numerics.decimals import sweep

np = host.xp

#: A pull is rounding once it has cancelled to this share of the digits.
NOISE_DIGITS = 0.5


class Search:
    """`min ½ vᵀ matrix v - pulls · v + Σ threshold |v|` in a box. It keeps its last answer."""

    def __init__(self, matrix: Array, pulls: Array, lower: Array, upper: Array) -> None:
        self.matrix, self.pulls, self.lower, self.upper = matrix, pulls, lower, upper
        self.table, self.coef = matrix.copy(), np.minimum(np.maximum(0 * pulls, lower), upper)
        self.signs = np.zeros(len(pulls), dtype=int)  # of the active ones; the others rest

    def solve(self, threshold: Array, most_steps: int) -> Array | None:
        """None if the steps run out."""
        coef, signs = self.coef, self.signs
        for _ in range(most_steps):
            if self._arrives(threshold):
                gradient = self._gradient()
                rise, fall = np.where(coef < 0, -1, 1), np.where(coef > 0, 1, -1)  # of `abs(coef)`
                up = np.where(coef < self.upper, gradient - rise * threshold, 0)
                down = np.where(coef > self.lower, fall * threshold - gradient, 0)
                breach = np.maximum(up, down)
                noise = abs(self.pulls) + abs(self.matrix) @ abs(coef)
                noise *= Decimal(1).scaleb(-int(NOISE_DIGITS * getcontext().prec))
                (offenders,) = np.nonzero((signs == 0) & (breach > noise))
                if not len(offenders):
                    return coef.copy()
                best = max(offenders, key=lambda j: breach[j] ** 2 / self.table[j, j])
                signs[best] = np.sign(coef[best]) or (1 if up[best] > down[best] else -1)
                sweep(self.table, best)
        return None

    def _gradient(self) -> Array:
        moved = self.coef != 0
        return self.pulls - self.matrix[:, moved] @ self.coef[moved]

    def _arrives(self, threshold: Array) -> bool:
        """Move toward the answer for these signs, as far as the first place of rest."""
        coef, signs, (active,) = self.coef, self.signs, self.signs.nonzero()
        slope = (self._gradient() - signs * threshold)[active]
        direction = -(self.table[np.ix_(active, active)] @ slope)
        share, stop = Decimal(1), None
        for j, move in zip(active, direction, strict=True):
            rest = self.upper[j] if move > 0 else self.lower[j]
            if move * int(signs[j]) < 0 and rest * int(signs[j]) < 0:
                rest = Decimal(0)
            if move and (rest - coef[j]) / move <= share:
                share, stop = (rest - coef[j]) / move, (j, rest)
        coef[active] += share * direction
        if stop is not None:
            coef[stop[0]], signs[stop[0]] = stop[1], 0
            sweep(self.table, stop[0])
        return stop is None

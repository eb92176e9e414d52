"""Generated tables whose least squares answer is known exactly, and the check against it."""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from tests.libraries import to_numpy

#: Entries are multiples of this and under 16, so their sums with small integer factors are exact.
GRID = 2.0**-42


@dataclass(frozen=True)
class Table:
    X: np.ndarray
    y: np.ndarray
    coef: np.ndarray
    weights: np.ndarray | None = None

    def check(self, coef, within):
        """Assert the relative error, each coefficient weighed by its column. Returns a note."""
        norms = self.X[..., :1000, :].std(axis=-2)
        norms = norms if self.coef.ndim == norms.ndim else norms[..., None]
        miss, size = (np.linalg.norm(norms * a) for a in (to_numpy(coef) - self.coef, self.coef))
        assert miss <= within * size
        digits = max(-np.log10(max(miss / size, 1e-16)), 0)
        return {"note": f"{digits:.0f} digit{'' if round(digits) == 1 else 's'}"}

    def with_first_column_repeated(self):
        """The copies share a coefficient, since that has the least norm."""
        X, coef = self.X.copy(), self.coef.copy()
        X[:, -1] = X[:, 0]
        coef[[0, -1]] = (coef[0] + coef[-1]) / 2
        return replace(self, X=X, y=self.y + (X[:, -1] - self.X[:, -1]) * self.coef[-1], coef=coef)


@lru_cache(maxsize=1)
def tall(rows, columns, cond=1.0, targets=(), batch=()):
    """Each row stands twice, with opposite residuals, so those move no coefficient."""
    rng = np.random.default_rng(0)
    half = rng.normal(size=(*batch, rows // 2, columns))
    if cond > 1:
        axes = np.linalg.qr(rng.normal(size=(columns, columns)))[0]
        half = half @ (np.geomspace(1, 1 / cond, columns)[:, None] * axes)
    half = np.round(half / GRID) * GRID
    coef = rng.choice([-2.0, -1, 1, 2], size=(*batch, columns, *targets))
    fitted = (half @ coef if targets else (half @ coef[..., None])[..., 0]) + 3
    noise = np.round(rng.normal(size=fitted.shape) / GRID) * GRID
    y = np.concat([fitted + noise, fitted - noise], axis=len(batch))
    return Table(np.concat([half, half], axis=-2), y, coef)


def size(*shape):
    return " × ".join(f"{length:,}" for length in shape)

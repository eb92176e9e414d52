"""A grid of alphas with its scores, and the choice among them, for ridge and the lasso."""

from typing import Any, NamedTuple

from .._backends import Array, backend_of, namespace
from .._design.scaling import Scaling
from .._inputs.problem import Layout
from .._numerics.dense import (
    capped,
    everywhere,
    explained_share,
    float_limits,
    floored,
    largest,
    or_one,
    pick_rows,
    smallest,
)
from .scores import FoldErrors


def log_grid(first: Array, last: Array, count: int, dtype: Any) -> Array:
    """`count` values in equal ratios, each of which the results' type, `dtype`, holds."""
    ops = backend_of(first)
    xp, tiny = ops.xp, float_limits(ops.xp, dtype)[1]
    first, last = (xp.log(capped(floored(end, 2 * tiny), 1 / tiny)) for end in (first, last))
    grid = xp.exp(first + (last - first) * ops.arange(count, first)[:, None] / (count - 1))
    return xp.astype(xp.astype(grid, dtype), grid.dtype)


def deviations_of(scaling: Scaling) -> Array:
    """Of the terms, in the caller's units."""
    return scaling.spread / namespace(scaling.weight).sqrt(scaling.weight) / scaling.units.x


class Scores(NamedTuple):
    """A scored grid. Errors are those of the targets times `y_unit`, where they cannot overflow."""

    alphas: Array
    mse: Array
    folds: FoldErrors | None
    y_unit: Array  #: (batch, 1, k)
    path: Array  #: in the caller's units
    term_sd: Array  #: (batch, p, 1), likewise

    def best_place(self, per_target: bool) -> Array:
        """The first place of least error: `(batch, 1, k)` if `per_target`, else `(batch, 1, 1)`."""
        xp, mse = namespace(self.mse), self.mse
        if not per_target and mse.shape[-1] > 1:
            # Targets count as they do in the caller's units, with the largest error brought to 1.
            errors = xp.sqrt(mse) / self.y_unit
            mse = xp.mean((errors / or_one(largest(errors))) ** 2, axis=-1, keepdims=True)
        return xp.argmin(mse, axis=1, keepdims=True)

    def best_alpha(self, per_target: bool) -> Array:
        """Shaped like `best_place`, and NaN for a problem that lacks a score."""
        xp = namespace(self.mse)
        alpha = pick_rows(self.alphas, self.best_place(per_target).mT).mT
        return xp.where(everywhere(xp.isfinite(self.mse)), alpha, xp.nan)

    def fields(self, layout: Layout, per_target: bool, alpha: Array = None) -> dict[str, Array]:
        """The arrays of a `Selection`, as the caller sees them. `alpha` is the best, if known."""
        alphas, mse, folds, y_unit, path, term_sd = self
        xp, alpha = namespace(mse), self.best_alpha(per_target) if alpha is None else alpha
        at_edge = backend_of(mse).pointwise(_is_at_edge, alpha, smallest(alphas), largest(alphas))

        def shaped(a: Array) -> Array:
            return xp.reshape(layout.rounded(a), (*layout.batch, *a.shape[1:-1], *layout.targets))

        def like_alpha(a: Array) -> Array:
            if per_target and layout.targets:
                return xp.reshape(a, layout.batch + layout.targets)
            return layout.per_problem(a)

        fields = {
            "alpha": like_alpha(layout.rounded(alpha)),
            "at_edge": like_alpha(at_edge),
            "alphas": xp.reshape(layout.rounded(alphas), (*layout.batch, alphas.shape[1])),
            "mse": shaped(mse / y_unit / y_unit),
            "fold_mse": None,
            "fold_r2": None,
            "path": shaped(path),
            "term_sd": xp.reshape(layout.rounded(term_sd), (*layout.batch, term_sd.shape[1])),
        }
        if folds is not None:
            (squares, variation, weight), y_unit = folds, y_unit[:, None, ...]
            r2 = xp.where(weight > 0, explained_share(squares, variation), xp.nan)
            fields["fold_mse"] = shaped(squares / weight / y_unit / y_unit)
            fields["fold_r2"] = shaped(r2)
        return fields


def _is_at_edge(_: Any, alpha: Array, lowest: Array, highest: Array) -> Array:
    return (lowest < highest) & (alpha > 0) & ((alpha == lowest) | (alpha == highest))

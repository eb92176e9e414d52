"""Errors on test rows, for every alpha in one pass, and the training sums of each fold.

Errors come from the residuals themselves. A test Gram matrix would give them too, but with none
of their digits once the fit is good. Residuals are multiplied by a `y_unit`, a power of two for
each target, so that their squares neither overflow nor vanish.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from .._backends import Array, backend_of, map_arrays, namespace
from .._backends.tree import Tree
from .._design.design import Design, Units
from .._design.scaling import Scaling, centred_rows
from .._design.scatter import Scatter, all_sums, scatter
from .._inputs.folds import Folds
from .._numerics.dense import epsilon, everywhere

#: Residuals are formed for this many alphas times targets at once: enough for a fast product.
COLUMNS_AT_ONCE = 256

#: A block is held in about this many forms at once, which should share the cache.
COPIES_ALIVE = 2

#: Blocks may be cut to this length for that, and their products are still fast.
FEWEST_ROWS = 512

#: Subtracting a fold's sums from the total may magnify their rounding by this much, at most.
WORST_CANCELLATION = 16


class FoldErrors(NamedTuple):
    """Sums over the test rows of each fold, in `y_unit`."""

    squares: Array  #: (batch, F, A, k), of the residuals
    variation: Array  #: (batch, F, 1, k), of y about its mean
    weight: Array  #: (batch, F, 1, 1)

    @property
    def mse(self) -> Array:
        xp = namespace(self.weight)
        return xp.sum(self.squares, axis=1) / xp.sum(self.weight, axis=1)


class RidgeScores(NamedTuple):
    """Errors are in `y_unit`, and the path in the caller's units."""

    mse: Array
    folds: FoldErrors | None
    path: Array


def cross_validate(
    design: Design,
    sums: Scatter,
    folds: Folds,
    y_unit: Array,
    errors_of: Callable[[Design, Scatter, Design], tuple[Array, Tree]],
) -> tuple[FoldErrors, Tree]:
    """Fold by fold, `errors_of(training rows, their sums, test rows)`: squares, and any notes."""
    ops = backend_of(sums.squares)

    def training_sums(train: Design, test: Design) -> Scatter:
        if folds.labels is None or sums.gram is None:
            return all_sums(train)
        rest = sums.without(scatter(test, centred=design.model.intercept))
        enough = everywhere(WORST_CANCELLATION * rest.squares >= sums.squares)
        enough &= WORST_CANCELLATION * rest.mean.weight >= sums.mean.weight
        return ops.patch(~enough, rest, all_sums, train)

    def of_fold(number: Array) -> tuple[FoldErrors, Tree]:
        train, test = folds.split(design, number)
        squares, notes = errors_of(train, training_sums(train, test), test)
        return FoldErrors(squares, *_variation(test, y_unit)), notes

    numbers = folds.numbers(sums.squares)
    return map_arrays(lambda a: ops.xp.moveaxis(a, 0, 1), ops.map(of_fold, numbers))


def _variation(design: Design, y_unit: Array) -> tuple[Array, Array]:
    """The sum of squares of y about its mean, which is 0 if y is constant; and the weight."""
    targets = Design(design.y[..., :1], design.y, design.weights, replace(design.model, degree=1))
    one = namespace(y_unit).ones_like(y_unit[..., :1])
    units = Units(one, y_unit, one)
    sums = scatter(targets, lambda block: block.scaled(units), centred=True, products=False)
    weight, level, squares = sums.mean.weight, sums.mean.shift[..., 1:], sums.squares[..., 1:]
    constant = squares <= weight * (epsilon(level) * level) ** 2
    return namespace(level).where(constant, 0.0, squares), weight


def held_out_errors(
    test: Design,
    scaling: Scaling,
    y_unit: Array,
    path: Array,
    basis: Array | None = None,
    unpack: Callable[[Array], Array] = lambda run: run,
) -> Array:
    """The weighted sums of squared residuals of the coefficients `basis @ unpack(path)`.

    Those are in `y_unit` already. Only a run of alphas is unpacked at a time.
    """

    def kernel(rows: Design) -> Array:
        terms, y, _ = centred_rows(rows, scaling)
        terms = terms if basis is None else terms @ basis
        y = y * y_unit
        return by_runs(lambda run: squares_of(misfits(terms, unpack(run), y)), y.shape[-1], path)

    return test.sum(kernel, longest_block(test, path.shape[1]))


def misfits(terms: Array, path: Array, y: Array) -> Array:
    """`design @ coef - y` for each `coef` of a path, `(batch, rows, A, k)`, in one product."""
    xp, (batch, alphas, n, k) = namespace(y), path.shape
    fitted = terms @ xp.reshape(xp.moveaxis(path, 1, 2), (batch, n, alphas * k))
    fitted = xp.reshape(fitted, (batch, y.shape[1], alphas, k))
    fitted -= y[:, :, None, :]
    return fitted


def squares_of(misfit: Array) -> Array:
    """Summed over the rows."""
    ops, (batch, rows, alphas, k) = backend_of(misfit), misfit.shape
    squares = ops.column_squares(ops.xp.reshape(misfit, (batch, rows, alphas * k)))
    return ops.xp.reshape(squares, (batch, alphas, k))


def by_runs(scores_of: Callable[[Array], Array], k: int, stack: Array) -> Array:
    """Apply `scores_of` to equal runs of alphas, the second axis of `stack`, each `k` wide."""
    ops, (batch, alphas, *rest) = backend_of(stack), stack.shape
    xp, length = ops.xp, _run_length(alphas, k)
    if length == alphas:
        return scores_of(stack)
    runs = xp.moveaxis(xp.reshape(stack, (batch, -1, length, *rest)), 1, 0)
    return xp.reshape(xp.moveaxis(ops.map(scores_of, runs), 0, 1), (batch, alphas, -1))


def longest_block(design: Design, alphas: int) -> int:
    """The rows in a block that grows by the residuals of a run of alphas."""
    ops, (batch, _, k) = backend_of(design.X), design.y.shape
    width = design.columns + k * _run_length(alphas, k)
    in_cache = ops.block_elements(design.X) // (COPIES_ALIVE * batch * width)
    return ops.block_rows(design, width, max(in_cache, FEWEST_ROWS))


@lru_cache
def _run_length(alphas: int, k: int) -> int:
    return max(n for n in range(1, max(COLUMNS_AT_ONCE // k, 1) + 1) if alphas % n == 0)

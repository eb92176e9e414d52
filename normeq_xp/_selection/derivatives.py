"""Formulas for a ridge path and its errors that a backend can differentiate, to any order.

They give no values: those come from the anchors. Each takes the design and the grid, and costs a
fit for each alpha and fold. The solvers' factors are held constant.
"""

from collections.abc import Callable

from .._backends import Array, backend_of, map_arrays, namespace
from .._backends.tree import Tree
from .._design.design import Block, Design
from .._design.form import MovingForm
from .._design.polynomial import expand
from .._direct import methods, per_target
from .._inputs.folds import Folds
from .._numerics.dense import (
    diagonal,
    diagonal_matrix,
    epsilon,
    everywhere,
    finite,
    or_one,
    pick_rows,
    total,
)
from .choice import Scores

Inputs = tuple[Design, Array]

#: A formula that keeps under this share of the digits of the true error gives NaN derivatives.
AGREED_DIGITS = 1 / 3


def attached(
    fields: dict[str, Array], design: Design, grid: Array, folds: Folds | None, scores: Scores
) -> dict[str, Array]:
    """The `fields` of a selection, each with its derivatives or refusing them."""
    ops, mse = backend_of(grid), scores.mse / scores.y_unit / scores.y_unit
    xp, inputs = ops.xp, (design, grid)
    moving = {"path": ops.with_derivatives_on_demand(scores.path, path, inputs, None)}
    if scores.folds is not None and folds is not None:
        (squares, _, weight), unit = scores.folds, scores.y_unit[:, None, ...]
        values = xp.concat([mse[:, None, ...], squares / weight / unit / unit], axis=1)
        both = ops.with_derivatives_on_demand(values, fold_errors, (*inputs, folds), None)
        moving["mse"], moving["fold_mse"] = both[:, 0, ...], both[:, 1:, ...]
    elif design.model.standardize:
        name = "Leave-one-out with standardize=True"
        moving["mse"] = ops.without_derivatives(mse, inputs, name)
    else:
        moving["mse"] = ops.with_derivatives_on_demand(mse, left_out, inputs, mse)
    fields = ops.without_derivatives(fields, inputs, "ridge_cv, but for its errors, path and fit,")
    for name, a in moving.items():
        fields[name] = xp.reshape(xp.astype(a, fields[name].dtype), fields[name].shape)
    return fields


def path(inputs: Inputs, _: None) -> Array:
    design, alphas = inputs
    return _each(lambda alpha: per_target.solve(design, alpha, "auto").parameters.coef, alphas)


def fold_errors(inputs: tuple[Design, Array, Folds], _: None) -> Array:
    """The mean squared error of all folds, and then of each: `(batch, 1 + F, A, k)`."""
    (design, alphas, folds), ops = inputs, backend_of(inputs[1])
    xp = ops.xp

    def of_fold(number: Array) -> tuple[Array, Array]:
        train, test = folds.split(design, number)
        X, y, weights = (xp.astype(a, alphas.dtype) for a in test[:3])

        def squares(alpha: Array) -> Array:
            origin, low, coef, level = per_target.solve(train, alpha, "auto").parameters.local
            if design.base:  # which X has lost already
                origin = (origin - design.base.high) + (low - design.base.low)
            residuals = y - level - expand(X - origin, design.model.degree) @ coef
            return total(weights * residuals * residuals)[:, 0, :]

        return _each(squares, alphas), total(weights)

    numbers = folds.numbers(alphas)
    squares, weight = (xp.concat([total(a, 0), a], axis=0) for a in ops.map(of_fold, numbers))
    return xp.moveaxis(squares / or_one(weight), 0, 1)


def left_out(inputs: Inputs, mse: Array) -> Array:
    """The mean squared leave-one-out error, whose value is known to be `mse`."""
    (design, alphas), xp = inputs, namespace(mse)
    # A problem without an answer is replaced by zeros, or its NaN would reach shared parameters.
    answered = everywhere(xp.isfinite(mse))
    X, y = (xp.where(answered, a, xp.zeros_like(a)) for a in design[:2])
    weights = xp.ones_like(y[..., :1], dtype=mse.dtype)
    if design.weights is not None:
        weights = xp.where(answered, xp.astype(design.weights, mse.dtype), weights)
    if design.penalty is not None:
        design = design._replace(penalty=xp.where(answered, design.penalty, 0.0))
    design, alphas = design._replace(X=X, y=y, weights=weights), xp.where(answered, alphas, 1.0)

    def at(alpha: Array) -> Array:
        return total(weights * left_out_residuals(design, alpha) ** 2)[:, 0, :]

    found = _each(at, alphas) / total(weights)
    agrees = xp.abs(found - mse) <= epsilon(mse) ** AGREED_DIGITS * mse
    return found * xp.where(agrees, 1.0, xp.where(answered, xp.nan, xp.zeros_like(mse)))


def left_out_residuals(design: Design, alpha: Array) -> Array:
    """Of each row, `(batch, m, k)`, by the plain formula, which loses digits near leverage 1."""
    terms, y, weights = design.block().with_weights()
    shares = weights / total(weights) * float(design.model.intercept)
    for _ in range(2):  # the second time takes the rounding of the means
        terms, y = terms - shares.mT @ terms, y - shares.mT @ y
    return (_wide if design.is_wide else _tall)(design, Block(terms, y, weights), shares, alpha)


def _tall(design: Design, centred: Block, shares: Array, alpha: Array) -> Array:
    """In the basis of the solver's whitener `T`, where the normal equations are the identity."""
    ops, (terms, y, weights) = backend_of(alpha), centred
    xp, whitener = ops.xp, ops.solve_batch(_whitener, design, alpha)
    whitened = terms @ whitener
    held = whitener
    if design.penalty is not None:
        held = MovingForm.of(design.penalty).times(whitener, xp.ones_like(alpha))
    matrix = whitened.mT @ (weights * whitened) + alpha * (whitener.mT @ held)
    dropped = total(xp.abs(whitener)).mT == 0
    solved = whitened @ _inverse(matrix + diagonal_matrix(xp.astype(dropped, alpha.dtype)))
    leverages = shares + weights * total(solved * whitened, -1)
    return (y - solved @ (whitened.mT @ (weights * y))) / (1 - leverages)


def _whitener(design: Design, alpha: Array) -> Array:
    return finite(methods.solve(design, alpha, "auto")[0].inverse.whitener)


def _wide(design: Design, centred: Block, shares: Array, alpha: Array) -> Array:
    """The residuals are `alpha N y`, and `1 - leverage` is `alpha diag(N)`, so alpha cancels.

    `N` inverts `Z Zᵀ W + alpha`, with a border for the intercept. Given factors, the `m` columns
    that they hold least are in the border too, so that nothing is divided by 0.
    """
    ops, (terms, y, weights) = backend_of(alpha), centred
    xp, m = ops.xp, y.shape[1]
    spread, head, factors = terms, None, None
    if design.penalty is not None:
        factors = xp.where(alpha > 0, design.penalty, 1.0)
        sizes = ops.stop_gradient(total(weights * terms * terms).mT)
        order = xp.argsort(-xp.where(sizes > 0, sizes / ops.stop_gradient(factors), 0.0), axis=1)
        tail = pick_rows(terms.mT, order[:, m:, :]).mT
        head = pick_rows(terms.mT, order[:, :m, :]).mT
        terms, spread = tail, tail / or_one(pick_rows(factors, order[:, m:, :])).mT
        factors, sizes = (pick_rows(a, order[:, :m, :]) for a in (factors, sizes))
    matrix = spread @ terms.mT * weights.mT
    size = or_one(ops.stop_gradient(total(diagonal(matrix)) / m + alpha))
    # Scaling the column of an absent row changes no ratio.
    matrix = matrix + diagonal_matrix(xp.where((weights == 0) & (alpha == 0), size, alpha))
    borders = [(size * xp.ones_like(shares), size * shares, 0 * size)] * design.model.intercept
    if head is not None:
        unit = size / xp.sqrt(or_one(sizes + size * ops.stop_gradient(factors)))
        held = xp.where(sizes > 0, factors * unit * unit, size)
        borders.append((head * unit.mT, weights * head * unit.mT, -held))
    if borders:
        right, below, corner = zip(*borders, strict=True)
        top = xp.concat([matrix, *right], axis=-1)
        corner = diagonal_matrix(xp.concat(corner, axis=1))
        bottom = xp.concat([xp.concat(below, axis=-1).mT, corner], axis=-1)
        matrix = xp.concat([top, bottom], axis=1)
    inverse = _inverse(matrix)[:, :m, :m]
    return inverse @ y / diagonal(inverse)


def _inverse(matrix: Array) -> Array:
    ops = backend_of(matrix)
    return ops.solve(matrix, ops.eye(matrix.shape[-1], matrix) + ops.xp.zeros_like(matrix))


def _each(function: Callable[[Array], Tree], alphas: Array) -> Tree:
    """Stacked along the grid's axis."""
    ops = backend_of(alphas)
    stacked = ops.map(function, ops.xp.moveaxis(alphas, 1, 0)[..., None])
    return map_arrays(lambda a: ops.xp.moveaxis(a, 0, 1), stacked)

"""Derivatives at a fixed active set: what rests stays there, and the rest solve a linear system.

They are right wherever a small change of the data would leave the same coefficients at rest.
"""

from collections.abc import Callable
from math import nan
from typing import Any

from .._backends import Array, backend_of, map_arrays, namespace
from .._design.design import Design
from .._design.plane import Plane
from .._design.scaling import Scaling
from .._numerics.dense import (
    as_columns,
    count,
    diagonal,
    diagonal_matrix,
    epsilon,
    everywhere,
    map_columns,
    or_one,
    total,
)
from .columns import put, take
from .search import Box, rests

#: Active columns are dependent if a pivot of their Gram matrix is under this many eps. The answer
#: is then one of many, and has no derivative.
LEAST_PIVOT = 64

#: From the design, other inputs and constants, to coefficients that have the right derivatives.
CoefModel = Callable[[Design, Any, Any], Array]


def with_level(
    design: Design, plane: Plane, model: CoefModel, inputs: Any, constants: Any
) -> Plane:
    """`plane`, which passes through the means, with the derivatives of `model`."""
    moving = backend_of(plane.coef).with_derivatives(
        tuple(plane[1:]), _plane_model, (design, inputs, model), (plane, constants)
    )
    return Plane(plane.centre, *moving)


def of_lasso(
    design: Design,
    plane: Plane,
    scaling: Scaling,
    alpha: Array,
    l1_ratio: float,
    bounds: Box | None,
) -> Plane:
    constants = plane.coef, scaling
    return with_level(design, plane, _lasso_model, (alpha, bounds, l1_ratio), constants)


def moving_metric(design: Design, scaling: Scaling) -> Array:
    """That of `scaling`, which with `standardize` moves with the data."""
    if scaling.deviations is None or not design.model.standardize:
        return scaling.metric
    (terms, _, shares), xp = _shared_out(design), namespace(scaling.metric)
    terms = (terms - scaling.column_means.high) / scaling.metric.mT
    variances = shares.mT @ (terms - shares.mT @ terms) ** 2
    return scaling.metric * xp.sqrt(xp.where(scaling.deviations > 0, variances, 1.0)).mT


def _plane_model(inputs: tuple[Design, Any, CoefModel], constants: tuple[Plane, Any]) -> Any:
    (design, others, model), (plane, constants) = inputs, constants
    xp, answered = namespace(plane.coef), everywhere(namespace(plane.coef).isfinite(plane.coef))

    def masked(a: Array) -> Array:
        """A problem without an answer must not send its NaN to shared parameters."""
        return xp.where(answered, a, xp.ones_like(a))

    design, others, constants, centre = map_arrays(
        masked, (design, others, constants, plane.centre)
    )
    coef, (terms, y, shares) = model(design, others, constants), _shared_out(design)
    level = xp.zeros_like(plane.level)
    if design.model.intercept:
        level = shares.mT @ y - (shares.mT @ (terms - centre)) @ coef
    return masked(coef), masked(level)


def _shared_out(design: Design) -> tuple[Array, Array, Array]:
    """The rows, with weights that sum to 1."""
    terms, y, weights = design.block().with_weights()
    return terms, y, weights / total(weights)


def _lasso_model(
    design: Design, inputs: tuple[Array, Box | None, float], constants: tuple[Array, Scaling]
) -> Array:
    (alpha, bounds, l1_ratio), (found, scaling), model = inputs, constants, design.model
    ops, (terms, y, shares), p = backend_of(alpha), _shared_out(design), design.columns
    xp, unit = ops.xp, scaling.units.x  # in which no product overflows
    terms = (terms - scaling.column_means.high) * unit.mT
    metric = unit * moving_metric(design, scaling)
    if model.intercept:
        terms, y = terms - shares.mT @ terms, y - shares.mT @ y
    factors = metric if design.penalty is None else design.penalty * metric
    most = min(y.shape[1] + 1, p) if l1_ratio == 1 else p

    def of_target(target: tuple[Array, Array, Array]) -> Array:
        y, alpha, coef = target
        threshold, ridge = alpha * l1_ratio * factors, alpha * (1 - l1_ratio) * factors * metric
        # Without a threshold, zero is no place of rest.
        active = ~rests(None, coef) | ((threshold == 0) & scaling.varies)
        for bound in bounds or ():
            at_bound = coef == bound
            coef, active = xp.where(at_bound, bound, coef), active & ~at_bound
        size = count(active, coef)
        n = max(ops.known_maximum(xp.astype(size, xp.int32), most), 1)
        chosen = xp.argsort(xp.astype(~active, xp.int32), axis=1)[:, :n, :]
        v = coef / unit
        residual, pull = y - terms @ v, threshold * xp.sign(target[2])
        marks, start, pull, ridge = (
            take(a, chosen) for a in (xp.astype(active, v.dtype), v, pull, ridge)
        )
        columns = take(terms.mT, chosen) * marks
        matrix = columns @ (shares * columns.mT) + diagonal_matrix(ridge * marks + (1 - marks))
        step = xp.zeros_like(start)
        for _ in range(2):  # the second wins back the digits that the Gram matrix lost
            slope = columns @ (shares * (residual - columns.mT @ step))
            step = step + ops.solve(matrix, slope - marks * (pull + ridge * (start + step)))
        held = ops.stop_gradient(matrix)
        pivots = diagonal(ops.cholesky(held)) ** 2 / or_one(diagonal(held))
        is_unique = everywhere(pivots > LEAST_PIVOT * epsilon(v)) & (size <= n)
        return put(v, chosen, (start + step) * xp.where(is_unique, xp.ones_like(size), nan)) * unit

    alpha = xp.broadcast_to(alpha, (*alpha.shape[:2], y.shape[-1]))
    return as_columns(map_columns(of_target, (y, alpha, found)))

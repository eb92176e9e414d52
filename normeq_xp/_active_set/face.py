"""The direct fit of some columns while the others are held: on a face of the box of bounds."""

from dataclasses import replace
from typing import NamedTuple

from .._backends import Array, backend_of, map_arrays, namespace
from .._design.design import Design
from .._design.scaling import Scaling
from .._direct import per_target
from .._direct.solution import Verdict
from .._numerics.dense import diagonal, floored, may_hold, or_one, total
from .._numerics.pair import Pair, exact_sum
from .._numerics.sliced import FULL_DEPTH, Sliced
from .columns import UnitColumns, take


class Face(NamedTuple):
    """One target's coefficients, `(batch, p, 1)`, of which those that are not `free` are held."""

    coef: Array
    free: Array


def fit(design: Design, alpha: Array, scaling: Scaling, face: Face) -> tuple[Array, Verdict]:
    """The best coefficients on the face, and the verdict on the free ones. Differentiable."""
    xp, (coef, free) = namespace(alpha), face
    offset = xp.where(free, 0.0, coef)
    if design.has_penalty_matrix:
        offset = offset + _least_penalised(design.penalty, scaling.metric, free, offset)
    if may_hold(offset != 0) or backend_of(offset).may_move(offset):
        design = design._replace(y=_target_less(design, scaling, offset))
    part, chosen = only(design, free)
    if chosen is None and not (design.model.penalised or design.is_wide):
        # A penalty on the emptied columns changes nothing, but keeps the problem an easy one.
        model, alpha = replace(part.model, penalised=True), xp.ones_like(alpha)
        part = part._replace(model=model, penalty=xp.astype(~free, alpha.dtype))
    parameters, verdict = per_target.solve(part, alpha, "auto")
    found = total(parameters.coef, -1)
    if chosen is not None:
        places = xp.cumulative_sum(xp.astype(free, chosen.dtype), axis=1) - 1
        found = take(found, floored(places, 0))
    else:  # a penalty gives each emptied column a direction of its own
        lone = ~free & (alpha > 0) & (True if part.penalty is None else _factors(part) > 0)
        verdict = verdict._replace(rank=verdict.rank - total(xp.astype(lone, alpha.dtype)))
    return offset + xp.where(free, found, 0.0), verdict


def _factors(design: Design) -> Array:
    return diagonal(design.penalty) if design.has_penalty_matrix else design.penalty


def _least_penalised(matrix: Array, metric: Array, free: Array, held: Array) -> Array:
    """The free coefficients about which the penalty is a plain quadratic form again."""
    xp = namespace(held)
    marks, sizes = xp.astype(free, held.dtype), xp.sqrt(or_one(diagonal(matrix)))
    system, v = UnitColumns(matrix / sizes / sizes.mT, None), held * (metric * sizes)
    for _ in range(2):  # the second undoes the damping
        v = v - system.solve(marks, xp.zeros_like(held), marks * system.times(v))
    return marks * v / (metric * sizes)


def _target_less(design: Design, scaling: Scaling, coef: Array) -> Array:
    """`y - X @ coef` less a constant, as two targets: the nearest floats, and what they miss."""
    ops = backend_of(coef)
    xp, centre, units = ops.xp, scaling.column_means.high, scaling.units.x.mT

    def kernel(rows: Design) -> Array:
        terms, y, weights = rows.block()
        if weights is not None:  # an absent row may hold any number, and would set the slices' grid
            terms = xp.where(weights > 0, terms, centre)
        parts = terms, centre, y, coef
        exact = _exactly(units, *map(ops.stop_gradient, parts))
        return ops.with_derivatives(exact, _plainly, parts, None)

    return design.map(kernel, design.columns)


def _exactly(units: Array, terms: Array, centre: Array, y: Array, coef: Array) -> Array:
    high, low = exact_sum(terms, -centre)
    fitted = Sliced.of(high * units, FULL_DEPTH, low * units).times(Pair.of(coef / units.mT))
    return namespace(y).concat(Pair.of(y).minus(fitted), axis=-1)


def _plainly(parts: tuple[Array, ...], _: None) -> Array:
    terms, centre, y, coef = parts
    return namespace(y).concat([y - (terms - centre) @ coef, namespace(y).zeros_like(y)], axis=-1)


def emptied(design: Design, free: Array) -> Design:
    """With zeros for the held columns, and for their part in a penalty matrix."""
    xp, rows, penalty = namespace(free), backend_of(design.X), design.penalty

    def kept(a: Array) -> Array:
        return xp.where(free.mT, a, xp.zeros_like(a))

    if design.has_penalty_matrix:
        penalty = kept(kept(penalty).mT)
    X = design.X
    X = X.scaled(None, free) if design.is_sparse else rows.map_rows(kept, X, design.columns)
    return design._replace(X=X, base=map_arrays(kept, design.base), penalty=penalty)


def only(design: Design, free: Array) -> tuple[Design, Array | None]:
    """The free columns and their numbers. If their count may vary: all, with the rest emptied."""
    ops, model, penalty = backend_of(free), design.model, design.penalty
    xp, rows, p = ops.xp, backend_of(design.X), design.columns
    if ops.compiles or free.shape[0] > 1 or not xp.any(free):
        return emptied(design, free), None
    (chosen,) = xp.nonzero(free[0, :, 0])

    def columns(a: Array) -> Array:
        return xp.take(a, chosen, axis=-1)

    if isinstance(model.rounding, tuple):
        model = replace(model, rounding=tuple(model.rounding[i] for i in ops.to_host(chosen)))
    if penalty is not None:
        penalty = columns(penalty.mT).mT
        penalty = columns(penalty) if design.has_penalty_matrix else penalty
    X = design.X[..., chosen] if design.is_sparse else rows.map_rows(columns, design.X, p)
    base = map_arrays(columns, design.base)
    return design._replace(X=X, model=model, base=base, penalty=penalty), chosen

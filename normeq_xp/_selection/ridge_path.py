"""Ridge at every alpha from the factor at one, the anchor `α₀`.

The solvers give `T` with `Tᵀ (ZᵀZ + α₀ M²) T = I`, where `M` is the metric. The SVD of `M T` turns
that into a basis `B` which also has `Bᵀ M² B = diag(μ)`. Then at any alpha

    coef = B diag(1 / (1 + (α - α₀) μ)) Bᵀ Zᵀ y.

An SVD of the data in the caller's units would lose the small columns. Here `T` has absorbed the
units, and the error is `eps sqrt((α - α₀) max(μ))` however the columns are scaled. So an anchor
serves nine decades of alpha or more, and what lies beyond gets another. Each costs `p³`, or `m² p`.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from .._backends import Array, backend_of, namespace
from .._numerics.dense import (
    diagonal_matrix,
    eigh,
    epsilon,
    everywhere,
    largest,
    nonzero,
    smallest,
    smallest_normal,
    svd,
    total,
)
from .._rows.scatter import Scatter, deviations, scatter
from .._rows.table import Table
from .._solvers import cholesky, rotation
from .._solvers.cholesky import NormalEquations
from .._solvers.frame import Frame, survey
from .._solvers.rank import negligible
from .._solvers.svd import data_rounding, row_space_whitener
from .scores import centred_rows, held_out_errors

#: A shortcut may cost this share of the digits, which leaves 1e-10 in float64.
DIGITS_SPENT = 0.36

#: The error bounds are worst cases, and may pass that by this factor: the scores' promised 1e-8.
SCORE_MARGIN = 100


def allowed_error(like: Array) -> float:
    return float(epsilon(like) ** (1 - DIGITS_SPENT))


class Training(NamedTuple):
    """Rows, and their equations without a penalty. A wide problem has only the frame of those."""

    table: Table
    equations: NormalEquations

    @staticmethod
    def of(table: Table, sums: Scatter, alphas: Array) -> "Training":
        top = largest(alphas)
        frame, sums, units = survey(table, top, partial(scatter, products=not table.is_wide), sums)
        frame = frame.penalised(0 * top, frame.metric)
        if table.is_wide:
            return Training(table, NormalEquations(frame, None, None))
        return Training(table, cholesky.equations_of(frame, sums, units))

    @property
    def frame(self) -> Frame:
        return self.equations.frame


class Anchor(NamedTuple):
    """In the caller's units. Directions that the rank rule drops have a `basis` vector of zero."""

    alpha: Array
    basis: Array  #: `B`, (batch, p, n)
    projections: Array  #: `Bᵀ Zᵀ y`, (batch, n, k)
    stiffness: Array  #: `μ`, (batch, 1, n)
    rank: Array
    is_complete: Array  #: whether no larger penalty would bring a dropped direction back
    is_squared: Array  #: whether it came from a Gram matrix, whose errors grow with `cond²`

    def filters(self, alphas: Array) -> Array:
        """The share of each projection that each alpha keeps, `(batch, A, n)`."""
        return 1 / (1 + (alphas - self.alpha) * self.stiffness)

    def coordinates(self, filters: Array) -> Array:
        return filters[..., None] * self.projections[:, None, ...]

    def in_unit(self, y_unit: Array) -> "Anchor":
        """For the targets multiplied by `y_unit`."""
        return self._replace(projections=self.projections * y_unit)

    def path(self, alphas: Array) -> Array:
        basis, filters = self.basis[:, None, ...], self.filters(alphas)
        if self.projections.shape[-1] > basis.shape[-2]:  # filter the smaller operand
            return (basis * filters[:, :, None, :]) @ self.projections[:, None, ...]
        return basis @ self.coordinates(filters)

    def reaches(self, alphas: Array) -> Array:
        xp, step = namespace(alphas), alphas - self.alpha
        spread = step * largest(self.stiffness) / (1 + step * smallest(self.stiffness))
        return xp.sqrt(spread) * epsilon(step) < allowed_error(step) / 10


def along_grid(
    training: Training,
    alphas: Array,
    evaluate: Callable[[Anchor, Array], tuple[Array, ...]],
    shapes: list[tuple[int, ...]],
) -> tuple[Array, ...]:
    """Join what `evaluate(anchor, alphas)` gives for the alphas that each anchor serves.

    It gives arrays `(batch, A, *shape)`. In its `alphas`, those not served repeat one that is.
    """
    ops, (table, _) = backend_of(alphas), training
    xp = ops.xp
    State = tuple[Array, Array, tuple[Array, ...]]

    def serve(state: State) -> State:
        waiting, from_zero, results = state
        lowest = smallest(xp.where(waiting, alphas, largest(alphas)))
        anchor = _anchor(training, xp.where(from_zero, 0.0, lowest), lowest > 0)
        # At alpha 0 the least norm is in the caller's units, whatever `standardize` says.
        general = anchor.is_complete & ((lowest > 0) | (not table.model.standardize))
        served = waiting & ((alphas == anchor.alpha) | general & anchor.reaches(alphas))
        found = evaluate(anchor, xp.where(served, alphas, lowest))
        results = tuple(
            xp.where(served[..., None] if new.ndim > 3 else served, new, old)
            for new, old in zip(found, results, strict=True)
        )
        return waiting & ~served, from_zero & (lowest == 0), results

    valid = training.frame.is_valid & everywhere(alphas >= 0)
    nan = ops.full((), xp.nan, alphas)
    unknown = tuple(xp.broadcast_to(nan, (*alphas.shape[:2], *shape)) for shape in shapes)
    # Only at alpha 0 do the rows of a wide problem have a leverage of exactly 1, which
    # leave-one-out needs to know. So those start there.
    from_zero = valid if table.is_wide else xp.zeros_like(valid)
    start = valid & (alphas >= 0), from_zero, unknown
    return ops.loop(lambda state: state[0], serve, start)[2]


def errors_on(test: Table, training: Training, alphas: Array, y_unit: Array) -> Array:
    """The weighted sums of squared residuals on `test`, in `y_unit`."""
    frame, k = training.frame, test.y.shape[-1]

    def evaluate(anchor: Anchor, alphas: Array) -> tuple[Array]:
        anchor = anchor.in_unit(y_unit)
        if alphas.shape[1] * k <= anchor.basis.shape[-1]:  # cheaper than rotating the rows
            return (held_out_errors(test, frame, y_unit, anchor.path(alphas)),)
        filters = anchor.filters(alphas)
        return (held_out_errors(test, frame, y_unit, filters, anchor.basis, anchor.coordinates),)

    return along_grid(training, alphas, evaluate, [(k,)])[0]


def interpolates(table: Table, anchor: Anchor) -> Array:
    """Whether the anchor fits any target exactly."""
    return (anchor.alpha == 0) & (anchor.rank == table.freedom(anchor.alpha))


def _anchor(training: Training, alpha: Array, is_penalised: Array) -> Anchor:
    ops, (table, data) = backend_of(alpha), training
    xp = ops.xp
    frame = data.frame.penalised(alpha, xp.where(is_penalised, data.frame.metric, 1.0))
    if table.is_wide:
        anchor, trusted = _from_kernel(table, frame, alpha)
        return ops.patch(~trusted & frame.is_valid, anchor, _from_rows, table, frame, alpha)

    factor = cholesky.factorise(
        NormalEquations(frame, data.matrix + diagonal_matrix(frame.penalty), data.target)
    )
    limit = allowed_error(alpha)
    # The closer the fit, the more digits its residuals need of the coefficients.
    trusted = everywhere(factor.coef_error <= SCORE_MARGIN * limit * factor.residual)
    trusted &= (factor.contraction < limit) & factor.keeps_all_directions(table.model)
    root = factor.inverse.root * frame.units.weighted_x.mT
    quick = _Factored(root, factor.whitener.mT @ data.target, factor.whitener, factor.rank, trusted)
    factored = ops.patch(~trusted & frame.is_valid, quick, _by_rotation, table, frame, data)
    return _diagonalised(table, frame, alpha, factored)


class _Factored(NamedTuple):
    """In the frame's coordinates."""

    root: Array  #: stands for the rows; if `is_squared`, for the penalty rows too
    target: Array
    whitener: Array
    rank: Array
    is_squared: Array

    @staticmethod
    def stably(table: Table, frame: Frame, root: Array, target: Array) -> "_Factored":
        whitener, rank = row_space_whitener(table, frame, root)
        return _Factored(root, target, whitener, rank, rank < 0)


def _by_rotation(table: Table, frame: Frame, data: NormalEquations) -> _Factored:
    _, root, target, _ = rotation.reduce_rows(table, data)
    return _Factored.stably(table, frame, root, target)


def _from_rows(table: Table, frame: Frame, alpha: Array) -> Anchor:
    design, y, _ = deviations(frame.centred(table.block()), table.model.intercept)
    return _diagonalised(table, frame, alpha, _Factored.stably(table, frame, design, y))


def _diagonalised(table: Table, frame: Frame, alpha: Array, factored: _Factored) -> Anchor:
    units, (root, target, whitener, rank, squared) = frame.units, factored
    to_caller = units.weighted_x
    _, values, axes = svd(frame.metric * to_caller * whitener)
    basis, stiffness = whitener @ axes, values * values
    whitened = root @ basis
    projections = whitened.mT @ target
    # The basis is orthonormal only to `eps cond`. That share of y would swamp the residuals of a
    # close fit, so the projections are corrected once.
    pull = namespace(alpha).where(squared, 0.0, alpha * stiffness.mT) * projections
    projections = projections + (whitened.mT @ (target - whitened @ projections) - pull)
    projections = projections / units.weighted_y
    full_rank = rank == (table.freedom(rank) if table.is_wide else table.columns)
    complete = full_rank | (data_rounding(frame, table.model) == epsilon(rank))
    return Anchor(alpha, to_caller * basis, projections, stiffness, rank, complete, squared)


def _from_kernel(table: Table, frame: Frame, alpha: Array) -> tuple[Anchor, Array]:
    """From the eigenvectors of `K = Z M⁻² Zᵀ`; and whether that is well enough conditioned."""
    ops = backend_of(alpha)
    xp = ops.xp
    design, y, _ = centred_rows(table, frame)
    design = design / frame.metric.mT if table.model.standardize else design
    values, vectors = eigh(ops.gram(design.mT))
    n, rank = min(design.shape[1:]), table.freedom(alpha)
    values, vectors = values[:, -n:, :].mT, vectors[..., -n:]
    kept = ops.arange(n, values) >= n - rank
    sizes = frame.size / frame.metric_unit
    noise = epsilon(y) / allowed_error(y) * largest(values)
    rounding = total(negligible(sizes, table.model.design_eps) ** 2)
    trusted = everywhere(~kept | (values > noise + rounding + smallest_normal(y) ** 0.5))
    stiffness = xp.where(kept, 1 / nonzero(values), 0.0)
    basis = design.mT @ (vectors * stiffness) / frame.metric
    projections = xp.where(kept.mT, vectors.mT @ y, 0.0)
    anchor = Anchor(alpha, basis, projections, stiffness, rank, trusted, trusted)
    return anchor, trusted & (alpha == 0)

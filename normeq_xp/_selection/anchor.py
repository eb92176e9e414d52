"""Ridge at every alpha from the factor at one, the anchor `α₀`.

The solvers give `T` with `Tᵀ (ZᵀZ + α₀ M²) T = I`, where `M` is the metric. The SVD of `M T` turns
that into a basis `B` which also has `Bᵀ M² B = diag(μ)`. Then at any alpha

    coef = B diag(1 / (1 + (α - α₀) μ)) Bᵀ Zᵀ y.

An SVD of the data in the caller's units would lose the small columns. Here `T` has absorbed the
units, and the error is `eps sqrt((α - α₀) max(μ))` however the columns are scaled. So an anchor
serves nine decades of alpha or more, and what lies beyond gets another. Each costs `p³`, or `m² p`.
"""

from functools import partial
from typing import Any, NamedTuple

from .._backends import Array, backend_of, namespace
from .._design.design import Design
from .._design.form import Form
from .._design.penalty import Penalty
from .._design.rounding import negligible
from .._design.scaling import Scaling, centred_rows, survey
from .._design.scatter import Scatter, all_sums, deviations, scatter
from .._direct.factor import Sizes
from .._direct.normal_equations import NormalEquations
from .._direct.stable import qr, rotation
from .._direct.stable.rank import spectrum_of
from .._direct.stable.svd import factorise, row_space_whitener
from .._numerics.dense import (
    count,
    eigh,
    epsilon,
    everywhere,
    largest,
    or_one,
    smallest,
    smallest_normal,
    svd,
    total,
)
from .refined import Refined

#: A shortcut may cost this share of the digits, which leaves 1e-10 in float64.
DIGITS_SPENT = 0.36

#: The error bounds are worst cases, and may pass that by this factor: the scores' promised 1e-8.
SCORE_MARGIN = 100

#: An anchor that keeps this share of a direction has the digits to undo its shrinkage.
LEAST_FITTED = 0.01


def allowed_error(like: Array) -> float:
    return float(epsilon(like) ** (1 - DIGITS_SPENT))


class Training(NamedTuple):
    """Rows, and their equations without a penalty. A wide problem has only the scaling of those."""

    design: Design
    equations: NormalEquations

    @staticmethod
    def of(design: Design, sums: Scatter, alphas: Array) -> "Training":
        top = largest(alphas)
        scaling, sums, units = survey(
            design, top, partial(scatter, products=not design.is_wide), sums
        )
        scaling = scaling.folded() if design.is_wide else scaling
        scaling = scaling._replace(penalty=scaling.penalty.rooted()).penalised(
            0 * top, scaling.metric
        )
        if design.is_wide:
            return Training(design, NormalEquations(scaling, None, None))
        return Training(design, NormalEquations.of_sums(scaling, sums, units))

    @staticmethod
    def of_rows(design: Design, alphas: Array) -> "Training":
        return Training.of(design, all_sums(design), alphas)

    @property
    def scaling(self) -> Scaling:
        return self.equations.scaling


class Anchor(NamedTuple):
    """In the caller's units. Directions that the rank rule drops have a `basis` vector of zero."""

    alpha: Array
    basis: Array  #: `B`, (batch, p, n)
    projections: Array  #: `Bᵀ Zᵀ y`, (batch, n, k)
    stiffness: Array  #: `μ`, (batch, 1, n)
    rank: Array
    is_complete: Array  #: whether no larger penalty would bring a dropped direction back
    is_squared: Array  #: whether it came from a Gram matrix, whose errors grow with `cond²`
    softest: Array = None  #: the least `μ` that is not exactly 0, if the penalty has a null space
    refined: Refined | None = None  #: if so, `projections` serve only through the `removed` shares

    def filters(self, alphas: Array) -> Array:
        """The share of each projection that each alpha keeps, `(batch, A, n)`."""
        return 1 / (1 + (alphas - self.alpha) * self.stiffness)

    def removed(self, alphas: Array) -> Array:
        """One minus the `filters`."""
        return (alphas - self.alpha) * self.stiffness * self.filters(alphas)

    def coordinates(self, filters: Array) -> Array:
        return filters[..., None] * self.projections[:, None, ...]

    def gains(self, scaling: Scaling) -> Array:
        """For each direction, the square of how far the terms cancel in it."""
        return total((scaling.norms / scaling.units.weighted_x * self.basis) ** 2)

    def in_unit(self, y_unit: Array) -> "Anchor":
        """For the targets multiplied by `y_unit`."""
        refined = self.refined and self.refined._replace(coef=self.refined.coef * y_unit)
        return self._replace(projections=self.projections * y_unit, refined=refined)

    def path(self, alphas: Array) -> Array:
        basis, filters = self.basis[:, None, ...], self.filters(alphas)
        if self.refined:
            return self.refined.coef[:, None, ...] - basis @ self.coordinates(self.removed(alphas))
        if self.projections.shape[-1] > basis.shape[-2]:  # filter the smaller operand
            return (basis * filters[:, :, None, :]) @ self.projections[:, None, ...]
        return basis @ self.coordinates(filters)

    def reaches(self, alphas: Array) -> Array:
        softest = smallest(self.stiffness) if self.softest is None else self.softest
        widest = (allowed_error(alphas) / 10 / epsilon(alphas)) ** 2
        if self.refined:  # its fits are differences, whose error is not under a root
            softest, widest = 0 * softest, widest**0.5
        ends = largest(self.stiffness), softest
        return backend_of(alphas).pointwise(_is_within, alphas - self.alpha, *ends, widest)


def _is_within(_: Any, step: Array, stiffest: Array, softest: Array, widest: float) -> Array:
    return (step >= 0) & (step * stiffest / (1 + step * softest) < widest)


def against_penalty(gram: Array, form: Form | None) -> Array:
    """In coordinates where the penalty is the identity, but for its null space, which is zero."""
    if form is None:
        return gram
    columns = form.reciprocal()
    return columns.mT @ gram @ columns


def interpolates(design: Design, anchor: Anchor) -> Array:
    """Whether the anchor fits any target exactly."""
    return (anchor.alpha == 0) & (anchor.rank == design.freedom(anchor.alpha))


def refined_anchor(training: Training, anchor: Anchor, is_penalised: Array) -> Anchor:
    (design, (scaling, *_)), xp = training, namespace(anchor.alpha)
    coef = anchor.basis @ anchor.projections
    both = xp.concat([anchor.basis, coef], axis=-1)
    if form := scaling.penalty.form:
        held = Penalty.of(xp.ones_like(anchor.alpha), scaling.metric, None, form).rows @ both
    else:
        held = scaling.metric * both
    held = xp.where(is_penalised, held, both)
    refined = Refined.of(design, scaling, anchor.alpha, anchor.basis, coef, held)
    return anchor._replace(
        basis=refined.basis,
        projections=refined.pull / or_one(refined.stiffness.mT),
        stiffness=refined.stiffness,
        is_squared=anchor.rank < 0,
        refined=refined,
    )


def anchor_at(training: Training, alpha: Array, is_penalised: Array, polish: bool) -> Anchor:
    ops, (design, data) = backend_of(alpha), training
    xp = ops.xp
    scaling = data.scaling.penalised(alpha, xp.where(is_penalised, data.scaling.metric, 1.0))
    if design.is_wide:
        anchor, trusted = _from_kernel(design, scaling, alpha)
        from_rows = partial(_from_rows, polish)
        return ops.patch(~trusted & scaling.is_valid, anchor, from_rows, design, scaling, alpha)

    draft = NormalEquations(
        scaling, scaling.penalty.added_to(data.matrix), data.target
    ).by_cholesky()
    limit, whitener = allowed_error(alpha), draft.factor.whitener
    # The closer the fit, the more digits its residuals need of the coefficients.
    trusted = everywhere(draft.energy <= SCORE_MARGIN * limit * draft.residual)
    trusted &= (draft.factor.contraction < limit) & draft.keeps_all_directions
    root = draft.inverse.root * scaling.units.weighted_x.mT
    quick = _Factored(root, whitener.mT @ data.target, whitener, draft.verdict.rank, trusted)
    stably = partial(_by_rotation, polish)
    factored = ops.patch(~trusted & scaling.is_valid, quick, stably, design, scaling, data)
    anchor = _diagonalised(design, scaling, alpha, factored)
    return _at_zero(design, anchor) if design.columns >= design.y.shape[1] - 1 else anchor


def _at_zero(design: Design, anchor: Anchor) -> Anchor:
    """The same path from the limit at alpha 0, if that interpolates and this anchor is near it.

    Leave-one-out then needs no `1 - leverage`, which has lost its digits in every row.
    """
    xp, (alpha, basis, projections, stiffness, rank, *_) = namespace(anchor.alpha), anchor
    fitted, freedom = 1 - alpha * stiffness, design.freedom(alpha)
    is_seen = fitted > LEAST_FITTED
    is_near = (alpha > 0) & (count(is_seen, alpha) - (design.columns - rank) == freedom)
    growth = xp.where(is_near & is_seen, 1 / fitted, 1.0)
    scales = xp.where(is_near & ~is_seen, 0.0, xp.sqrt(growth))  # no row sees the others at all
    return anchor._replace(
        alpha=xp.where(is_near, 0.0, alpha),
        basis=basis * scales,
        projections=projections * scales.mT,
        stiffness=stiffness * growth,
        rank=xp.where(is_near, freedom, rank),
    )


class _Factored(NamedTuple):
    """In the scaling's coordinates."""

    root: Array  #: stands for the rows; if `is_squared`, for the penalty rows too
    target: Array
    whitener: Array
    rank: Array
    is_squared: Array

    @staticmethod
    def stably(
        design: Design, scaling: Scaling, root: Array, target: Array, polish: bool
    ) -> "_Factored":
        whitener, rank = row_space_whitener(design, scaling, root, polish=polish)
        return _Factored(root, target, whitener, rank, rank < 0)


def _by_rotation(
    polish: bool, design: Design, scaling: Scaling, data: NormalEquations
) -> _Factored:
    bare = data.scaling._replace(
        penalty=Penalty.of(data.scaling.penalty.alpha, data.scaling.metric)
    )
    _, root, target, residual = rotation.reduce_rows(design, data._replace(scaling=bare))
    if scaling.penalty.form is None:
        return _Factored.stably(design, scaling, root, target, polish)
    # What the data hold only by rounding must not pull against a weak penalty.
    seen = spectrum_of(design, scaling, root, scaling.spread).left.mT
    root, target = seen @ root, seen @ target
    reduced = qr.penalised(design, scaling, root, target, residual)
    draft = factorise(design, reduced, Sizes.centred(scaling), polish=False)
    xp, (rank, _, error, _) = namespace(root), draft.verdict
    whitener = xp.where(xp.isfinite(error), draft.factor.whitener, xp.nan)
    return _Factored(root, target, whitener, rank, rank < 0)


def _from_rows(polish: bool, design: Design, scaling: Scaling, alpha: Array) -> Anchor:
    terms, y, _ = deviations(scaling.centred(design.block()), design.model.intercept)
    factored = _Factored.stably(design, scaling, terms, y, polish)
    return _diagonalised(design, scaling, alpha, factored)


def _diagonalised(design: Design, scaling: Scaling, alpha: Array, factored: _Factored) -> Anchor:
    units, (root, target, whitener, rank, squared) = scaling.units, factored
    to_caller = units.weighted_x
    stiffness, axes, softest = stiffness_of(
        scaling.metric * to_caller * whitener, scaling.penalty.form, alpha
    )
    basis = whitener @ axes
    whitened = root @ basis
    projections = whitened.mT @ target
    # The basis is orthonormal only to `eps cond`. That share of y would swamp the residuals of a
    # close fit, so the projections are corrected once.
    pull = namespace(alpha).where(squared, 0.0, alpha * stiffness.mT) * projections
    projections = projections + (whitened.mT @ (target - whitened @ projections) - pull)
    projections = projections / units.weighted_y
    full_rank = rank == (design.freedom(rank) if design.is_wide else design.columns)
    complete = full_rank | (alpha > 0)
    return Anchor(
        alpha, to_caller * basis, projections, stiffness, rank, complete, squared, softest
    )


def stiffness_of(basis: Array, form: Form | None, alpha: Array) -> tuple[Array, Array, Array]:
    """`μ`, its axes, and an `Anchor`'s `softest`. At alpha 0 the penalty has no say."""

    def plainly(basis: Array) -> tuple[Array, Array, Array]:
        _, values, axes = svd(basis)
        return values * values, axes, form and smallest(values * values)

    if form is None:
        return plainly(basis)
    return backend_of(alpha).patch(alpha == 0, form.stiffness(basis), plainly, basis)


def _from_kernel(design: Design, scaling: Scaling, alpha: Array) -> tuple[Anchor, Array]:
    """From the eigenvectors of `K = Z M⁻² Zᵀ`; and whether that is well enough conditioned."""
    ops = backend_of(alpha)
    xp = ops.xp
    terms, y, _ = centred_rows(design, scaling)
    terms = terms / scaling.metric.mT if design.has_metric else terms
    values, vectors = eigh(ops.gram(terms.mT))
    n, rank = min(terms.shape[1:]), design.freedom(alpha)
    values, vectors = values[:, -n:, :].mT, vectors[..., -n:]
    kept = ops.arange(n, values) >= n - rank
    sizes = scaling.size / scaling.metric_unit
    noise = epsilon(y) / allowed_error(y) * largest(values)
    rounding = total((negligible(sizes, epsilon(y)) + scaling.noise / scaling.metric_unit) ** 2)
    trusted = everywhere(~kept | (values > noise + rounding + smallest_normal(y) ** 0.5))
    stiffness = xp.where(kept, 1 / or_one(values), 0.0)
    basis = terms.mT @ (vectors * stiffness) / scaling.metric
    projections = xp.where(kept.mT, vectors.mT @ y, 0.0)
    anchor = Anchor(alpha, basis, projections, stiffness, rank, trusted, trusted)
    return anchor, trusted & (alpha == 0)

"""Least squares of any rank, by the singular value decomposition.

The SVD is of a `p × p` factor, `p³`, or of a wide design itself, `m² p`. `rank` decides which
directions to keep, and `least_norm` chooses among the answers. It does not fail, but without
refinement its error is that of QR.
"""

from typing import NamedTuple

from ..._backends import Array, backend_of, namespace
from ..._design.design import Design
from ..._design.scaling import Scaling
from ..._design.scatter import deviations
from ..._numerics.dense import (
    count,
    diagonal_matrix,
    epsilon,
    everywhere,
    floored,
    frobenius,
    largest,
    norm,
    or_one,
    times,
    total,
    transposed_times,
)
from ..._numerics.sliced import LONGEST_SUM
from ..draft import Draft
from ..factor import Factor, Sizes
from ..solution import Inverse
from ..wide.cond import rank_and_cond
from . import sparse
from .least_norm import Dependence, Leftover, dependence_misfit, least_norm_basis
from .qr import Reduced, with_penalty_rows
from .rank import Spectrum, is_missed, is_undecided, spectrum_of

#: A fit that will be refined keeps to the span of the rows only if that divides `cond` by this.
#: Among huge columns the span can hang on rounding while the whole problem does not.
WORTHWHILE_SPAN = 100


class _Answer(NamedTuple):
    whitener: Array
    coef: Array
    tilt: Array  #: the relative error of the choice among equal fits
    dropped: Array | None  #: if tall, that of `Inverse`


class Beyond(NamedTuple):
    """What lies outside the span that a wide answer is sought in."""

    is_open: Array  #: whether the exact answer may have a part there
    is_free: Array  #: the columns that can: those with a penalty that are not pivots
    dependence: Dependence
    norms: Array
    exposure: Array  #: the relative error there from a unit of rounding in the gradient's products
    leverage: Array  #: from `_leverage`

    def step(self, scaling: Scaling, gradient: Array) -> Array:
        """The correction there, once there is none left within the span."""
        (pivots, shares), xp = self.dependence, namespace(gradient)
        free = self.is_open & self.is_free
        # What rounding leaves within the span reaches the other columns too, by their shares.
        gradient = gradient - self.norms * (shares @ (pivots.mT @ (gradient / self.norms)))
        step = xp.where(free, gradient / scaling.penalty.diagonal * self.norms, 0.0)
        return (step - pivots @ (shares.mT @ step)) / self.norms


def factorise(
    design: Design, reduced: Reduced, sizes: Sizes, *, polish: bool, drift: Array | float = 1.0
) -> Draft:
    """A tall problem. With `polish`, the rows may be read again to refine the dependences."""
    scaling, root, target, residual = reduced
    ops = backend_of(root)
    spectrum = spectrum_of(design, scaling, root, scaling.norms, drift)

    def least_norm(
        design: Design, scaling: Scaling, spectrum: Spectrum, fitted: Array, sizes: Sizes
    ) -> _Answer:
        leftover = _tall_leftover if polish else None
        answer, dependence = _solve_in_row_space(design, scaling, spectrum, fitted, None, leftover)
        tilt = answer.tilt * _leverage(sizes, spectrum, dependence, answer.coef)
        # A penalty that our rounding hides still decides the answer, which may then be anywhere.
        undecided = is_undecided(design, scaling, spectrum)
        return answer._replace(tilt=ops.xp.where(undecided, ops.xp.inf, tilt))

    fitted = transposed_times(spectrum.left, target)
    whitener = spectrum.whitener / spectrum.norms
    zeros = map(ops.xp.zeros_like, (scaling.weight, whitener))
    answer = _Answer(whitener, times(whitener, fitted), *zeros)
    deficient = ~everywhere(spectrum.kept)
    answer = ops.patch(deficient, answer, least_norm, design, scaling, spectrum, fitted, sizes)
    if not polish or design.model.result_eps > epsilon(root):  # no correction need follow
        problem = root, target, spectrum.dropped, answer
        answer = ops.patch(~spectrum.may_be_exact, answer, _with_dropped_rows, *problem)
    never = ops.xp.zeros_like(deficient)
    missed = ops.patch(~spectrum.may_be_exact, never, is_missed, design, reduced, spectrum)
    answer = answer._replace(tilt=ops.xp.where(missed, ops.xp.inf, answer.tilt))
    residual = ops.xp.hypot(residual, norm(transposed_times(spectrum.dropped, target)))
    return _draft(scaling, sizes, root, spectrum, answer, residual)


def _with_dropped_rows(root: Array, target: Array, dropped: Array, answer: _Answer) -> _Answer:
    """The best fit in the same span to the columns as they are stored, which refinement also seeks.

    What was dropped as the input's rounding can be far larger than ours.
    """
    ops, n = backend_of(root), answer.whitener.shape[-1]
    rows = dropped.mT @ root
    rows = ops.xp.concat(
        [rows @ answer.whitener, dropped.mT @ target - rows @ answer.coef], axis=-1
    )
    solved = ops.xp.broadcast_to(ops.eye(rows.shape[-1], root)[:n, :], rows.shape)
    factor = ops.qr_upper(ops.xp.concat([solved, rows], axis=-2))[:, :n, :]
    step = ops.solve_upper(factor[..., :n], factor[..., n:])
    return answer._replace(coef=answer.coef + answer.whitener @ step)


def factorise_wide(
    design: Design, scaling: Scaling, sizes: Sizes, *, polish: bool
) -> tuple[Draft, Beyond]:
    """A wide problem, whose answer lies in the span of its rows whatever the penalty."""
    xp, penalty = namespace(scaling.weight), scaling.penalty
    terms, y, _ = deviations(scaling.centred(design.block()), design.model.intercept)
    spectrum = spectrum_of(design, scaling, terms, scaling.spread)
    leftover = _wide_leftover if polish else None
    answer, dependence = _solve_in_row_space(
        design, scaling, spectrum, spectrum.left.mT @ y, penalty.roots, leftover
    )
    residual = norm(y - terms @ answer.coef)
    draft = _draft(scaling, sizes, terms, spectrum, answer, residual)

    # Rows that are dependent only to our rounding span more, and a weak penalty lets that count.
    rank, cond, tilt, _ = draft.verdict
    most = xp.minimum(design.freedom(rank), count(scaling.spread > 0, rank))
    is_free = total(dependence.pivots, -1) == 0
    # Columns without a penalty are the first to be pivots, so any other depends on those.
    factors = 1.0 if design.penalty is None else design.penalty
    is_spare = is_free & (factors == 0) & (penalty.alpha > 0)
    is_free = is_free & ~is_spare
    weakness = largest(xp.where(is_free, scaling.spread**2 / penalty.diagonal, 0.0))
    size = xp.maximum(sizes.norms(answer.coef**2).scaled, epsilon(rank) * sizes.y_size)
    is_open = (penalty.alpha > 0) & (rank < most)
    exposure = xp.where(is_open, weakness * largest(residual / size), 0.0)
    leverage = _leverage(sizes, spectrum, dependence, answer.coef)
    tilt = (tilt + spectrum.noise * exposure) * leverage

    held = xp.where(is_spare, scaling.norms, penalty.roots) if design.model.penalised else None
    rank, cond = rank_and_cond(terms, scaling.norms, held, rank, cond)
    rank = xp.where(rank == design.columns, rank - count(is_spare, rank), rank)
    verdict = draft.verdict._replace(rank=rank, cond=cond, error=tilt)
    draft = draft._replace(verdict=verdict, inverse=_wide_inverse(scaling, terms, spectrum))
    return draft, Beyond(is_open, is_free, dependence, spectrum.norms, exposure, leverage)


def row_space_whitener(
    design: Design, scaling: Scaling, root: Array, *, polish: bool
) -> tuple[Array, Array]:
    """A whitener within the span of the rows, and their rank. `root` is of the data alone.

    Outside that span an answer is rounding over the penalty, which new rows would see.
    """
    ops = backend_of(root)
    spectrum = spectrum_of(design, scaling, root, scaling.spread)

    def in_row_space(design: Design, scaling: Scaling, spectrum: Spectrum) -> Array:
        any_target, roots = spectrum.values.mT, scaling.penalty.roots
        leftover = (_wide_leftover if design.is_wide else _tall_leftover) if polish else None
        answer, _ = _solve_in_row_space(design, scaling, spectrum, any_target, roots, leftover)
        return answer.whitener

    rank = count(spectrum.kept, root)
    if design.is_wide:
        return in_row_space(design, scaling, spectrum), rank
    whitener = ops.invert_upper(ops.qr_upper(ops.xp.concat([scaling.penalty.rows, root], axis=-2)))
    within = ops.patch(rank < design.columns, whitener, in_row_space, design, scaling, spectrum)
    if not polish:
        return within, rank
    whole, part = (frobenius(scaling.norms * a) for a in (whitener, within))
    xp, is_whole = ops.xp, (scaling.penalty.alpha > 0) & (whole < WORTHWHILE_SPAN * part)
    is_whole &= rank < design.freedom(rank)  # or nothing was dropped that the rows could hold
    return xp.where(is_whole, whitener, within), xp.where(is_whole, design.columns + 0 * rank, rank)


def row_space_ridge(design: Design, data: Reduced) -> tuple[Array, Array]:
    """The scaled ridge answer within the span of the rows, and their rank, from `data` alone."""
    scaling, root, target, _ = data
    spectrum, roots = spectrum_of(design, scaling, root, scaling.spread), scaling.penalty.roots
    answer, _ = _solve_in_row_space(
        design, scaling, spectrum, spectrum.left.mT @ target, roots, None
    )
    return answer.coef, count(spectrum.kept, root)


def _solve_in_row_space(
    design: Design,
    scaling: Scaling,
    spectrum: Spectrum,
    fitted: Array,
    penalty_roots: Array | None,
    leftover: Leftover | None,
) -> tuple[_Answer, Dependence]:
    """Solve for the coordinates of `coef` in a basis of the least-norm solutions."""
    ops = backend_of(fitted)
    xp = ops.xp
    basis, tilt, dependence = least_norm_basis(design, scaling, spectrum, leftover)
    dropped = None
    if basis.shape[-1] == design.columns:  # a wide problem has no room for p × p
        # Exactly zero in the pivots' rows, so that rounding never reaches the large columns.
        to_caller = scaling.units.x / spectrum.norms
        dropped = ops.eye(design.columns, basis) - basis @ dependence.pivots.mT
        dropped = to_caller * dropped / to_caller.mT
    basis = basis / or_one(largest(xp.abs(basis), -2))
    data = spectrum.values.mT * (spectrum.right.mT @ basis) + spectrum.padding
    basis = basis / spectrum.norms
    if penalty_roots is None:
        inverse = ops.solve(data, xp.broadcast_to(ops.eye(data.shape[-1], data), data.shape))
        # The basis comes last, because no correction removes rounding outside its span.
        coef = times(basis, times(inverse, fitted))
        return _Answer(basis @ inverse, coef, tilt, dropped), dependence
    root, target, _ = with_penalty_rows(penalty_roots * basis, data, fitted)
    coef = times(basis, ops.solve_upper(root, target))
    return _Answer(basis @ ops.invert_upper(root), coef, tilt, dropped), dependence


def _leverage(sizes: Sizes, spectrum: Spectrum, dependence: Dependence, coef: Array) -> Array:
    """How much a relative error in the choice among equal fits can grow in the intercept."""
    xp, (pivots, shares), norms = namespace(coef), dependence, sizes.norms(coef * coef)
    scaled, levels = (xp.sqrt(sizes.squares[:, i : i + 1, :]).mT for i in (0, 2))
    # The error is a sum of dependences: for each free column, itself less its shares of the pivots.
    lengths = xp.hypot(scaled, spectrum.norms * norm(shares, -1))
    levels = levels + spectrum.norms * (xp.abs(shares) @ (pivots.mT @ (levels / spectrum.norms)))
    is_free = spectrum.live & (total(pivots, -1) == 0)
    most = largest(xp.where(is_free, levels / lengths, 0.0))
    return floored(most * largest(norms.scaled / (sizes.y_size + norms.level)), 1.0)


def _draft(
    scaling: Scaling,
    sizes: Sizes,
    root: Array,
    spectrum: Spectrum,
    answer: _Answer,
    residual: Array,
) -> Draft:
    factor = Factor.of(sizes, root, answer.whitener, squared=False)._replace(cond=spectrum.cond)
    draft = Draft.of(scaling, factor, root, answer.coef, residual, "svd")
    verdict = draft.verdict._replace(rank=count(spectrum.kept, root), error=answer.tilt)
    return draft._replace(verdict=verdict, inverse=draft.inverse._replace(dropped=answer.dropped))


def _tall_leftover(
    design: Design, scaling: Scaling, spectrum: Spectrum, found: Dependence
) -> Array:
    leftover = _leftover_of_rows(design, scaling, spectrum, found)
    if scaling.penalty.form is None:
        return leftover
    rows = scaling.penalty.rows / spectrum.norms.mT
    return leftover + (rows - rows @ found.pivots @ found.shares.mT).mT @ (rows @ spectrum.whitener)


def _leftover_of_rows(
    design: Design, scaling: Scaling, spectrum: Spectrum, found: Dependence
) -> Array:
    if design.is_sparse:
        return sparse.leftover(design, scaling, spectrum, found)
    whitener = spectrum.whitener / spectrum.norms

    def kernel(rows: Design) -> Array:
        terms, _, weights = scaling.centred(rows.block())
        left = (terms @ whitener) * namespace(terms).sqrt(weights)
        return backend_of(left).cross(dependence_misfit(rows, scaling, spectrum, found), left)

    return design.sum(kernel, LONGEST_SUM)


def _wide_leftover(
    design: Design, scaling: Scaling, spectrum: Spectrum, found: Dependence
) -> Array:
    left = spectrum.left
    if design.model.intercept:  # the misfit holds a constant, which `left` must not see
        roots = namespace(left).sqrt(design.block().scaled(scaling.units).weights)
        left = left - roots * (roots.mT @ left) / scaling.weight
    return dependence_misfit(design, scaling, spectrum, found).mT @ left


def _wide_inverse(scaling: Scaling, terms: Array, spectrum: Spectrum) -> Inverse:
    ops = backend_of(terms)
    xp, left = ops.xp, spectrum.left
    columns = (terms.mT @ left) / scaling.metric_unit
    ridge = diagonal_matrix(xp.where(spectrum.kept.mT, xp.sqrt(scaling.penalty.alpha), 1.0))
    root = ops.qr_upper(xp.concat([columns, ridge], axis=-2))
    whitener = left @ ops.invert_upper(root)
    return Inverse(root @ left.mT, whitener, spectrum.dropped)

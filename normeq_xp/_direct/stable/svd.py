"""Least squares of any rank, by the singular value decomposition.

The SVD is of a `p × p` factor, `p³`, or of a wide design itself, `m² p`. `rank` decides which
directions to keep, and `least_norm` chooses among the answers. It does not fail, but without
refinement its error is that of QR.
"""

from functools import partial
from typing import NamedTuple

from ..._backends import Array, backend_of, namespace
from ..._design.design import Design, Model
from ..._design.rounding import negligible
from ..._design.scaling import Scaling, survey
from ..._design.scatter import deviations, scatter
from ..._numerics.dense import (
    count,
    diagonal_matrix,
    entry,
    epsilon,
    everywhere,
    largest,
    norm,
    or_one,
    singular_values,
    times,
    transposed_times,
)
from ..._numerics.sliced import LONGEST_SUM
from ..factor import Factor, stable_factor
from ..solution import Inverse
from ..wide.cond import rank_and_cond
from .least_norm import Dependence, Leftover, dependence_misfit, least_norm_basis
from .qr import Reduced, with_penalty_rows
from .rank import Spectrum, spectrum_of


class _Answer(NamedTuple):
    whitener: Array
    coef: Array
    tilt: Array
    dropped: Array | None  #: if tall, that of `Inverse`


def factorise(reduced: Reduced, design: Design, *, polish: bool) -> Factor:
    """A tall problem. With `polish`, the rows may be read again to refine the dependences."""
    scaling, root, target, residual = reduced
    ops = backend_of(root)
    spectrum = spectrum_of(root, scaling.raw_norms, scaling.norms, design.model.design_eps)

    def least_norm(design: Design, scaling: Scaling, spectrum: Spectrum, fitted: Array) -> _Answer:
        leftover = _tall_leftover if polish else None
        no_penalty = ops.xp.zeros_like(scaling.penalty)  # it is in `root` already
        return _solve_in_row_space(design, scaling, spectrum, fitted, no_penalty, leftover)

    fitted = transposed_times(spectrum.left, target)
    whitener = spectrum.whitener / spectrum.norms
    zeros = map(ops.xp.zeros_like, (scaling.weight, whitener))
    answer = _Answer(whitener, times(whitener, fitted), *zeros)
    deficient = ~everywhere(spectrum.kept)
    answer = ops.patch(deficient, answer, least_norm, design, scaling, spectrum, fitted)
    unfitted = norm(target - times(spectrum.left, fitted))
    return _factor(scaling, root, spectrum, answer, ops.xp.hypot(residual, unfitted))


def factorise_wide(design: Design, alpha: Array, *, polish: bool) -> Factor:
    """A wide problem, whose answer lies in the span of its rows whatever the penalty."""
    xp, model = namespace(alpha), design.model
    scaling, _, _ = survey(design, alpha, partial(scatter, products=False))
    block = scaling.centred(design.block())
    terms, y, _ = deviations(block, model.intercept)
    spectrum = spectrum_of(terms, scaling.size, scaling.spread, data_rounding(scaling, model))
    fitted = spectrum.left.mT @ y
    leftover = _wide_leftover if polish else None
    answer = _solve_in_row_space(design, scaling, spectrum, fitted, scaling.penalty, leftover)
    factor = _factor(scaling, terms, spectrum, answer, norm(y - terms @ answer.coef))
    rank, cond = rank_and_cond(
        terms, scaling.norms, xp.sqrt(scaling.penalty), factor.rank, factor.cond, model.design_eps
    )
    inverse = _wide_inverse(scaling, alpha, terms, spectrum)
    return factor._replace(rank=rank, cond=cond, inverse=inverse)


def row_space_whitener(design: Design, scaling: Scaling, root: Array) -> tuple[Array, Array]:
    """A whitener within the span of the rows, and their rank. `root` is of the data alone.

    Outside that span an answer is rounding over the penalty, which new rows would see.
    """
    ops = backend_of(root)
    spectrum = spectrum_of(root, scaling.size, scaling.spread, data_rounding(scaling, design.model))

    def in_row_space(design: Design, scaling: Scaling, spectrum: Spectrum) -> Array:
        any_target = spectrum.values.mT
        return _solve_in_row_space(
            design, scaling, spectrum, any_target, scaling.penalty, None
        ).whitener

    rank = count(spectrum.kept, root)
    if design.is_wide:
        return in_row_space(design, scaling, spectrum), rank
    penalty_rows = diagonal_matrix(ops.xp.sqrt(scaling.penalty))
    whitener = ops.invert_upper(ops.qr_upper(ops.xp.concat([penalty_rows, root], axis=-2)))
    return ops.patch(rank < design.columns, whitener, in_row_space, design, scaling, spectrum), rank


def data_rounding(scaling: Scaling, model: Model) -> Array:
    """The input's eps, or just our own where the penalty holds every direction up."""
    xp = namespace(scaling.size)
    held = everywhere(xp.sqrt(scaling.penalty) > negligible(scaling.size, model.design_eps))
    return xp.where(held, epsilon(scaling.size), xp.full_like(scaling.weight, model.design_eps))


def _solve_in_row_space(
    design: Design,
    scaling: Scaling,
    spectrum: Spectrum,
    fitted: Array,
    penalty: Array,
    leftover: Leftover | None,
) -> _Answer:
    """Solve for the coordinates of `coef` in a basis of the least-norm solutions."""
    ops = backend_of(fitted)
    xp = ops.xp
    basis, tilt, pivots = least_norm_basis(design, scaling, spectrum, leftover)
    dropped = None
    if basis.shape[-1] == design.columns:  # a wide problem has no room for p × p
        # Exactly zero in the pivots' rows, so that rounding never reaches the large columns.
        to_caller = scaling.units.x / spectrum.norms
        dropped = to_caller * (ops.eye(design.columns, basis) - basis @ pivots.mT) / to_caller.mT
    basis = basis / spectrum.norms
    basis = basis / or_one(largest(xp.abs(basis), -2))
    data = spectrum.values.mT * (spectrum.right.mT @ (basis * spectrum.norms))
    root, target = with_penalty_rows(xp.sqrt(penalty) * basis, data + spectrum.padding, fitted)
    coef = times(basis, ops.solve_upper(root, target))
    return _Answer(basis @ ops.invert_upper(root), coef, tilt, dropped)


def _factor(
    scaling: Scaling, root: Array, spectrum: Spectrum, answer: _Answer, residual: Array
) -> Factor:
    xp = namespace(root)
    factor = stable_factor(scaling, root, answer.whitener, answer.coef, residual, "svd")
    rank = count(spectrum.kept, root)
    rescaled = spectrum.right * (spectrum.norms / or_one(scaling.norms))
    values = singular_values(rescaled * spectrum.values)
    cond = xp.where(rank > 0, largest(values) / entry(values, rank - 1), 1.0)
    inverse = factor.inverse._replace(dropped=answer.dropped)
    return factor._replace(rank=rank, cond=cond, tilt=answer.tilt, inverse=inverse)


def _tall_leftover(
    design: Design, scaling: Scaling, spectrum: Spectrum, found: Dependence
) -> Array:
    xp = namespace(found.shares)
    whitener = spectrum.whitener / spectrum.norms

    def kernel(rows: Design) -> Array:
        terms, _, weights = scaling.centred(rows.block())
        left = (terms @ whitener) * namespace(terms).sqrt(weights)
        return backend_of(left).cross(dependence_misfit(rows, scaling, spectrum, found), left)

    from_rows = design.fold(kernel, xp.add, LONGEST_SUM)
    held = scaling.penalty * whitener / spectrum.norms
    return from_rows + held - found.shares @ (found.pivots.mT @ held)


def _wide_leftover(
    design: Design, scaling: Scaling, spectrum: Spectrum, found: Dependence
) -> Array:
    left = spectrum.left
    if design.model.intercept:  # the misfit holds a constant, which `left` must not see
        roots = namespace(left).sqrt(design.block().scaled(scaling.units).weights)
        left = left - roots * (roots.mT @ left) / scaling.weight
    return dependence_misfit(design, scaling, spectrum, found).mT @ left


def _wide_inverse(scaling: Scaling, alpha: Array, terms: Array, spectrum: Spectrum) -> Inverse:
    ops = backend_of(terms)
    xp, left = ops.xp, spectrum.left
    columns = (terms.mT @ left) / scaling.metric_unit
    ridge = diagonal_matrix(xp.where(spectrum.kept.mT, xp.sqrt(alpha), 1.0))
    root = ops.qr_upper(xp.concat([columns, ridge], axis=-2))
    whitener = left @ ops.invert_upper(root)
    return Inverse(root @ left.mT, whitener, spectrum.dropped)

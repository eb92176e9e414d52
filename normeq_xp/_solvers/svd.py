"""Least squares of any rank, by the singular value decomposition.

The SVD is of a `p × p` factor, `p³`, or of a wide design itself, `m² p`. `rank` decides which
directions to keep, and `least_norm` chooses among the answers. It does not fail, but without
refinement its error is that of QR.
"""

from functools import partial
from typing import NamedTuple

from .._backends import Array, backend_of, namespace
from .._numerics.dense import (
    count,
    diagonal_matrix,
    entry,
    epsilon,
    everywhere,
    largest,
    nonzero,
    norm,
    singular_values,
    times,
    transposed_times,
)
from .._numerics.sliced import LONGEST_SUM
from .._rows.scatter import deviations, scatter
from .._rows.table import Model, Table
from .factor import Factor, stable_factor
from .frame import Frame, survey
from .least_norm import Dependence, Leftover, dependence_misfit, least_norm_basis
from .qr import Reduced, with_penalty_rows
from .rank import Spectrum, negligible, spectrum_of
from .solution import Inverse
from .wide_cond import rank_and_cond


class _Answer(NamedTuple):
    whitener: Array
    coef: Array
    slack: Array
    dropped: Array | None  #: if tall, that of `Inverse`


def factorise(reduced: Reduced, table: Table, *, polish: bool) -> Factor:
    """A tall problem. With `polish`, the rows may be read again to refine the dependences."""
    frame, root, target, residual = reduced
    ops = backend_of(root)
    spectrum = spectrum_of(root, frame.raw_norms, frame.norms, table.model.design_eps)

    def least_norm(table: Table, frame: Frame, spectrum: Spectrum, fitted: Array) -> _Answer:
        leftover = _tall_leftover if polish else None
        no_penalty = ops.xp.zeros_like(frame.penalty)  # it is in `root` already
        return _solve_in_row_space(table, frame, spectrum, fitted, no_penalty, leftover)

    fitted = transposed_times(spectrum.left, target)
    whitener = spectrum.whitener / spectrum.norms
    zeros = map(ops.xp.zeros_like, (frame.weight, whitener))
    answer = _Answer(whitener, times(whitener, fitted), *zeros)
    deficient = ~everywhere(spectrum.kept)
    answer = ops.patch(deficient, answer, least_norm, table, frame, spectrum, fitted)
    unfitted = norm(target - times(spectrum.left, fitted))
    return _factor(frame, root, spectrum, answer, ops.xp.hypot(residual, unfitted))


def factorise_wide(table: Table, alpha: Array, *, polish: bool) -> Factor:
    """A wide problem, whose answer lies in the span of its rows whatever the penalty."""
    xp, model = namespace(alpha), table.model
    frame, _, _ = survey(table, alpha, partial(scatter, products=False))
    block = frame.centred(table.block())
    design, y, _ = deviations(block, model.intercept)
    spectrum = spectrum_of(design, frame.size, frame.spread, data_rounding(frame, model))
    fitted = spectrum.left.mT @ y
    leftover = _wide_leftover if polish else None
    answer = _solve_in_row_space(table, frame, spectrum, fitted, frame.penalty, leftover)
    factor = _factor(frame, design, spectrum, answer, norm(y - design @ answer.coef))
    rank, cond = rank_and_cond(
        design, frame.norms, xp.sqrt(frame.penalty), factor.rank, factor.cond, model.design_eps
    )
    inverse = _wide_inverse(frame, alpha, design, spectrum)
    return factor._replace(rank=rank, cond=cond, inverse=inverse)


def row_space_whitener(table: Table, frame: Frame, root: Array) -> tuple[Array, Array]:
    """A whitener within the span of the rows, and their rank. `root` is of the data alone.

    Outside that span an answer is rounding over the penalty, which new rows would see.
    """
    ops = backend_of(root)
    spectrum = spectrum_of(root, frame.size, frame.spread, data_rounding(frame, table.model))

    def in_row_space(table: Table, frame: Frame, spectrum: Spectrum) -> Array:
        any_target = spectrum.values.mT
        return _solve_in_row_space(table, frame, spectrum, any_target, frame.penalty, None).whitener

    rank = count(spectrum.kept, root)
    if table.is_wide:
        return in_row_space(table, frame, spectrum), rank
    penalty_rows = diagonal_matrix(ops.xp.sqrt(frame.penalty))
    whitener = ops.invert_upper(ops.qr_upper(ops.xp.concat([penalty_rows, root], axis=-2)))
    return ops.patch(rank < table.columns, whitener, in_row_space, table, frame, spectrum), rank


def data_rounding(frame: Frame, model: Model) -> Array:
    """The input's eps, or just our own where the penalty holds every direction up."""
    xp = namespace(frame.size)
    held = everywhere(xp.sqrt(frame.penalty) > negligible(frame.size, model.design_eps))
    return xp.where(held, epsilon(frame.size), xp.full_like(frame.weight, model.design_eps))


def _solve_in_row_space(
    table: Table,
    frame: Frame,
    spectrum: Spectrum,
    fitted: Array,
    penalty: Array,
    leftover: Leftover | None,
) -> _Answer:
    """Solve for the coordinates of `coef` in a basis of the least-norm solutions."""
    ops = backend_of(fitted)
    xp = ops.xp
    basis, slack, pivots = least_norm_basis(table, frame, spectrum, leftover)
    dropped = None
    if basis.shape[-1] == table.columns:  # a wide problem has no room for p × p
        # Exactly zero in the pivots' rows, so that rounding never reaches the large columns.
        to_caller = frame.units.x / spectrum.norms
        dropped = to_caller * (ops.eye(table.columns, basis) - basis @ pivots.mT) / to_caller.mT
    basis = basis / spectrum.norms
    basis = basis / nonzero(largest(xp.abs(basis), -2))
    data = spectrum.values.mT * (spectrum.right.mT @ (basis * spectrum.norms))
    root, target = with_penalty_rows(xp.sqrt(penalty) * basis, data + spectrum.padding, fitted)
    coef = times(basis, ops.solve_upper(root, target))
    return _Answer(basis @ ops.invert_upper(root), coef, slack, dropped)


def _factor(
    frame: Frame, root: Array, spectrum: Spectrum, answer: _Answer, residual: Array
) -> Factor:
    xp = namespace(root)
    factor = stable_factor(frame, root, answer.whitener, answer.coef, residual, "svd")
    rank = count(spectrum.kept, root)
    rescaled = spectrum.right * (spectrum.norms / nonzero(frame.norms))
    values = singular_values(rescaled * spectrum.values)
    cond = xp.where(rank > 0, largest(values) / entry(values, rank - 1), 1.0)
    inverse = factor.inverse._replace(dropped=answer.dropped)
    return factor._replace(rank=rank, cond=cond, slack=answer.slack, inverse=inverse)


def _tall_leftover(table: Table, frame: Frame, spectrum: Spectrum, found: Dependence) -> Array:
    xp = namespace(found.shares)
    whitener = spectrum.whitener / spectrum.norms

    def kernel(rows: Table) -> Array:
        design, _, weights = frame.centred(rows.block())
        left = (design @ whitener) * namespace(design).sqrt(weights)
        return backend_of(left).cross(dependence_misfit(rows, frame, spectrum, found), left)

    from_rows = table.fold(kernel, xp.add, LONGEST_SUM)
    held = frame.penalty * whitener / spectrum.norms
    return from_rows + held - found.shares @ (found.pivots.mT @ held)


def _wide_leftover(table: Table, frame: Frame, spectrum: Spectrum, found: Dependence) -> Array:
    left = spectrum.left
    if table.model.intercept:  # the misfit holds a constant, which `left` must not see
        roots = namespace(left).sqrt(table.block().scaled(frame.units).weights)
        left = left - roots * (roots.mT @ left) / frame.weight
    return dependence_misfit(table, frame, spectrum, found).mT @ left


def _wide_inverse(frame: Frame, alpha: Array, design: Array, spectrum: Spectrum) -> Inverse:
    ops = backend_of(design)
    xp, left = ops.xp, spectrum.left
    columns = (design.mT @ left) / frame.metric_unit
    ridge = diagonal_matrix(xp.where(spectrum.kept.mT, xp.sqrt(alpha), 1.0))
    root = ops.qr_upper(xp.concat([columns, ridge], axis=-2))
    whitener = left @ ops.invert_upper(root)
    return Inverse(root @ left.mT, whitener, spectrum.dropped)

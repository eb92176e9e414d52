"""The scores of an easy tall problem: one factor of its Gram matrix serves the whole grid."""

from typing import Any, NamedTuple

from ..._backends import Array, backend_of
from ..._design.design import Design
from ..._design.form import Form
from ..._design.penalty import Penalty
from ..._design.scaling import in_range
from ..._design.scatter import Scatter
from ..._direct.factor import GRAM_NOISE
from ..._direct.lean import FAR
from ..._inputs.folds import Folds
from ..._numerics.dense import (
    diagonal,
    eigh,
    epsilon,
    everywhere,
    largest,
    may_hold,
    smallest,
    smallest_normal,
    total,
)
from ..anchor import SCORE_MARGIN, Anchor, against_penalty, allowed_error, stiffness_of
from ..leave_one_out import WIDEST_GAP
from ..scores import RidgeScores, by_runs, cross_validate, longest_block
from .certificate import Attempt, rounding_share


class Tall(NamedTuple):
    design: Design
    sums: Scatter
    folds: Folds | None

    def spectrum(self) -> tuple[Array, Array]:
        """The eigenvalues of the Gram matrix, and its diagonal."""
        gram = against_penalty(self.sums.gram, Form.of(self.design.penalty))
        return eigh(gram)[0], diagonal(gram)

    def score(self, alphas: Array) -> Attempt:
        (design, sums, folds), ops = self, backend_of(alphas)
        form = Form.of(design.penalty)
        form = form and form.rooted()
        anchor, trusted, least = _anchor(design, sums, alphas, form)
        if not may_hold(trusted):
            return None
        if folds is None:
            squares = _squared_errors(design, sums, anchor, alphas, each_left_out=True)
            trusted &= _resolves(squares, least)
            return RidgeScores(squares / sums.mean.weight, None, anchor.path(alphas)), trusted

        def errors_of(_: Design, sums: Scatter, test: Design) -> tuple[Array, Array]:
            anchor, trusted, least = _anchor(design, sums, alphas, form)
            squares = _squared_errors(test, sums, anchor, alphas)
            return squares, trusted & _resolves(squares, least)

        errors, each = cross_validate(design, sums, folds, ops.xp.ones_like(least), errors_of)
        trusted &= ops.xp.all(each, axis=1)
        return RidgeScores(errors.mse, errors, anchor.path(alphas)), trusted


def _anchor(
    design: Design, sums: Scatter, alphas: Array, form: Form | None
) -> tuple[Anchor, Array, Array]:
    """At the least alpha; whether it serves all; and the least squared errors that it resolves."""
    ops, p, lowest = backend_of(alphas), design.columns, smallest(alphas)
    penalty = Penalty.plain(lowest, p, form)
    whitener = ops.invert_upper(ops.cholesky(penalty.added_to(sums.gram)))
    gains, highest, limit = ops.row_squares(whitener), largest(alphas), allowed_error(alphas)
    # Eigenvectors square the error of the SVD, but take half its time.
    squared_error = (highest - lowest) * total(gains) * (GRAM_NOISE * epsilon(alphas))
    if is_short := form is None and ops.reads_freely and ops.xp.all(squared_error < limit):
        values, axes = eigh(whitener.mT @ whitener)
        stiffness, softest = values.mT, None
    else:
        stiffness, axes, softest = stiffness_of(whitener, form, ops.xp.ones_like(lowest))
    basis = whitener @ axes
    anchor = Anchor(lowest, basis, basis.mT @ sums.cross, stiffness, None, None, None, softest)
    trusted, magnified = ops.pointwise(
        _certificate,
        (sums.squares[..., :p] + penalty.diagonal.mT) @ gains * (2 * GRAM_NOISE * epsilon(alphas)),
        sums.raw_squares[..., :p] @ gains * rounding_share(design, alphas) ** 2,
        largest(gains),
        sums.mean.weight,
        lowest,
        limit,
        smallest_normal(alphas) ** 0.5,
    )
    trusted = trusted if is_short else trusted & anchor.reaches(highest)
    return anchor, trusted, magnified * sums.squares[..., p:]


def _certificate(
    _: Any,
    contraction: Array,
    rounding: Array,
    gain: Array,
    weight: Array,
    alpha: Array,
    limit: float,
    tiny: float,
) -> tuple[Array, Array]:
    """Overflow has left NaN by now, and underflow a huge `gain`."""
    is_safe = (gain < 1 / tiny) & (gain > tiny) & (weight > tiny) & (weight < 1 / tiny)
    # The closer the fit, the more digits its residuals need of the coefficients.
    share = contraction / (SCORE_MARGIN * limit)
    return is_safe & (contraction < limit) & (rounding < 1) & (alpha >= 0), share * share


def _resolves(squares: Array, least: Array) -> Array:
    return everywhere((squares > least) & in_range(squares))


def _squared_errors(
    test: Design, sums: Scatter, anchor: Anchor, alphas: Array, *, each_left_out: bool = False
) -> Array:
    """Weighted, and summed over the rows. NaN if a row that is left out has a leverage near 1.

    The rows run along the last axis, since a short last axis makes every operation slow.
    """
    ops, (batch, _, k), p = backend_of(alphas), test.y.shape, test.columns
    xp, (weight, shift, offset), basis = ops.xp, sums.mean, anchor.basis.mT
    is_far = not ops.reads_freely or may_hold((sums.raw_squares > FAR * sums.squares)[..., :p])
    centre = basis @ (offset if is_far else shift + offset)[..., :p].mT

    def kernel(rows: Design) -> Array:
        terms, y, weights = rows.block()
        terms = ops.less_row(terms, shift[..., :p]) if is_far else terms
        whitened, y = ops.product(basis, terms.mT), y.mT - shift[..., p:].mT - offset[..., p:].mT
        whitened -= centre
        of_mean = float(test.model.intercept) / weight
        if weights is not None:
            roots, of_mean = xp.sqrt(weights.mT), of_mean * weights.mT
            whitened *= roots
            y *= roots
        squared = ops.elementwise(xp.multiply, whitened, whitened) if each_left_out else None

        def of_run(filters: Array) -> Array:
            path = xp.reshape(anchor.coordinates(filters).mT, (batch, -1, p))
            misses = xp.reshape(path @ whitened, (batch, -1, *y.shape[1:]))
            misses -= y[:, None, ...]
            if squared is not None:
                gaps = (1 - of_mean) - filters @ squared
                misses /= xp.where(gaps > WIDEST_GAP, gaps, xp.nan)[:, :, None, :]
            return ops.row_squares(misses)[..., 0]

        return by_runs(of_run, k, filters)

    filters = anchor.filters(alphas)
    return test.sum(kernel, longest_block(test, alphas.shape[1]))

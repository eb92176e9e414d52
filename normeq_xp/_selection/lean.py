"""The scores of an easy problem, from one factorisation in the caller's units, with a certificate.

Overflow, NaN, a leverage near 1 and any doubt about rank or digits simply fail it.
"""

from typing import NamedTuple

from .._backends import Array, backend_of, namespace
from .._design.design import Block, Design
from .._design.rounding import coarsest_rounding
from .._design.scaling import in_range
from .._design.scatter import Scatter, deviations
from .._direct.factor import GRAM_NOISE
from .._inputs.folds import Folds
from .._numerics.dense import (
    diagonal,
    diagonal_matrix,
    eigh,
    epsilon,
    everywhere,
    largest,
    may_hold,
    smallest,
    svd,
    total,
)
from .leave_one_out import WIDEST_GAP
from .ridge_path import SCORE_MARGIN, Anchor, allowed_error
from .scores import (
    RidgeScores,
    all_sums,
    by_runs,
    cross_validate,
    longest_block,
    misfits,
    squares_of,
)

#: The scores, and for which problems they hold. None if for none.
Attempt = tuple[RidgeScores, Array] | None


def start(design: Design, folds: Folds | None) -> "Tall | Wide | None":
    """None if it is not worth trying. A compiler would only get more to compile."""
    if design.model.standardize or backend_of(design.X).compiles:
        return None
    if not design.is_wide:
        return Tall(design, all_sums(design), folds)
    return Wide.of(design) if folds is None else None


class Tall(NamedTuple):
    design: Design
    sums: Scatter
    folds: Folds | None

    def spectrum(self) -> tuple[Array, Array]:
        """The eigenvalues of the Gram matrix, and its diagonal."""
        return eigh(self.sums.gram)[0], diagonal(self.sums.gram)

    def score(self, alphas: Array) -> Attempt:
        (design, sums, folds), ops = self, backend_of(alphas)
        anchor, trusted, least = _anchor(design, sums, alphas)
        if not may_hold(trusted):
            return None
        if folds is None:
            squares, leverage = _leave_one_out(design, sums, anchor, alphas)
            trusted &= (leverage < 1 - WIDEST_GAP) & everywhere(squares > least)
            return RidgeScores(squares / sums.mean.weight, None, anchor.path(alphas)), trusted

        def errors_of(_: Design, sums: Scatter, test: Design) -> tuple[Array, Array]:
            anchor, trusted, least = _anchor(design, sums, alphas)
            squares = _held_out(test, sums, anchor, alphas)
            return squares, trusted & everywhere(squares > least)

        errors, each = cross_validate(design, sums, folds, ops.xp.ones_like(least), errors_of)
        trusted &= ops.xp.all(each, axis=1)
        return RidgeScores(errors.mse, errors, anchor.path(alphas)), trusted


def _anchor(design: Design, sums: Scatter, alphas: Array) -> tuple[Anchor, Array, Array]:
    """At the least alpha; whether it serves all; and the least squared errors that it resolves."""
    ops, p, lowest = backend_of(alphas), design.columns, smallest(alphas)
    whitener = ops.invert_upper(ops.cholesky(sums.gram + lowest * ops.eye(p, alphas)))
    _, values, axes = svd(whitener)
    basis, gains = whitener @ axes, total(whitener * whitener, -1)
    contraction = 2 * GRAM_NOISE * epsilon(alphas) * ((sums.squares[..., :p] + lowest) @ gains)
    trusted = (contraction < allowed_error(alphas)) & (lowest >= 0)
    trusted &= _raw_squares(sums)[..., :p] @ gains < _rounding(design, alphas) ** -2
    anchor = Anchor(lowest, basis, basis.mT @ sums.cross, values * values, None, None, None)
    trusted &= anchor.reaches(largest(alphas)) & _is_in_range(sums, p, lowest)
    # The closer the fit, the more digits its residuals need of the coefficients.
    least = (contraction / (SCORE_MARGIN * allowed_error(alphas))) ** 2 * sums.squares[..., p:]
    return anchor, trusted, least


def _leave_one_out(
    design: Design, sums: Scatter, anchor: Anchor, alphas: Array
) -> tuple[Array, Array]:
    """The weighted sums of squared residuals, and the highest leverage."""
    xp, filters, intercept = namespace(alphas), anchor.filters(alphas), design.model.intercept

    def kernel(rows: Design) -> tuple[Array, Array]:
        terms, y, weights = _centred(rows, sums)
        whitened = terms @ anchor.basis
        squared = whitened * whitened
        of_mean = (1.0 if weights is None else weights) * float(intercept) / sums.mean.weight

        def of_run(run: Array) -> Array:
            residuals = misfits(whitened, anchor.coordinates(run), y)
            residuals /= ((1 - of_mean) - squared @ run.mT)[..., None]
            return squares_of(residuals)

        leverages = of_mean + squared @ xp.ones_like(anchor.stiffness).mT
        return by_runs(of_run, y.shape[-1], filters), largest(leverages)

    def merge(a: tuple[Array, Array], b: tuple[Array, Array]) -> tuple[Array, Array]:
        return a[0] + b[0], xp.maximum(a[1], b[1])

    return design.fold(kernel, merge, longest_block(design, alphas.shape[1]))


def _held_out(test: Design, sums: Scatter, anchor: Anchor, alphas: Array) -> Array:
    filters = anchor.filters(alphas)

    def kernel(rows: Design) -> Array:
        terms, y, _ = _centred(rows, sums)
        whitened, k = terms @ anchor.basis, y.shape[-1]
        return by_runs(
            lambda f: squares_of(misfits(whitened, anchor.coordinates(f), y)), k, filters
        )

    return test.fold(kernel, namespace(alphas).add, longest_block(test, alphas.shape[1]))


class Wide(NamedTuple):
    """With `G = (Z Zᵀ + alpha)⁻¹`, the leave-one-out residuals are `G y / diag(G)`.

    Centring and absent rows leave directions that `Z Zᵀ` annihilates, and that `G` must omit.
    They are given a `typical` eigenvalue, whose part in `G` is then known.
    """

    design: Design
    sums: Scatter
    rows: Block  #: centred, and times the roots of their weights
    values: Array  #: (batch, m, 1)
    vectors: Array
    typical: Array
    shares: Array  #: (batch, m, 1), each row's in the mean

    @staticmethod
    def of(design: Design) -> "Wide":
        block, ops = design.block(), backend_of(design.y)
        terms, y, mean = deviations(block, design.model.intercept)
        xp, sums = ops.xp, Scatter.of(terms, y, mean, products=False)
        weights = xp.ones_like(y[..., :1]) if block.weights is None else block.weights
        shares = weights * float(design.model.intercept) / mean.weight
        level = xp.sqrt(shares)

        def without_level(a: Array) -> Array:  # which the rounding of the mean has left
            return a - level * (level.mT @ a)

        kernel = without_level(without_level(ops.gram(terms.mT)).mT)
        typical = total(diagonal(kernel)) / design.freedom(mean.weight)
        kernel += typical * level * level.mT + diagonal_matrix(xp.where(weights == 0, typical, 0.0))
        rows = Block(terms, without_level(y), weights)
        values, vectors = eigh(kernel)
        return Wide(design, sums, rows, values + 0 * typical, vectors, typical, shares)

    def spectrum(self) -> tuple[Array, None]:
        return self.values, None

    def score(self, alphas: Array) -> Attempt:
        design, sums, (terms, y, _), values, vectors, typical, shares = self
        xp, lowest, p = namespace(y), smallest(alphas), design.columns
        noise = epsilon(y) / allowed_error(y) * largest(values)
        noise += _rounding(design, y) ** 2 * total(_raw_squares(sums)[..., :p], -1)
        trusted = (smallest(values) + lowest > noise) & (lowest >= 0)
        trusted &= _is_in_range(sums, p, typical) & (largest(shares) < 1 - WIDEST_GAP)
        trusted &= in_range(typical + largest(alphas))
        if not may_hold(trusted):
            return None
        filters = 1 / (values.mT + alphas)
        diagonals = filters @ (vectors * vectors).mT - shares.mT / (typical + alphas)
        (batch, m, k), count = y.shape, alphas.shape[1]
        duals = vectors @ xp.reshape(
            filters.mT[..., None] * (vectors.mT @ y)[:, :, None, :], (batch, m, count * k)
        )
        path = xp.moveaxis(xp.reshape((duals.mT @ terms).mT, (batch, p, count, k)), 1, 2)
        squares = squares_of(xp.reshape(duals, (batch, m, count, k)) / diagonals.mT[..., None])
        return RidgeScores(squares / sums.mean.weight, None, path), trusted


def _centred(rows: Design, sums: Scatter) -> Block:
    """The rows less the means of `sums`, times the roots of their weights."""
    (terms, y, weights), (_, shift, offset) = rows.block(), sums.mean
    ops, p = backend_of(y), rows.columns
    terms, y = ops.less_row(terms, shift[..., :p]), (y - shift[..., p:]) - offset[..., p:]
    terms -= offset[..., :p]
    if weights is not None:
        roots = ops.xp.sqrt(weights)
        terms *= roots
        y *= roots
    return Block(terms, y, weights)


def _raw_squares(sums: Scatter) -> Array:
    return sums.squares + sums.mean.weight * sums.mean.shift**2


def _rounding(design: Design, like: Array) -> float:
    """The share of the raw columns that every direction must pass: for its rank, or its digits."""
    of_products = epsilon(like) / allowed_error(like) if design.model.degree > 1 else 0.0
    return max(2 * coarsest_rounding(design), of_products, epsilon(like))


def _is_in_range(sums: Scatter, p: int, added: Array) -> Array:
    squares = [sums.squares[..., :p] + added, sums.squares[..., p:], sums.mean.weight]
    return everywhere(in_range(namespace(added).concat(squares, axis=-1)))

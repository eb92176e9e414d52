"""The scores of an easy problem, from one factorisation in the caller's units, with a certificate.

Overflow, NaN, a leverage near 1 and any doubt about rank or digits simply fail it.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, cast

from .._backends import Array, backend_of, namespace
from .._backends.tree import arrays_in
from .._design.design import Block, Design
from .._design.form import Form
from .._design.penalty import Penalty
from .._design.rounding import coarsest_rounding
from .._design.scaling import in_range
from .._design.scatter import Scatter, all_sums
from .._direct.factor import GRAM_NOISE
from .._direct.wide.products import Products
from .._inputs.folds import Folds
from .._numerics.dense import (
    diagonal,
    eigh,
    epsilon,
    everywhere,
    frobenius,
    largest,
    may_hold,
    smallest,
    smallest_normal,
    total,
)
from .leave_one_out import WIDEST_GAP
from .ridge_path import SCORE_MARGIN, Anchor, against_penalty, allowed_error, stiffness_of
from .scores import RidgeScores, by_runs, cross_validate, longest_block, misfits, squares_of

#: Up to this many alphas, and from this many rows, a factor for each costs less than eigenvectors.
FEW_ALPHAS, FEWEST_FACTORED = 5, 64

#: The scores, and for which problems they hold. None if for none.
Attempt = tuple[RidgeScores, Array] | None

Shared = Scatter | Products | None


def shared_with_fit(design: Design, folds: Folds | None) -> Shared:
    """The products of a lone table, which are most of the work of its final fit too."""
    ops = backend_of(design.X)
    if (
        design.model.standardize
        or design.is_sparse
        or design.model.degree > 1
        or design.y.shape[0] > 1
    ):
        return None
    if ops.compiles or (ops.differentiates and any(map(ops.may_move, arrays_in(design)))):
        return None
    if not design.is_wide:
        return None if design.has_metric else ops.solve_batch(all_sums, design)
    return _products(design) if folds is None else None


def _products(design: Design) -> Products:
    """With factors, the kernel is that of the penalised columns over the roots of those."""
    made, ops = Products.of(design, design.block(), with_kernel=True), backend_of(design.y)
    if design.penalty is None:
        return made
    return made._replace(kernel=ops.gram(made.terms.mT * _scales(design.penalty)))


def _scales(factors: Array) -> Array:
    return namespace(factors).where(factors == 0, 0.0, 1 / namespace(factors).sqrt(factors))


def start(design: Design, folds: Folds | None, made: Any) -> "Tall | Wide | None":
    """None if it is not worth trying. A compiler would only get more to compile."""
    if design.model.standardize or backend_of(design.X).compiles:
        return None
    if not design.is_wide:
        return Tall(design, made or all_sums(design), folds)
    return Wide.of(design, made) if folds is None else None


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
            squares, leverage = _leave_one_out(design, sums, anchor, alphas)
            trusted &= (leverage < 1 - WIDEST_GAP) & _resolves(squares, least)
            return RidgeScores(squares / sums.mean.weight, None, anchor.path(alphas)), trusted

        def errors_of(_: Design, sums: Scatter, test: Design) -> tuple[Array, Array]:
            anchor, trusted, least = _anchor(design, sums, alphas, form)
            squares = _held_out(test, sums, anchor, alphas)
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
    stiffness, axes, softest = stiffness_of(whitener, form, ops.xp.ones_like(lowest))
    basis, gains = whitener @ axes, total(whitener * whitener, -1)
    anchor = Anchor(lowest, basis, basis.mT @ sums.cross, stiffness, None, None, None, softest)
    limit = allowed_error(alphas)
    trusted, magnified = ops.pointwise(
        _certificate,
        (sums.squares[..., :p] + penalty.diagonal.mT) @ gains * (2 * GRAM_NOISE * epsilon(alphas)),
        sums.raw_squares[..., :p] @ gains * _rounding(design, alphas) ** 2,
        largest(gains),
        sums.mean.weight,
        lowest,
        limit,
        smallest_normal(alphas) ** 0.5,
    )
    return anchor, trusted & anchor.reaches(largest(alphas)), magnified * sums.squares[..., p:]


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


def _leave_one_out(
    design: Design, sums: Scatter, anchor: Anchor, alphas: Array
) -> tuple[Array, Array]:
    """The weighted sums of squared residuals, and the highest leverage."""
    ops, filters, intercept = backend_of(alphas), anchor.filters(alphas), design.model.intercept

    def kernel(rows: Design) -> tuple[Array, Array]:
        terms, y, weights = _centred(rows, sums)
        whitened = terms @ anchor.basis
        squared = whitened * whitened
        of_mean = (1.0 if weights is None else weights) * float(intercept) / sums.mean.weight

        def of_run(run: Array) -> Array:
            residuals = misfits(whitened, anchor.coordinates(run), y)
            residuals /= ((1 - of_mean) - squared @ run.mT)[..., None]
            return squares_of(residuals)

        leverages = of_mean + squared @ ops.full((whitened.shape[-1], 1), 1.0, y)
        return by_runs(of_run, y.shape[-1], filters), largest(leverages)

    def merge(a: tuple[Array, Array], b: tuple[Array, Array]) -> tuple[Array, Array]:
        return a[0] + b[0], ops.xp.maximum(a[1], b[1])

    return design.fold(kernel, merge, longest_block(design, alphas.shape[1]))


def _held_out(test: Design, sums: Scatter, anchor: Anchor, alphas: Array) -> Array:
    filters = anchor.filters(alphas)

    def kernel(rows: Design) -> Array:
        terms, y, _ = _centred(rows, sums)
        whitened, k = terms @ anchor.basis, y.shape[-1]
        return by_runs(
            lambda f: squares_of(misfits(whitened, anchor.coordinates(f), y)), k, filters
        )

    return test.sum(kernel, longest_block(test, alphas.shape[1]))


class _Inverses(NamedTuple):
    """Of `kernel + alpha`, for each alpha of a grid."""

    diagonals: Array  #: (batch, A, m)
    duals: Array  #: (batch, m, A * k), their products with y
    least: Array  #: no eigenvalue of those matrices is under this
    top: Array  #: and none of the kernel is over this

    @staticmethod
    def by_eigenvectors(values: Array, vectors: Array, y: Array, alphas: Array) -> "_Inverses":
        filters = 1 / (values.mT + alphas)
        filtered = filters.mT[..., None] * (vectors.mT @ y)[:, :, None, :]
        duals = vectors @ namespace(y).reshape(filtered, (*y.shape[:2], -1))
        ends = smallest(values) + smallest(alphas), largest(values)
        return _Inverses(filters @ (vectors * vectors).mT, duals, *ends)

    @staticmethod
    def by_cholesky(kernel: Array, y: Array, alphas: Array) -> "_Inverses":
        ops, ones = backend_of(y), namespace(y).ones_like(y[..., :1])
        diagonals, duals = [], []
        for i in range(alphas.shape[1]):
            matrix = ops.plus_diagonal(kernel, alphas[:, i : i + 1, :] * ones)
            whitener = ops.invert_upper(ops.cholesky(matrix))
            diagonals.append(ops.row_squares(whitener).mT)
            duals.append(whitener @ (whitener.mT @ y))
        joined = ops.xp.concat(diagonals, axis=1)
        ends = 1 / largest(total(joined, -1)), ops.xp.sqrt(total(ops.row_squares(kernel)))
        return _Inverses(joined, ops.xp.concat(duals, axis=-1), *ends)


@dataclass
class Wide:
    """With `G = (Z Zᵀ + alpha)⁻¹`, the leave-one-out residuals are `G y / diag(G)`.

    Centring, free columns and absent rows leave directions that `Z Zᵀ` annihilates, and that `G`
    must omit. They are given a `typical` eigenvalue, whose part in `G` is then known.
    """

    design: Design
    sums: Scatter
    rows: Block  #: centred, and times the roots of their weights
    kernel: Array
    removed: Array  #: the trace that it had in those directions, whose rounding it keeps
    typical: Array
    shares: Array  #: (batch, m, 1), each row's leverage in those directions
    factors: "_Factors | None"

    @staticmethod
    def of(design: Design, made: Products | None) -> "Wide":
        block, ops = design.block(), backend_of(design.y)
        terms, y, sums, kernel, _ = made or _products(design)
        xp, mean = ops.xp, sums.mean
        weights = block.with_weights().weights
        shares = weights * float(design.model.intercept) / mean.weight
        level, freedom, factors = xp.sqrt(shares), design.freedom(mean.weight), None
        if design.penalty is not None:
            factors = _Factors.of(design, sums, terms, y)
            level = xp.concat([level, factors.basis], axis=-1)
            freedom = freedom - factors.basis.shape[-1]
            shares = total(level * level, -1)

        # One product takes from both sides what the free columns and the mean's rounding explain.
        left = kernel @ level
        within = level.mT @ left
        removed = total(diagonal(within))
        typical = (total(diagonal(kernel)) - removed) / freedom
        half = (level @ within + typical * level) / 2 - left
        kernel = kernel + xp.concat([level, half], axis=-1) @ xp.concat([half, level], axis=-1).mT
        if block.weights is not None:
            kernel = ops.plus_diagonal(kernel, xp.where(weights == 0, typical, 0.0))
        rows = Block(terms, y - level @ (level.mT @ y), weights)
        return Wide(design, sums, rows, kernel, removed, typical, shares, factors)

    @cached_property
    def _eigenpairs(self) -> tuple[Array, Array]:
        values, vectors = eigh(self.kernel)
        return values + 0 * self.typical, vectors

    def spectrum(self) -> tuple[Array, None]:
        return self._eigenpairs[0], None

    def _inverses(self, alphas: Array, noise: Array) -> tuple[_Inverses, Array]:
        """With whether every direction is clear of `noise`, and of the kernel's own rounding."""
        ops, y = backend_of(alphas), self.rows.y
        share = epsilon(y) / allowed_error(y)
        noise = noise + share * self.removed
        if ops.reads_freely and alphas.shape[1] <= FEW_ALPHAS and y.shape[1] >= FEWEST_FACTORED:
            found = ops.solve_batch(_Inverses.by_cholesky, self.kernel, y, alphas)
            if ops.xp.all(is_clear := found.least > noise + share * found.top):
                return found, is_clear
        found = _Inverses.by_eigenvectors(*self._eigenpairs, y, alphas)
        return found, found.least > noise + share * found.top

    def score(self, alphas: Array) -> Attempt:
        sums, (terms, y, _), typical, factors = self.sums, self.rows, self.typical, self.factors
        xp, lowest, p, shares = namespace(y), smallest(alphas), self.design.columns, self.shares
        raw = sums.raw_squares[..., :p]
        raw = total(raw * factors.scales.mT**2 if factors else raw, -1)
        noise = _rounding(self.design, y) ** 2 * raw
        (diagonals, duals, *_), trusted = self._inverses(alphas, noise)
        trusted &= lowest >= 0
        trusted &= _is_in_range(sums, p, typical) & (largest(shares) < 1 - WIDEST_GAP)
        trusted &= in_range(typical + largest(alphas))
        if factors:
            trusted &= factors.trusted & (lowest > 0)
        if not may_hold(trusted):
            return None
        diagonals = diagonals - shares.mT / (typical + alphas)
        (batch, m, k), count = y.shape, alphas.shape[1]
        beyond = duals - factors.basis @ (factors.basis.mT @ duals) if factors else duals
        path = backend_of(y).cross(beyond, terms).mT
        path = xp.moveaxis(xp.reshape(path, (batch, p, count, k)), 1, 2)
        path = factors.path(path) if factors else path
        squares = squares_of(xp.reshape(duals, (batch, m, count, k)) / diagonals.mT[..., None])
        return RidgeScores(squares / sums.mean.weight, None, path), trusted


class _Factors(NamedTuple):
    """How a wide problem with factors becomes a plain one, whose free columns are projected out."""

    scales: Array  #: (batch, p, 1), 0 for a free column
    places: Array  #: (p, free), with a 1 for each
    basis: Array  #: (batch, m, free), orthonormal
    of_terms: Array  #: the free columns' coefficients in a fit of each term
    of_y: Array
    trusted: Array

    @staticmethod
    def of(design: Design, sums: Scatter, terms: Array, y: Array) -> "_Factors":
        ops, factors = backend_of(y), cast(Array, design.penalty)
        xp, (_, m, p), scales = ops.xp, terms.shape, _scales(factors)
        chosen = xp.nonzero(factors[0, :, 0] == 0)[0]
        trusted = (sums.mean.weight > 0) & (chosen.shape[0] < m // 2)
        chosen = chosen[: min(chosen.shape[0], m // 2)]
        places = xp.astype(ops.arange(p, y)[:, None] == xp.astype(chosen, y.dtype), y.dtype)
        if not chosen.shape[0]:
            return _Factors(scales, places, y[..., :0], terms[:, :0, :], y[:, :0, :], trusted)
        basis, root = xp.linalg.qr(terms @ places)
        inverse, sizes = ops.invert_upper(root), xp.sqrt(sums.raw_squares[..., :p] @ places).mT
        lengths = xp.sqrt(sums.squares[..., :p] @ places).mT
        trusted &= frobenius(sizes * inverse) * _rounding(design, y) < 1
        trusted &= GRAM_NOISE * epsilon(y) * frobenius(lengths * inverse) ** 2 < allowed_error(y)
        fit = inverse @ basis.mT
        return _Factors(scales, places, basis, fit @ terms, fit @ y, trusted)

    def path(self, pulls: Array) -> Array:
        """From the products of the terms with the duals."""
        held = (self.scales * self.scales)[:, None, ...] * pulls
        free = self.of_y[:, None, ...] - self.of_terms[:, None, ...] @ held
        return held + self.places @ free


def _centred(rows: Design, sums: Scatter) -> Block:
    """The rows less the means of `sums`, times the roots of their weights."""
    parts, p = sums.mean[1:], rows.columns
    return rows.block().centred([a[..., :p] for a in parts], [a[..., p:] for a in parts])


def _rounding(design: Design, like: Array) -> float:
    """The share of the raw columns that every direction must pass: for its rank, or its digits."""
    of_products = epsilon(like) / allowed_error(like) if design.model.degree > 1 else 0.0
    return max(2 * coarsest_rounding(design), of_products, epsilon(like))


def _is_in_range(sums: Scatter, p: int, added: Array) -> Array:
    squares = [sums.squares[..., :p] + added, sums.squares[..., p:], sums.mean.weight]
    return everywhere(in_range(namespace(added).concat(squares, axis=-1)))

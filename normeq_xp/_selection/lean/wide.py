"""Leave-one-out scores of an easy wide problem, from the matrix of its rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, cast

from ..._backends import Array, backend_of, namespace
from ..._design.design import Block, Design
from ..._design.scaling import in_range
from ..._design.scatter import Scatter
from ..._direct.factor import GRAM_NOISE
from ..._direct.wide.products import Products
from ..._numerics.dense import (
    diagonal,
    eigh,
    epsilon,
    everywhere,
    frobenius,
    largest,
    may_hold,
    smallest,
    total,
)
from ..anchor import allowed_error
from ..leave_one_out import WIDEST_GAP
from ..scores import RidgeScores, squares_of
from .certificate import Attempt, rounding_share

#: Up to this many alphas, and from this many rows, a factor for each costs less than eigenvectors.
FEW_ALPHAS, FEWEST_FACTORED = 5, 64


def products(design: Design) -> Products:
    """With factors, the kernel is that of the penalised columns over the roots of those."""
    made, ops = Products.of(design, design.block(), with_kernel=True), backend_of(design.y)
    if design.penalty is None:
        return made
    return made._replace(kernel=ops.gram(made.terms.mT * _scales(design.penalty)))


def _scales(factors: Array) -> Array:
    return namespace(factors).where(factors == 0, 0.0, 1 / namespace(factors).sqrt(factors))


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
        terms, y, sums, kernel, _ = made or products(design)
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
        noise = rounding_share(self.design, y) ** 2 * raw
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
        trusted &= frobenius(sizes * inverse) * rounding_share(design, y) < 1
        trusted &= GRAM_NOISE * epsilon(y) * frobenius(lengths * inverse) ** 2 < allowed_error(y)
        fit = inverse @ basis.mT
        return _Factors(scales, places, basis, fit @ terms, fit @ y, trusted)

    def path(self, pulls: Array) -> Array:
        """From the products of the terms with the duals."""
        held = (self.scales * self.scales)[:, None, ...] * pulls
        free = self.of_y[:, None, ...] - self.of_terms[:, None, ...] @ held
        return held + self.places @ free


def _is_in_range(sums: Scatter, p: int, added: Array) -> Array:
    squares = [sums.squares[..., :p] + added, sums.squares[..., p:], sums.mean.weight]
    return everywhere(in_range(namespace(added).concat(squares, axis=-1)))

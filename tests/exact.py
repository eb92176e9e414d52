"""Least squares and ridge in rational arithmetic: the answer to the problem as it is stored."""

from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from functools import cached_property
from itertools import combinations_with_replacement
from math import isqrt, lcm

import numpy as np

from .libraries import to_numpy


def rational(values):
    """An object array of the exact values of floats."""
    return np.frompyfunc(Fraction, 1, 1)(np.asarray(values).astype(object))


def _whole(values):
    """Integers, and the number that they must be divided by. Fractions are far slower."""
    unit = lcm(*(value.denominator for value in values.flat))
    return np.frompyfunc(lambda a: a.numerator * (unit // a.denominator), 1, 1)(values), unit


def product(left, right):
    (left, left_unit), (right, right_unit) = _whole(left), _whole(right)
    return np.frompyfunc(Fraction, 2, 1)(left @ right, left_unit * right_unit)


def solve(matrix, target):
    """A solution of a consistent system, with free unknowns at 0, and the matrix's rank."""
    rows = np.stack([_whole(row)[0] for row in rational(np.hstack([matrix, target]))])
    size, pivots, last = matrix.shape[1], [], 1
    for column in range(size):
        top = len(pivots)
        candidates = [i for i in range(top, len(rows)) if rows[i, column] != 0]
        if candidates:  # Bareiss's elimination, in which each division is exact
            rows[[top, candidates[0]]] = rows[[candidates[0], top]]
            pivot, below = rows[top, column:], rows[top + 1 :, column:]
            below[:] = (below * pivot[0] - below[:, :1] * pivot) // last
            last = pivot[0]
            pivots.append(column)
    numerators = np.zeros((size, target.shape[1]), dtype=object)
    for row, column in reversed(list(zip(rows, pivots, strict=False))):
        numerators[column] = (row[size:] * last - row[:size] @ numerators) // row[column]
    return np.frompyfunc(Fraction, 2, 1)(numerators, last), len(pivots)


@dataclass
class Exact:
    """Rational arrays. `coef` is `(p, k)`, whatever the shape of y."""

    coef: np.ndarray
    intercept: np.ndarray
    rank: int
    squares: np.ndarray  # of the centred columns with their penalty rows, (p, 1)
    y_squares: np.ndarray
    mean: np.ndarray
    weight: Fraction
    design: np.ndarray  # floats: weighted, centred, with penalty rows, columns of unit norm
    offset_ratio: float  # the largest ratio of a column's uncentred to centred norm
    residual_ratio: float  # |residual| / |fitted|

    @property
    def cond(self):
        values = np.linalg.svd(self.design, compute_uv=False)
        return values[0] / values[self.rank - 1] if self.rank else 1.0

    @cached_property
    def short_coef(self):
        """To far more digits than any float has, but not the thousands that make sums slow."""
        return np.frompyfunc(lambda a: Fraction(Decimal(a.numerator) / a.denominator), 1, 1)(
            self.coef
        )

    def error_of(self, fit):
        """The promised measure: each coefficient weighed by its column's norm, worst target."""
        coef = to_numpy(fit.coef)
        eps = Fraction(float(np.finfo(coef.dtype).eps))
        miss = rational(coef).reshape(self.coef.shape) - self.short_coef
        wrong, size = ((self.squares * a * a).sum(axis=0) for a in (miss, self.short_coef))
        return _worst_root(wrong, np.maximum(size, eps * eps * self.y_squares))

    def intercept_error_of(self, fit):
        """Relative to the terms that the intercept is made of."""
        miss = rational(to_numpy(fit.intercept).reshape(-1)) - self.intercept
        terms = (abs(self.mean) @ abs(self.short_coef)) ** 2 + self.y_squares / self.weight
        return _worst_root(miss * miss, terms)


def _or_one(values):
    return np.where(values == 0, Fraction(1), values)


def _worst_root(numerators, denominators):
    return float(min(max(numerators / _or_one(denominators)), 10**300)) ** 0.5


def _roots_of_products(variances):
    """The products of deviations, each of which is right to 60 digits."""
    unit = 10**60
    roots = [
        Fraction(isqrt(a.numerator * a.denominator * unit**2), a.denominator * unit)
        for a in variances
    ]
    return np.outer(roots, roots)


def expand(X, degree):
    orders = range(1, degree + 1)
    terms = [t for n in orders for t in combinations_with_replacement(range(X.shape[1]), n)]
    return np.stack([X[:, list(term)].prod(axis=1) for term in terms], axis=1)


def ridge(
    X, y, alpha=0.0, *, penalty=None, weights=None, intercept=True, degree=1, standardize=False
):
    """The exact answer, of least norm if there are several. Inputs may be rational already."""
    m = len(X)
    X, y = expand(rational(X).reshape(m, -1), degree), rational(y).reshape(m, -1)
    w = rational(np.ones(m) if weights is None else weights)[:, None]
    x_mean, y_mean = ((w * a).sum(axis=0) / w.sum() for a in (X, y))
    form = rational(np.ones(X.shape[1]) if penalty is None else penalty)
    form = (np.diag(form) if form.ndim == 1 else form) * rational(alpha)
    if standardize:
        variances = (w * (X - x_mean) ** 2).sum(axis=0) / w.sum()
        variances = np.where(variances == 0, _or_one(x_mean**2), variances)
        scales = np.diag(variances) if penalty is None else _roots_of_products(variances)
        form = form * scales
    penalty = np.diag(form)
    x_mean, y_mean = x_mean * intercept, y_mean * intercept
    centred = X - x_mean
    matrix = product(centred.T, w * centred) + form
    target = centred.T @ (w * (y - y_mean))
    coef, rank = solve(matrix, target)
    if rank < len(matrix):  # the solution of least norm is the one in the matrix's range
        coef = product(matrix, solve(product(matrix, matrix), target)[0])
    squares = np.diag(matrix)
    rows = np.vstack([centred * abs(centred) * w, np.diag(penalty)]) / _or_one(squares)
    design = np.sign(rows.astype(float)) * np.sqrt(abs(rows.astype(float)))
    if (form != np.diag(penalty)).any():
        unit = form * abs(form) / np.outer(_or_one(squares), _or_one(squares))
        values, axes = np.linalg.eigh(np.sign(unit.astype(float)) * abs(unit.astype(float)) ** 0.5)
        design[m:] = (axes * np.sqrt(np.where(values > 1e-14 * values[-1], values, 0))).T
    raw_squares = (w * X * X).sum(axis=0) + penalty
    fitted = (coef * target).sum(axis=0)
    unfitted = (w * (y - y_mean) ** 2).sum(axis=0) - fitted
    return Exact(
        coef=coef,
        intercept=y_mean - x_mean @ coef,
        rank=rank,
        squares=squares[:, None],
        y_squares=(w * y * y).sum(axis=0),
        mean=x_mean,
        weight=w.sum(),
        design=design,
        offset_ratio=max(_worst_root(raw_squares * (squares != 0), squares), 1.0),
        residual_ratio=_worst_root(unfitted, fitted),
    )

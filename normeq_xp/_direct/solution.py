"""What every direct solver returns."""

from typing import NamedTuple

from .._backends import Array, backend_of, map_arrays, namespace
from .._design.design import Design
from .._design.plane import Locations, Parameters, Plane, parameters_of
from .._numerics.dense import largest, norm, singular_values

FACTORISATIONS = ("cholesky", "lu", "qr", "svd")

#: Compiled code cannot return a string, so it returns a place among these. Pickles hold that place,
#: so a new one goes last.
ROUTES = ("cholesky", "lu", "qr", "svd", "cg")

#: A fit is `ok` up to this estimated error: a third or so of the digits of each type.
WORST_OK_ERROR = {32: 1e-2, 64: 1e-6}


class Inverse(NamedTuple):
    """The factorisation in the caller's units, kept for derivatives and singular values.

    It is of `ZᵀZ + Λ`, `p × p`, for a tall problem. For a wide one it is of `K + alpha`, `m × m`,
    where `K = Z metric⁻² Zᵀ`.
    """

    root: Array  #: `rootᵀ root` is the matrix
    whitener: Array  #: `whitener whitenerᵀ` is its inverse, on the directions kept
    #: Zeros at full rank. If wide, orthonormal combinations of the rows that vanish. If tall, a
    #: projection of coefficients that removes their part in the span of `whitener`.
    dropped: Array

    def cond(self) -> Array:
        """A rough one, of the root as it is."""
        return largest(norm(self.root)) * largest(norm(self.whitener, -1))


class Verdict(NamedTuple):
    """How far an answer can be trusted, `(batch, 1, 1)`, for its worst target."""

    rank: Array
    cond: Array
    error: Array
    factorisation: Array

    def worst_of_stack(self) -> "Verdict":
        """Of the verdicts that `map_columns` has stacked."""
        xp = namespace(self.rank)
        return Verdict(xp.min(self.rank, axis=0), *(xp.max(a, axis=0) for a in self[1:]))

    def worst(self, other: "Verdict") -> "Verdict":
        xp = namespace(self.rank)
        others = map_arrays(xp.maximum, self[1:], other[1:])
        return Verdict(xp.minimum(self.rank, other.rank), *others)


class Solution(NamedTuple):
    """In the caller's units and the working float type."""

    plane: Plane
    verdict: Verdict
    columns: Locations
    inverse: Inverse
    low: Array | None  #: for an expansion, what rounding took from `coef` and `level`, stacked

    def only_where(self, answered: Array) -> "Solution":
        """With NaN for the problems that have no answer."""
        xp, (centre, coef, level) = namespace(answered), self.plane
        rank, cond, error, factorisation = self.verdict
        coef, level, cond, error = (
            xp.where(answered, a, xp.nan) for a in (coef, level, cond, error)
        )
        verdict = Verdict(xp.where(answered, rank, 0.0), cond, error, factorisation)
        return self._replace(plane=Plane(centre, coef, level), verdict=verdict)

    def answer(self, design: Design, plane: Plane | None = None) -> "Answer":
        """As the caller sees it. `plane` is ours with derivatives, if those are wanted."""
        parameters = parameters_of(design, plane or self.plane, self.columns, self.low)
        return Answer(parameters, self.verdict)

    def singular_values(self, rows: Array = None) -> Array:
        """Of the factor, or of `rows` in its place. Zeros if no direction was kept."""
        values = singular_values(self.inverse.root if rows is None else rows)
        return namespace(values).where(self.verdict.rank > 0, values, 0.0)

    def with_error(self, error: Array) -> "Solution":
        return self._replace(verdict=self.verdict._replace(error=error))


class Answer(NamedTuple):
    """A `Solution` as the caller sees it."""

    parameters: Parameters
    verdict: Verdict


def code_of(factorisation: str, like: Array) -> Array:
    return constant_like(like, ROUTES.index(factorisation))


def constant_like(like: Array, value: float) -> Array:
    return backend_of(like).full((like.shape[0], 1, 1), float(value), like)


def no_low(plane: Plane, degree: int) -> Array | None:
    """The `low` of an answer that is known to the working precision only."""
    batch, p, k = plane.coef.shape
    return None if degree == 1 else backend_of(plane.coef).full((batch, p + 1, k), 0.0, plane.coef)

"""Least squares and ridge in every window of some spans, from their running sums.

A ladder of two rungs: Cholesky of each window's Gram matrix, and for those in doubt the triangular
factor, as for a stream. Each costs `p³` a window. Neither refines, which would read its rows again.
"""

from .._backends import Array, backend_of, map_arrays, namespace
from .._backends.tree import Tree
from .._design.design import Design, Model
from .._design.plane import Plane, parameters_of
from .._design.rounding import input_rounding
from .._design.scatter import Mean, Scatter
from .._design.windows import Arms, Factors, Spans
from .._numerics.dense import anywhere, diagonal_matrix, epsilon, may_hold, times, total, worst
from . import lean, one_pass
from .solution import Answer, Verdict, code_of, constant_like

#: Cholesky's answer stands if it surely has this share of the digits: ten, in float64.
DIGITS_KEPT = 0.64


def solve(spans: Spans, alpha: Array, model: Model, p: int, count: int) -> Answer:
    """For the first `count` windows of each span. See `by_window` for the shapes."""
    ops, xp = backend_of(alpha), namespace(alpha)
    answer, certified = _by_span(_by_cholesky(spans, alpha, model, p, count), count)
    doubtful = ~certified

    def carefully(spans: Spans, alpha: Array, answer: Answer, doubtful: Array) -> Answer:
        factors, alpha = Factors.of(spans, count), xp.repeat(alpha, count, axis=0)
        rounding = input_rounding(_without_rows(alpha, spans, model, p), alpha)

        def by_qr(numbers: Array, alpha: Array) -> Answer:
            return one_pass.solve(factors.stream(numbers[:, 0, 0], p, rounding), alpha, model)

        numbers = xp.arange(alpha.shape[0], device=ops.device(alpha))[:, None, None]
        needed, answer = by_window((doubtful, answer), count)
        return _by_span(ops.patch(needed, answer, by_qr, numbers, alpha), count)

    return ops.patch(anywhere(doubtful), answer, carefully, spans, alpha, answer, doubtful)


def _by_cholesky(
    spans: Spans, alpha: Array, model: Model, p: int, count: int
) -> tuple[Answer, Array]:
    alpha = namespace(alpha).repeat(alpha, count, axis=0)
    design = _without_rows(alpha, spans, model, p)
    arms, rank = Arms.of(spans), constant_like(alpha, p)
    sums, growth = arms.scatter(count, p, centred=model.intercept)
    if model.intercept and may_hold(sums.squares[..., :p] == 0):
        idle = arms.are_still(count) & (alpha == 0)
        sums, rank = _without_columns(sums, idle, p)
    attempt = lean.factorise(design, alpha, sums)
    factor, columns, (_, shift, offset) = attempt.factor, attempt.columns, sums.mean
    coef, _ = factor.solve(sums.cross)
    level = shift[..., p:] + (offset[..., p:] - times(columns.offset, coef))
    norms = factor.sizes.norms(coef * coef)
    energy = factor.first_error(norms, factor.sizes.y_spread, squared=True)
    error = growth * worst(energy * factor.sensitivity(norms, model))
    verdict = Verdict(rank, factor.cond, error, code_of("cholesky", coef))
    answer = Answer(parameters_of(design, Plane(columns.centre, coef, level), columns), verdict)
    return answer, attempt.trusted & (error < epsilon(error) ** DIGITS_KEPT)


def _without_columns(sums: Scatter, idle: Array, p: int) -> tuple[Scatter, Array]:
    """With a unit column that fits nothing in place of each `idle` one; and the rank of the rest.

    A dummy or a stale price is constant in many windows, which would all take the slow rung.
    """
    ops, (weight, *mean) = backend_of(idle), sums.mean
    ones = ops.xp.where(
        idle & (ops.arange(idle.shape[-1], weight) < p), ops.xp.ones_like(weight), 0.0
    )
    mean = [a * (1 - ones) for a in mean]
    gram = sums.gram + diagonal_matrix(ones[..., :p].mT)
    return Scatter(Mean(weight, *mean), sums.squares + ones, gram, sums.cross), p - total(ones, -1)


def _without_rows(alpha: Array, spans: Spans, model: Model, p: int) -> Design:
    """It has the shapes of the windows' problems."""
    rows = backend_of(alpha).full((alpha.shape[0], 0, spans.values.shape[-1]), 0.0, alpha)
    return Design(rows[..., :p], rows[..., p:], rows[..., :1], model)


def _by_span(tree: Tree, count: int) -> Tree:
    return map_arrays(lambda a: namespace(a).reshape(a, (-1, count * a.shape[1], a.shape[2])), tree)


def by_window(tree: Tree, count: int) -> Tree:
    """A problem for each window, from arrays that stack the rows of all the windows of a span."""
    return map_arrays(
        lambda a: namespace(a).reshape(a, (-1, a.shape[-2] // count, a.shape[-1])), tree
    )

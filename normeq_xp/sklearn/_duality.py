"""What scikit-learn reports of an elastic net, and we need not know to solve it."""

from .._backends import Array, namespace
from .._design.design import Design
from .._design.plane import Local
from .._design.scatter import scatter
from .._inputs.problem import Problem
from .._numerics.dense import capped, floored, largest, or_one, total
from .._numerics.pair import Pair


def duality_gaps(problem: Problem, local: Local, l1_ratio: float, positive: bool) -> Array:
    """For each target, the objective less that of a feasible dual point made from the residual."""
    (design, coef, level), alpha = problem.about(local), problem.penalties()
    xp, l1, l2 = namespace(coef), alpha * l1_ratio, alpha * (1 - l1_ratio)
    error, pulls = _residual_means(design, coef, level)
    spare = l1 * xp.abs(coef)
    if l1_ratio < 1:  # any residual is feasible
        excess = floored((pulls if positive else xp.abs(pulls)) - l1, 0.0)
        gaps = total(spare + (l2 * coef / 2 - pulls) * coef + excess * excess / or_one(2 * l2))
    else:
        strongest = largest(floored(pulls, 0.0) if positive else xp.abs(pulls), -2)
        shrink = capped(l1 / or_one(strongest), 1.0)
        gaps = error * (1 - shrink) ** 2 / 2 + total(spare - shrink * pulls * coef)
    return problem.layout.rounded(gaps[0, 0, :])


def strongest_pull(problem: Problem, positive: bool) -> Array:
    """The least alpha at which the lasso has no coefficients."""
    design = problem.design()
    shift, p = (
        scatter(design, centred=problem.model.intercept, products=False).mean.shift,
        problem.columns,
    )
    design = design._replace(origin=Pair.of(shift[..., :p]))
    _, pulls = _residual_means(design, 0 * shift[..., :p].mT, shift[..., p:])
    return largest(pulls if positive else namespace(pulls).abs(pulls))[0, 0, 0]


def _residual_means(design: Design, coef: Array, level: Array) -> tuple[Array, Array]:
    """The weighted means of the residual's square, and of its product with each column."""
    xp = namespace(coef)

    def kernel(rows: Design) -> Array:
        terms, y, weights = rows.block()
        residual = y - terms @ coef - level
        weights = xp.ones_like(y) if weights is None else xp.broadcast_to(weights, y.shape)
        weighted = weights * residual
        return xp.concat([total(weights), total(weighted * residual), terms.mT @ weighted], axis=1)

    sums = design.fold(kernel, xp.add)
    means = sums[:, 1:, :] / sums[:, :1, :]
    return means[:, :1, :], means[:, 1:, :]

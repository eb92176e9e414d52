"""What scikit-learn reports of an elastic net, and we need not know to solve it."""

from .._backends import Array, backend_of, namespace
from .._design.plane import Local
from .._design.residual import plain_products
from .._design.scatter import scatter
from .._inputs.problem import Problem
from .._numerics.dense import capped, floored, largest, or_one, total


def duality_gaps(problem: Problem, local: Local, l1_ratio: float, positive: bool) -> Array:
    """For each target, the objective less that of a feasible dual point made from the residual."""
    coef, alpha = local.coef[None, ...], problem.penalties()
    xp, l1, l2 = namespace(coef), alpha * l1_ratio, alpha * (1 - l1_ratio)
    error, pulls = _residual_means(problem, local)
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
    design, p = problem.design(), problem.columns
    weight, shift, offset = scatter(design, centred=problem.model.intercept, products=False).mean
    centre, y_mean = shift[..., :p], (shift[..., p:], offset[..., p:])
    pulls, _, _ = plain_products(design, centre, y_mean[0], 0 * centre.mT, y_mean[1])
    return largest((pulls if positive else namespace(pulls).abs(pulls)) / weight)[0, 0, 0]


def _residual_means(problem: Problem, local: Local) -> tuple[Array, Array]:
    """The weighted means of the residual's square, and of its product with each centred column."""
    design, coef, level = problem.about(local)
    xp, origin, weight = namespace(coef), design.origin, float(design.y.shape[1])
    centre = origin.high if origin else xp.zeros_like(coef[..., :1].mT)
    # The rows are read as they are, which spares a copy and costs a gap few of its digits.
    design = design._replace(origin=None)
    pulls, of_ones, squares = plain_products(design, None, level, coef, -centre @ coef)
    if design.weights is not None:
        weight = backend_of(design.weights).computed(total(xp.astype(design.weights, coef.dtype)))
    return squares / weight, (pulls - centre.mT * of_ones) / weight

"""What `enet_path` needs beyond `lasso`: its own grid, and a duality gap at each alpha."""

from .._active_set import path as lasso_path
from .._active_set import precise, unpenalised
from .._active_set.duality import duality_gaps
from .._active_set.normalised import Normalised
from .._active_set.path import Settings
from .._active_set.search import Box, Outcome
from .._api.lasso import checked_settings
from .._backends import Array, backend_of, map_arrays, namespace
from .._design.design import Design
from .._design.residual import plain_products
from .._design.scatter import scatter
from .._direct.doubt import where_doubted
from .._inputs.arrays import known_to_fail
from .._inputs.diagnose import raise_for_no_answer
from .._inputs.problem import Problem
from .._inputs.settings import as_grid
from .._numerics.dense import largest, smallest


def strongest_pull(problem: Problem, positive: bool) -> Array:
    """The least alpha at which the lasso has no coefficients."""
    design, p = problem.design(), problem.columns
    weight, shift, offset = scatter(design, centred=problem.model.intercept, products=False).mean
    centre, y_mean = shift[..., :p], (shift[..., p:], offset[..., p:])
    pulls, _, _ = plain_products(design, centre, y_mean[0], 0 * centre.mT, y_mean[1])
    return largest((pulls if positive else namespace(pulls).abs(pulls)) / weight)[0, 0, 0]


def path_and_gaps(problem: Problem, alphas: Array, l1_ratio: float) -> tuple[Outcome, Array]:
    """Of one table and target: arrays `(p or 1, n_alphas)`, and the duality gap at each alpha."""
    settings = checked_settings(problem, l1_ratio, None, 0)
    outcome, gaps = backend_of(problem.X).call(_solve_path, problem, alphas, settings)
    if known_to_fail(outcome.optimality >= 0):
        raise_for_no_answer(problem)
    return outcome, gaps


def _again(
    current: tuple[Outcome, Array],
    design: Design,
    alphas: Array,
    bounds: Box | None,
    settings: Settings,
) -> tuple[Outcome, Array]:
    path, gaps = current
    found = precise.solve(design, alphas, bounds, settings, path.coef)
    return current if found is None else (precise.settled(path, found.parameters.coef), 0 * gaps)


def _solve_path(problem: Problem, alphas: Array, settings: Settings) -> tuple[Outcome, Array]:
    def along(design: Design, alphas: Array, bounds: Box | None) -> tuple[Outcome, Array]:
        normalised, scaling = Normalised.of(design, bounds)
        path = map_arrays(lambda a: a[..., 0].mT, lasso_path.solve(normalised, alphas, settings))
        sizes, least = largest(abs(path.coef), -1), smallest(alphas)
        blind = unpenalised.blind_spots(
            design, least, settings.l1_ratio, normalised, scaling, sizes
        )
        path = path if blind is None else path._replace(finished=path.finished & ~blind)
        gaps = duality_gaps(normalised, scaling, path.coef, alphas.mT, settings.l1_ratio)
        return where_doubted(
            precise.is_doubted(path), (path, gaps), _again, design, alphas, bounds, settings
        )

    arguments, rounded = (problem.design(), as_grid(alphas, problem)), problem.layout.rounded
    path, gaps = backend_of(problem.X).solve_batch(along, *arguments, problem.box())
    path = map_arrays(lambda a: a[0, ...], path._replace(coef=rounded(path.coef)))
    return path, rounded(gaps[0, 0, :])

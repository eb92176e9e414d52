"""The lasso at one alpha: the search, and the checks on what its Gram matrix cannot see."""

from .._backends import Array, map_arrays, namespace
from .._design.design import Design
from .._design.raw_powers import product_rounding, raw_spread
from .._design.rounding import input_rounding
from .._design.scaling import Scaling
from .._direct.solution import WORST_OK_ERROR
from . import path, unpenalised
from .duality import duality_gaps
from .normalised import Normalised
from .path import Settings
from .search import Box, Outcome


def solve(
    design: Design, alpha: Array, bounds: Box | None, settings: Settings, with_gaps: bool
) -> tuple[Outcome, Scaling, Array]:
    normalised, scaling = Normalised.of(design, bounds)
    outcome = map_arrays(lambda a: a[:, 0, ...], path.solve(normalised, alpha, settings))
    blind = unpenalised.blind_spots(
        design, alpha, settings.l1_ratio, normalised, scaling, outcome.coef
    )
    outcome = unpenalised.corrected(design, alpha, bounds, blind, outcome)
    outcome, gaps = doubted(design, outcome), None
    if with_gaps:
        gaps = duality_gaps(normalised, scaling, outcome.coef, alpha, settings.l1_ratio)
    return outcome, scaling, gaps


def doubted(design: Design, outcome: Outcome) -> Outcome:
    """The conditions were checked on rounded products, so they hold no better than those do."""
    if design.model.degree == 1:
        return outcome
    xp, optimality = namespace(outcome.coef), outcome.optimality
    lost = product_rounding(*raw_spread(design), input_rounding(design, optimality))
    allowed = WORST_OK_ERROR[xp.finfo(lost.dtype).bits]
    return outcome._replace(optimality=optimality + xp.where(lost > allowed, lost, 0.0))

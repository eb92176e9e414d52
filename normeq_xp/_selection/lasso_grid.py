"""The grid on which a lasso is scored: the given one, or a default that its scores may lengthen."""

from .._active_set import grid, shortfall, unpenalised
from .._active_set.normalised import Normalised
from .._active_set.path import Settings
from .._active_set.search import Box, Outcome
from .._backends import Array, backend_of, namespace
from .._design.design import Design
from .._design.scaling import Scaling
from .._design.scatter import all_sums
from .._design.sparse import is_too_large
from .._direct.doubt import where_doubted
from .._inputs.folds import Folds
from .._inputs.problem import Layout
from .._numerics.dense import anywhere, largest, smallest
from .choice import Scores, log_grid
from .lasso_folds import Scored, Task, errors_in, on_grid

#: The size of the default grid, as in scikit-learn.
DEFAULT_ALPHAS = 100

#: Products have many weak directions. With over this many terms, and under this many rows for each,
#: the alphas that let them all in take minutes, and nearly always overfit.
MANY_TERMS, FEW_ROWS = 200, 4

#: Such a grid first ends at this share of its start, and then at this share of its last end. The
#: steps are long because each stage is scored anew.
FIRST_STAGE, NEXT_STAGE = 1e-4, 1e-2

#: It stops once its error is this many times that of its start, which fits next to nothing. Until a
#: difference of parallel columns enters, the others overfit it, to some five times that.
HOPELESS = 10


def score(
    design: Design,
    alphas: Array | None,
    bounds: Box | None,
    folds: Folds,
    settings: Settings,
    layout: Layout,
) -> tuple[Scores, Outcome, Array, Scaling]:
    """The fields of `Scored`, and the scaling of all rows."""
    sums = all_sums(design)
    whole, scaling = Normalised.of(design, bounds, sums)
    task = Task(design, folds, settings, sums, whole, scaling)
    if alphas is not None:
        return *on_grid(task, alphas), scaling
    rows = design.freedom(scaling.weight)
    found = _between(task, *grid.ends(whole, settings, rows), layout)
    if is_too_large(design):  # for least squares to be found directly
        return *found, scaling
    scores = found.scores
    shares = scores.mse * (whole.y_scale / scores.y_unit) ** 2
    end = shortfall.End.of(whole, scores.alphas, scores.path, shares)
    is_short = shortfall.is_possible(whole, settings, end, rows, folds.total)
    if _descends_slowly(design):
        is_short &= _has_hope(scores)
    return *where_doubted(is_short, found, _further_down, task, end, layout), scaling


def _descends_slowly(design: Design) -> bool:
    rows, terms = design.y.shape[1], design.columns
    return design.model.degree > 1 and min(rows, terms) > MANY_TERMS and rows < FEW_ROWS * terms


def _has_hope(scores: Scores) -> Array:
    return anywhere(scores.mse[:, -1:, :] < HOPELESS * scores.mse[:, :1, :])


def _between(task: Task, first: Array, last: Array, layout: Layout) -> Scored:
    """The scores of a default grid. A slow one grows in stages, and may end before `last`."""
    ops, xp = backend_of(first), namespace(first)

    def down_to(end: Array) -> tuple[Array, Scored]:
        end = xp.maximum(end, last)
        return end, on_grid(task, log_grid(first, end, DEFAULT_ALPHAS, layout.dtype))

    def goes_on(state: tuple[Array, Scored]) -> Array:
        return (state[0] > last) & _has_hope(state[1].scores)

    def further(state: tuple[Array, Scored]) -> tuple[Array, Scored]:
        return down_to(xp.where(goes_on(state), NEXT_STAGE * state[0], state[0]))

    if not _descends_slowly(task.design):
        return down_to(last)[1]
    return ops.loop(goes_on, further, down_to(FIRST_STAGE * first))[1]


def _further_down(found: Scored, task: Task, end: shortfall.End, layout: Layout) -> Scored:
    """One problem on a grid that goes on toward least squares, if that scores better."""
    (design, _, settings, _, whole, scaling), old = task, found.scores
    xp, rows = namespace(old.mse), design.freedom(scaling.weight)
    # The direct solvers bound no products. Unbounded, they overstate a gain, and the scores decide.
    bounds = whole.bounds if design.model.degree == 1 else None
    free, verdict = unpenalised.least_squares(design, bounds, xp.zeros_like(rows))
    both = xp.stack([old.path[:, -1, ...], free.coef], axis=1)
    to_share = (whole.y_scale / old.y_unit * scaling.units.row) ** 2 / scaling.weight
    errors = errors_in(design, scaling, old.y_unit, both) * to_share
    unexplained, held = errors[:, 1:, :], errors[:, :1, :] - errors[:, 1:, :]
    limit = shortfall.Limit(whole.scaled(free.coef), unexplained, held, verdict.rank)
    last = shortfall.last_alpha(whole, settings, end, limit, rows)
    if not xp.all(last < smallest(old.alphas)):
        return found
    longer = _between(task, largest(old.alphas), last, layout)
    mse, margin = longer.scores.mse, shortfall.WORTH_A_CHANGE
    if not xp.all(longer.in_decimals | longer.outcome.finished):
        # A signal that the search could not reach must not be missed with `ok` true.
        expected = limit.test_error(rows) * (old.y_unit / whole.y_scale) ** 2
        mse, margin = xp.concat([mse, expected], axis=1), shortfall.WORTH_A_WARNING
    rivals = xp.concat([old.mse, margin * mse], axis=1)
    place = old._replace(mse=rivals).best_place(per_target=False)
    return longer if xp.all((place >= DEFAULT_ALPHAS) & xp.isfinite(rivals)) else found

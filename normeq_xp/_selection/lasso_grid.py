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
from .._numerics.dense import anywhere, largest, or_one, smallest
from .choice import ROWS_PER_TERM, Scores, log_grid
from .lasso_folds import Scored, Task, errors_in, on_grid

#: The size of the default grid, as in scikit-learn.
DEFAULT_ALPHAS = 100

#: Products have many weak directions. To let in more than this many takes from seconds to minutes.
MANY_TERMS = 200

#: Such a grid is lengthened by this factor at a time. Each stage costs more than all before it.
STAGE = 100

#: It stops once the error is this many times that of the first alpha, which fits next to nothing.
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
    rows, is_slow = design.freedom(scaling.weight), _descends_slowly(design)
    ends = grid.ends(whole, settings, rows, is_slow=is_slow)
    found = (_in_stages if is_slow else _between)(task, *ends, layout)
    if is_too_large(design):  # for least squares to be found directly
        return *found, scaling
    scores = found.scores
    shares = scores.mse * (whole.y_scale / scores.y_unit) ** 2
    end = shortfall.End.of(whole, scores.alphas, scores.path, shares)
    is_short = shortfall.is_possible(whole, settings, end, rows, folds.total)
    if is_slow:  # only then, since a lasso's scores can rise and then fall far lower
        is_short &= scores.may_gain_below(design)
    return *where_doubted(is_short, found, _further_down, task, end, layout), scaling


def _descends_slowly(design: Design) -> bool:
    rows, terms = design.y.shape[1], design.columns
    has_many = design.model.degree > 1 and min(rows, terms) > MANY_TERMS
    return has_many and rows < ROWS_PER_TERM * terms


def _between(task: Task, first: Array, last: Array, layout: Layout) -> Scored:
    return on_grid(task, log_grid(first, last, DEFAULT_ALPHAS, layout.dtype))


def _in_stages(task: Task, first: Array, last: Array, layout: Layout) -> Scored:
    """`_between`, but it may end early, before the folds come to interpolate."""
    ops, xp = backend_of(first), namespace(first)

    def goes_on(state: tuple[Array, Scored]) -> Array:
        end, mse = state[0], state[1].scores.mse
        return (end > last) & anywhere(mse[:, -1:, :] < HOPELESS * mse[:, :1, :])

    def down_to(end: Array) -> tuple[Array, Scored]:
        end = xp.maximum(end, last)
        return end, _between(task, first, end, layout)

    def further(state: tuple[Array, Scored]) -> tuple[Array, Scored]:
        return down_to(xp.where(goes_on(state), state[0] / STAGE, state[0]))

    return ops.loop(goes_on, further, down_to(first * grid.LEAST_SPAN / STAGE))[1]


def _further_down(found: Scored, task: Task, end: shortfall.End, layout: Layout) -> Scored:
    """One problem on a grid that goes on toward least squares, if that scores better."""
    (design, _, settings, _, whole, scaling), old = task, found.scores
    xp, rows = namespace(old.mse), design.freedom(scaling.weight)
    free, verdict = unpenalised.least_squares(design, whole.bounds, xp.zeros_like(rows))
    both = xp.stack([old.path[:, -1, ...], free.coef], axis=1)
    to_share = (whole.y_scale / old.y_unit * scaling.units.row) ** 2 / scaling.weight
    errors = errors_in(design, scaling, old.y_unit, both) * to_share
    coef = free.coef * (whole.y_scale / or_one(whole.x_scale))
    limit = shortfall.Limit(
        coef, errors[:, 1:, :], errors[:, :1, :] - errors[:, 1:, :], verdict.rank
    )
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

"""`ridge_cv`: from the caller's arguments to a `Selection`."""

from functools import partial
from typing import Any

from .._backends import Array, backend_of, namespace
from .._backends.tree import arrays_in
from .._design.design import Design
from .._design.plane import parameters_of
from .._design.scaling import centred_rows
from .._design.scatter import Scatter, all_sums
from .._direct import ladder
from .._direct.factor import GRAM_NOISE
from .._direct.solution import Answer
from .._inputs.arrays import known_to_fail
from .._inputs.folds import Folds, check_folds
from .._inputs.options import flag
from .._inputs.problem import Layout, Problem
from .._inputs.settings import as_grid, check_grid, check_held
from .._numerics.dense import diagonal, epsilon, finite, floored, largest, or_one, smallest
from .._selection import careful, derivatives, lean
from .._selection.ridge_path import Training, against_penalty
from . import sparse_cv
from .outcome import fit_fields, report_direct
from .regression import fit_problem
from .results import Fit
from .selection import Scores, Selection, deviations_of, log_grid, raise_if_unscored

#: The size of the default grid: about five values a decade for a well-conditioned table.
DEFAULT_ALPHAS = 50

#: The default grid starts at this share of the least eigenvalue, where ridge is least squares.
LEAST_SHRINKAGE = 1e-5

#: It ends at this multiple of the largest, where the fit is the mean.
MOST_SHRINKAGE = 1e3

UNSCORED_PENALTY = (
    " With penalty=, the least alpha may also be too stiff to solve, or degree may raise a column "
    "that lies far from zero to powers that are mere rounding: centre it."
)

#: The best alpha, unrounded; the arrays of the `Selection`; and any work that its fit can share.
Selected = tuple[Array, dict[str, Array], lean.Shared]


def ridge_cv(
    X: Any,
    y: Any,
    alphas: Any = None,
    *,
    penalty: Any = None,
    cv: Any = None,
    seed: int | None = None,
    per_target: bool = False,
    weights: Any = None,
    intercept: bool = True,
    degree: int = 1,
    standardize: bool = False,
) -> Selection:
    """Choose the alpha of `ridge` by cross-validation, for the cost of a few fits.

    The arguments not listed are those of `ridge`. `mse`, `fold_mse` and `path` have derivatives in
    the data, the weights, `alphas` and `penalty`; `fit` has those of `ridge` at the chosen alpha.

    Args:
        alphas: `(n_alphas,)`, each zero or more. None spans the spectrum of the data.
        cv: None is leave-one-out: exact, or with `standardize` within 5% of refitting. Otherwise a
            number of contiguous folds, a label for each row, a scikit-learn splitter, or pairs of
            training and test row numbers. A fold takes its means and scales from its training rows.
        seed: shuffle the rows before cutting them into `cv` folds.
        per_target: choose an alpha for each target, in place of one for all.

    >>> boston = nq.load_boston()
    >>> selection = nq.ridge_cv(boston.X, boston.y, [0, 3, 100], standardize=True)
    >>> float(selection.alpha), selection.mse.round(2)
    (3.0, array([23.73, 23.71, 24.99]))
    """
    per_target = flag("per_target", per_target)
    options = {"intercept": intercept, "degree": degree, "standardize": standardize}
    problem, alphas = check_grid(
        X, y, alphas, DEFAULT_ALPHAS, weights=weights, penalty=penalty, **options
    )
    if cv is None and seed is None:
        if problem.layout.rows < 2:
            raise ValueError("Leave-one-out needs at least two rows, and X has one.")
        if standardize and problem.penalty is not None and problem.penalty.ndim == 2:
            raise ValueError(
                "Leave-one-out has no shortcut for a penalty matrix with standardize=True. Give "
                "cv a number of folds, which may be the number of rows, or scale X beforehand."
            )
        folds = None
    else:
        folds = check_folds(cv, seed, problem, X, y)
        check_held(problem, alphas, DEFAULT_ALPHAS, folds.total)
    sparse_cv.check(problem, alphas, folds)
    alpha, fields, made = _scored(problem, alphas, folds, per_target)
    raise_if_unscored(problem, alpha, "" if penalty is None else UNSCORED_PENALTY)
    problem = problem._replace(alpha=alpha)
    if made is None or alpha.ndim or backend_of(alpha).may_move(alpha):
        return Selection(**fields, fit=fit_problem(problem))
    fit = Fit(**backend_of(alpha).call(_resumed, problem, made), **problem.labels())
    report_direct(problem, "auto", fit.ok, fit.error)
    return Selection(**fields, fit=fit)


def _resumed(problem: Problem, made: lean.Shared) -> dict[str, Array]:
    design = problem.design()
    solution = backend_of(design.X).solve_batch(ladder.resume, design, problem.penalties(), made)
    parameters = parameters_of(design, solution.plane, solution.columns)
    return fit_fields(Answer(parameters, solution.verdict), problem)


def _scored(problem: Problem, *settings: Any) -> Selected:
    ops, given = backend_of(problem.X), arrays_in((problem, settings))
    # An eager call can see that no rotation is needed, and so need not compile it.
    if ops.compiles and problem.model.degree > 1 and not any(map(ops.is_traced, given)):
        alpha, fields, _ = ops.call(_select, problem, *settings, False)
        if not (ops.is_traced(alpha) or known_to_fail(alpha >= 0)):
            return alpha, fields, None
    return ops.call(_select, problem, *settings, True)


def _select(
    problem: Problem, alphas: Array | None, folds: Folds | None, per_target: bool, rotates: bool
) -> Selected:
    design, layout, grid = problem.design(), problem.layout, as_grid(alphas, problem)
    folds, ops = folds and folds.for_batch(design.X.shape[0]), backend_of(problem.alpha)
    made = lean.shared_with_fit(design, folds)
    scores = backend_of(design.X).solve_batch(_score, design, grid, folds, layout, rotates, made)
    alpha = scores.best_alpha(per_target)
    fields = scores.fields(layout, per_target, alpha)
    if ops.differentiates and any(map(ops.may_move, arrays_in((problem, alphas)))):
        grid = scores.alphas if grid is None else grid
        fields = _with_derivatives(fields, design, grid, folds, scores)
        alpha = ops.without_derivatives(alpha, alphas, "The choice of alpha")
    return ops.xp.reshape(alpha, fields["alpha"].shape), fields, made


def _with_derivatives(
    fields: dict[str, Array], design: Design, grid: Array, folds: Folds | None, scores: Scores
) -> dict[str, Array]:
    ops, mse = backend_of(grid), scores.mse / scores.y_unit / scores.y_unit
    xp, inputs = ops.xp, (design, grid)
    moving = {"path": ops.with_derivatives_on_demand(scores.path, derivatives.path, inputs, None)}
    if scores.folds is not None and folds is not None:
        (squares, _, weight), unit = scores.folds, scores.y_unit[:, None, ...]
        values = xp.concat([mse[:, None, ...], squares / weight / unit / unit], axis=1)
        both = ops.with_derivatives_on_demand(
            values, derivatives.fold_errors, (*inputs, folds), None
        )
        moving["mse"], moving["fold_mse"] = both[:, 0, ...], both[:, 1:, ...]
    elif design.model.standardize:
        name = "Leave-one-out with standardize=True"
        moving["mse"] = ops.without_derivatives(mse, inputs, name)
    else:
        moving["mse"] = ops.with_derivatives_on_demand(mse, derivatives.left_out, inputs, mse)
    fields = ops.without_derivatives(fields, inputs, "ridge_cv, but for its errors, path and fit,")
    for name, a in moving.items():
        fields[name] = xp.reshape(xp.astype(a, fields[name].dtype), fields[name].shape)
    return fields


def _score(
    design: Design,
    alphas: Array | None,
    folds: Folds | None,
    layout: Layout,
    rotates: bool,
    made: lean.Shared = None,
) -> Scores:
    if sparse_cv.is_needed(design):
        return sparse_cv.score(
            design, alphas, folds, partial(_score, layout=layout, rotates=rotates)
        )
    settings, easy = (alphas, folds, layout, rotates), lean.start(design, folds, made)
    if easy is None:
        return _score_carefully(design, all_sums(design), *settings)
    sums, p = easy.sums, design.columns
    grid = _spanning(easy.spectrum(), layout.dtype) if alphas is None else alphas
    if (attempt := easy.score(grid)) is None:
        return _score_carefully(design, sums, *settings)
    ((mse, errors, path), trusted), ops = attempt, backend_of(grid)
    term_sd = ops.xp.sqrt(floored(sums.squares[..., :p], 0.0) / sums.mean.weight).mT
    scores = Scores(
        grid, mse, errors, ops.full((mse.shape[0], 1, mse.shape[2]), 1.0, mse), path, term_sd
    )
    return ops.patch(~trusted, scores, _score_carefully, design, sums, *settings)


def _score_carefully(
    design: Design,
    sums: Scatter,
    alphas: Array | None,
    folds: Folds | None,
    layout: Layout,
    rotates: bool,
) -> Scores:
    """Unless it `rotates`, scores that would need that are NaN."""
    alphas = _spanning(_spectrum(design, sums), layout.dtype) if alphas is None else alphas
    training = Training.of(design, sums, alphas)
    scores, doubtful = careful.score(training, sums, alphas, folds)
    if doubtful is not None and rotates and design.penalty is None:
        scores = careful.rescored(training, alphas, folds, scores, doubtful)
    elif doubtful is not None:
        xp = namespace(alphas)
        scores = scores._replace(mse=xp.where(doubtful, xp.nan, scores.mse))
    (mse, errors, path), scaling = scores, training.scaling
    return Scores(alphas, mse, errors, scaling.units.y, path, deviations_of(scaling))


def _spectrum(design: Design, sums: Scatter) -> tuple[Array, Array | None]:
    """The eigenvalues that the penalty meets; if tall, also the squares of varying columns."""
    ops = backend_of(sums.squares)
    xp = ops.xp
    _, (scaling, matrix, _) = Training.of(design, sums, xp.ones_like(sums.mean.weight))
    unit, squares = scaling.metric_unit, None
    if design.is_wide:
        terms = centred_rows(design, scaling).terms / scaling.metric.mT
        terms = terms if design.penalty is None else terms * xp.sign(design.penalty).mT
        matrix = ops.gram(terms.mT)
    elif form := scaling.penalty.form:
        matrix = against_penalty(
            xp.where(scaling.varies & scaling.varies.mT, matrix / unit / unit.mT, 0.0), form
        )
        squares = diagonal(matrix)
    else:
        matrix = matrix / unit / unit.mT
        squares = xp.where(scaling.varies, (scaling.spread / unit) ** 2, 0.0)
    return xp.linalg.eigvalsh(finite(matrix))[..., None], squares


def _spanning(spectrum: tuple[Array, Array | None], dtype: Any) -> Array:
    """The default grid: from well under the least of the `values` to well over the largest."""
    values, squares = spectrum
    xp, top = namespace(values), or_one(largest(values))
    resolved = values > GRAM_NOISE * values.shape[1] * epsilon(top) * top
    least = smallest(xp.where(resolved, values, top))
    if squares is not None:  # a small column's eigenvalue is lost in the rounding of large ones
        least = xp.minimum(smallest(xp.where(squares > 0, squares, least)), least)
    return log_grid(LEAST_SHRINKAGE * least, MOST_SHRINKAGE * top, DEFAULT_ALPHAS, dtype)

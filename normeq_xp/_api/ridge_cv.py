"""`ridge_cv`: from the caller's arguments to a `Selection`."""

from typing import Any

from .._backends import Array, backend_of
from .._backends.tree import arrays_in
from .._inputs.arrays import known_to_fail
from .._inputs.folds import Folds, check_folds
from .._inputs.options import flag
from .._inputs.problem import Problem
from .._inputs.settings import as_grid, check_grid, check_held
from .._selection import derivatives, lean, sparse
from .._selection.ridge import score
from .._selection.ridge_grid import DEFAULT_ALPHAS
from .outcome import reported_fit
from .regression import resumed_fields, solved_fields
from .selection import Selection, raise_if_unscored

UNSCORED_PENALTY = (
    " With penalty=, the least alpha may also be too stiff to solve. Or a penalty matrix may be on "
    "powers of a column so far from zero that they are mere rounding: centre it."
)

UNSCORED_PRODUCTS = (
    " With degree=, products of nearly parallel columns, such as a start time and an end time, may "
    "be mere rounding at the least alphas: give one column and the difference, or larger alphas."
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
        cv: None is leave-one-out: exact, or with `standardize` and over 10,000 entries within 0.1%
            of refitting. Otherwise a number of contiguous folds, a label for each row, a
            scikit-learn splitter, or pairs of training and test row numbers. A fold takes its means
            and scales from its training rows.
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
    sparse.check(problem, alphas, folds)
    alpha, fields, made = _scored(problem, alphas, folds, per_target)
    cause = UNSCORED_PRODUCTS if problem.model.degree > 1 else ""
    raise_if_unscored(problem, alpha, cause if penalty is None else UNSCORED_PENALTY)
    problem = problem._replace(alpha=alpha)
    if made is None or alpha.ndim or backend_of(alpha).may_move(alpha):
        solved = solved_fields(problem)
    else:
        solved = backend_of(alpha).call(resumed_fields, problem, made)
    return Selection._of(fields, {"fit": reported_fit(problem, solved)})


def _scored(problem: Problem, *settings: Any) -> Selected:
    ops = backend_of(problem.X)
    compiles_rotation = ops.compiles and problem.model.degree > 1
    # An eager call can see that no rotation is needed, and so need not compile it.
    if compiles_rotation and not any(map(ops.is_traced, arrays_in((problem, settings)))):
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
    scores = backend_of(design.X).solve_batch(score, design, grid, folds, layout, rotates, made)
    alpha = scores.best_alpha(per_target)
    fields = scores.fields(layout, per_target, alpha)
    if ops.differentiates and any(map(ops.may_move, arrays_in((problem, alphas)))):
        grid = scores.alphas if grid is None else grid
        fields = derivatives.attached(fields, design, grid, folds, scores)
        alpha = ops.without_derivatives(alpha, alphas, "The choice of alpha")
    return ops.xp.reshape(alpha, fields["alpha"].shape), fields, made

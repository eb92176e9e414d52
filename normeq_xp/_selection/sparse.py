"""The scores of `ridge_cv` for a sparse table whose columns are too many for a Gram matrix.

A wide one gives way to its `Span`, which has the same fitted values on every subset of its rows.
With `standardize` that has to be made for each fold, and a table too large for it is iterated on.
"""

from collections.abc import Callable

from .._backends import Array, namespace
from .._backends.sparse import is_sparse
from .._design.design import Design
from .._design.scaling import Scaling
from .._design.scatter import Scatter, all_sums
from .._design.sparse import is_too_large
from .._direct.solution import WORST_OK_ERROR
from .._direct.wide.sparse import Span, moved_near_zero
from .._inputs.folds import Folds
from .._inputs.problem import Problem
from .._inputs.sparse import check_side
from .._iterative import sparse as iteration
from .._numerics.dense import epsilon
from .anchor import allowed_error
from .choice import Scores, deviations_of
from .scores import cross_validate, held_out_errors

Scorer = Callable[[Design, Array | None, Folds | None], Scores]


def is_needed(design: Design) -> bool:
    return design.is_sparse and (design.is_wide or is_too_large(design))


def check(problem: Problem, alphas: Array | None, folds: Folds | None) -> None:
    if not (is_sparse(problem.X) and is_needed(design := problem.design())):
        return
    if alphas is None or folds is None:
        what = "leave-one-out" if folds is None else "the default grid of ridge_cv"
        check_side(problem.X, what, "Give alphas, and cv a number of folds.", may_be_wide=True)
    if folds is None and design.model.standardize:
        raise ValueError(
            "A sparse X with more columns than rows does not combine with both standardize and "
            "leave-one-out. Give cv a number of folds."
        )
    has_metric = design.model.standardize or design.penalty is not None
    if has_metric and alphas is not None and not is_too_large(design) and not alphas.all():
        raise ValueError(
            "A sparse X with more columns than rows does not combine with an alpha of 0 in the "
            "grid and standardize or penalty. Give that alpha a small value."
        )


def score(design: Design, alphas: Array | None, folds: Folds | None, dense: Scorer) -> Scores:
    scaling, is_large = _scaling(design), is_too_large(design)
    y_unit = scaling.units.y
    if not is_large:
        scores = _by_span(design, alphas, None if design.model.standardize else folds, dense)
        alphas, path = scores.alphas, scores.path
        if not design.model.standardize:
            return scores._replace(term_sd=deviations_of(scaling))

    def path_of(rows: Design) -> Array:
        return _iterated(rows, alphas) if is_large else _by_span(rows, alphas, None, dense).path

    def errors_of(train: Design, _: Scatter, test: Design) -> tuple[Array, None]:
        return held_out_errors(test, _scaling(train), y_unit, path_of(train) * y_unit), None

    assert folds is not None  # as `check` has seen
    errors, _ = cross_validate(design, all_sums(design), folds, y_unit, errors_of)
    path = path_of(design) if is_large else path
    return Scores(alphas, errors.mse, errors, y_unit, path, deviations_of(scaling))


def _scaling(design: Design) -> Scaling:
    """With the metric of any alpha above 0."""
    alpha = namespace(design.y).ones((1, 1, 1))
    return Scaling.of(design, alpha)


def _by_span(design: Design, alphas: Array | None, folds: Folds | None, dense: Scorer) -> Scores:
    design = moved_near_zero(design)
    xp, given = namespace(design.y), _scaling(design)
    scaling = given.folded()
    if not scaling.is_valid:  # any dense problem with NaN gets scores of NaN
        nan = xp.full((*design.y.shape[:2], 1), xp.nan)
        return dense(Design(nan, *design[1:4]), alphas, folds)
    span = Span.of(design, scaling, stably=False)
    if (epsilon(scaling.weight) + span.misfit) * span.cond**2 > allowed_error(scaling.weight):
        span = Span.of(design, scaling, stably=True)
    if design.penalty is not None:
        span = _freed(span, design.penalty, scaling.metric / given.metric)
    scores = dense(span.reduced, alphas, folds)
    return scores._replace(path=xp.stack([*map(span.expanded, scores.path[0, :, None])], axis=1))


def _freed(span: Span, factors: Array, folded: Array) -> Span:
    """With factors of 0 again in place of tiny `folded` ones, which would set the default grid."""
    xp, reduced, apart = namespace(factors), span.reduced, span.apart
    is_free, penalty = factors[:, apart, :] == 0, xp.ones_like(reduced.X[:, :1, :].mT)
    back = xp.where(is_free, folded[:, apart, :], 1.0)
    reduced.X[..., : len(apart)] *= back.mT
    span.scales[:, apart, :] *= back
    penalty[:, : len(apart), :] = ~is_free
    return span._replace(reduced=reduced._replace(penalty=penalty))


def _iterated(design: Design, alphas: Array) -> Array:
    path = []
    for alpha in alphas[0, :, :, None, None]:
        parameters, verdict = iteration.solve(design, alpha)
        if verdict.error > WORST_OK_ERROR[design.model.result_bits]:
            raise ValueError(
                f"X is sparse and too large to factor, and the iteration does not converge at "
                f"alpha {alpha.item():g}. Leave the smallest alphas out."
            )
        path.append(parameters.coef)
    return namespace(alphas).stack(path, axis=1)

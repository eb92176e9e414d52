"""Arrays of settings that go with a `Problem`: a number for each problem, or a grid of alphas."""

from math import prod
from typing import Any

from .._backends import Array, backend_of, namespace
from .arrays import as_arrays
from .options import MAX_ELEMENTS, broadcasts, check_not_negative
from .problem import Problem, check_problem

#: A thousand for each of ten decades. No score tells closer ones apart, and each takes its time.
MOST_ALPHAS = 10_000

#: The most numbers in a path and its folds' scores, of which several copies are alive at once.
MOST_HELD = MAX_ELEMENTS // 10


def check_setting(problem: Problem, name: str, value: Any) -> Array | None:
    """A number, or one for each problem, as `(batch, 1, 1)` in the working type."""
    if value is None:
        return None
    xp, batch = namespace(problem.X), problem.layout.batch
    (value,) = as_arrays(**{name: value})
    check_not_negative(name, value)
    if not broadcasts(value.shape, batch):
        raise ValueError(
            f"{name} has shape {tuple(value.shape)}, but must be a number, or broadcast to one "
            f"for each problem: {batch}."
        )
    value = xp.astype(as_arrays(X=problem.X, **{name: value})[1], problem.model.dtype)
    return xp.reshape(xp.broadcast_to(value, batch), (prod(batch), 1, 1))


def check_grid(X: Any, y: Any, alphas: Any, default: int, **options: Any) -> tuple[Problem, Array]:
    """The problem, and `alphas` as a vector beside it, or None for a grid of `default` values."""
    if alphas is None:
        problem = check_problem(X, y, alpha=1.0, counted=True, **options)
    else:
        (alphas,) = as_arrays(alphas=alphas)
        alphas = backend_of(alphas).computed(alphas)
        if alphas.ndim > 1 or 0 in alphas.shape:
            raise ValueError(
                f"alphas has shape {tuple(alphas.shape)}, but must list one or more numbers."
            )
        check_not_negative("alphas", alphas)
        alphas = namespace(alphas).reshape(alphas, (-1,))
        problem = check_problem(X, y, alpha=alphas[0], counted=True, **options)
        alphas, _ = as_arrays(alphas=alphas, alpha=problem.alpha)
    check_held(problem, alphas, default)
    return problem, alphas


def check_held(problem: Problem, alphas: Array | None, default: int, folds: int = 0) -> None:
    """Refuse a grid that is too long, or whose results are too large."""
    count = default if alphas is None else alphas.shape[0]
    if count > MOST_ALPHAS:
        raise ValueError(
            f"alphas has {count:,} values, and the limit is {MOST_ALPHAS:,}. Use fewer alphas."
        )
    size = count * (problem.columns + folds) * prod(problem.layout.batch + problem.layout.targets)
    if size > MOST_HELD:
        raise ValueError(
            f"The path and scores of {count:,} alphas have {size:,} numbers, and the limit is "
            f"{MOST_HELD:,}. Use fewer alphas or folds, or fewer targets at a time."
        )


def as_grid(alphas: Array | None, problem: Problem) -> Array | None:
    """The alphas of `check_grid` as `(batch, A, 1)`, in the working type."""
    if alphas is None:
        return None
    xp, shape = namespace(alphas), (prod(problem.layout.batch), alphas.shape[0], 1)
    return xp.broadcast_to(xp.astype(alphas, problem.model.dtype)[:, None], shape)

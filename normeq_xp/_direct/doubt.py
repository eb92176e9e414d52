"""What the second fits above the ladder share: when none is needed, and how one takes over."""

from collections.abc import Callable
from typing import Any

from .._backends import Array, backend_of, map_arrays, namespace
from .._backends.portable.control import Work
from .._backends.tree import Tree, first_array
from .._design.plane import ENOUGH_DIGITS, Local, Parameters
from .._numerics.dense import epsilon, may_hold
from .solution import Verdict

#: A raw fit is in doubt once its `cond` or its `error` has cost this share of the digits.
DOUBTFUL_DIGITS = 0.4


def is_easy(verdict: Verdict) -> bool:
    """Whether it is plain, without a wait, that every answer and prediction has digits enough."""
    _, cond, error, _ = verdict
    ops, eps = backend_of(error), epsilon(error)
    return ops.reads_freely and not may_hold(ops.pointwise(_is_rough, error, cond, eps))


def _is_rough(xp: Any, error: Array, cond: Array, eps: float) -> Array:
    return xp.logical_not((error <= eps**ENOUGH_DIGITS) & (eps * cond <= eps**ENOUGH_DIGITS))


def patch_uncompiled(needed: Array, current: Tree, work: Work, on_host: Work | None = None) -> Tree:
    """`patch_seldom`, for work that a program which must stand alone goes without."""
    ops = backend_of(needed)
    redo = (lambda a: a, current) if ops.compiles else work
    return ops.patch_seldom(needed, current, redo, on_host or work)


def where_doubted(doubted: Array, current: Tree, redo: Callable[..., Tree], *args: Any) -> Tree:
    """`redo(current, *args)` for each such problem alone. A program without a host goes without."""
    return patch_uncompiled(doubted, current, (_one_by_one, redo, current, *args))


def _one_by_one(redo: Callable[..., Tree], *args: Any) -> Tree:
    like = first_array(args[0])
    if like.shape[0] == 1:
        return redo(*args)
    each = (map_arrays(lambda a, i=i: a[i : i + 1, ...], args) for i in range(like.shape[0]))
    return map_arrays(lambda *a: namespace(like).concat(a), *(redo(*one) for one in each))


def in_place_of(old: Parameters, new: Parameters, degree: int, is_lost: Array) -> Parameters:
    """`new`, with the derivatives of `old`, or NaN for them."""
    ops = backend_of(new.coef)
    constants = new.local, ops.xp.where(is_lost, ops.xp.nan, ops.xp.ones_like(new.intercept))
    moving = ops.with_derivatives(new.by_target, _as_raw, (old, degree), constants)
    return Parameters.of_targets(moving, new.local)


def _as_raw(inputs: tuple[Parameters, int], constants: tuple[Local, Array]) -> tuple[Array, ...]:
    (parameters, degree), (near, slope) = inputs, constants
    return tuple(a * slope for a in parameters.about(near, degree).by_target)

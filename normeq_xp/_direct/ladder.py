"""The default method: a ladder on which each problem pays only for the rung that it needs.

A rung returns an answer and whether its `error` can be trusted. The problems for which it cannot,
or is too large, go by `patch` to the next rung, with what this one has made.

    tall                                      wide
    float32_gram   on large NumPy tables      wide.lean     on small ridge problems
    lean           Cholesky, plain products   wide.refine   Cholesky of the rows, plain products
    lean           the same, finer products   wide.refine   the same factor, exact products
    precise        exact products; an SVD     precise       an SVD, exact products

A wide problem with free columns starts from `wide.free`, which calls the others. A program that JAX
compiles for the CPU holds only the first rung, and leaves the rest to NumPy by `patch_seldom`.

The first costs `m p²`, or `m² p` if wide, and the last several times that. Only bad values and
overflow leave it without an answer. Past `cond` 1e12 the error grows, and says so.
"""

from collections.abc import Callable
from functools import partial
from math import nan
from typing import Any

from .._backends import Array, backend_of
from .._design.design import Design
from .._numerics.dense import may_hold
from . import float32_gram, lean, precise, widened
from .convergence import has_float64, tolerance_at
from .solution import Solution
from .wide import free, refine
from .wide import lean as wide_lean

#: From a design, alpha and what the rung below made, to `(solution, trusted, made)`. The last rung
#: has nothing above it, and returns the solution alone.
Rung = Callable[[Design, Array, Any], Any]


def solve(design: Design, alpha: Array, *, keeps_factor: bool = True) -> Solution:
    """Unless it `keeps_factor`, the solution's `inverse` may be too rough to use."""
    if free.is_worth_trying(design, alpha):
        return resume(design, alpha, None)
    rungs = _rungs_for(design, alpha)
    if not keeps_factor and float32_gram.is_worth_trying(design, alpha):
        rungs = float32_gram.solve, *rungs
    return _climb(rungs, design, alpha, None)


def resume(design: Design, alpha: Array, made: Any) -> Solution:
    """From what the first rung would make before it looks at alpha."""
    if free.is_worth_trying(design, alpha):
        return free.solve(solve, partial(precise.solve_wide, _=None), design, alpha, made)
    if design.penalty is not None and may_hold(alpha * design.penalty == 0):
        made = None  # its kernel is not that of this problem's metric
    return _climb(_rungs_for(design, alpha), design, alpha, made)


def solve_if_easy(design: Design, alpha: Array) -> Solution:
    """By the first rung alone. What that cannot certify gets NaN."""
    solution, trusted, _ = _rungs_for(design, alpha)[0](design, alpha, None)
    error = solution.verdict.error
    certified = trusted & (error <= tolerance_at(design, solution.verdict.cond))
    return Solution.with_error(solution, backend_of(alpha).xp.where(certified, error, nan))


def solve_fully(design: Design, alpha: Array) -> Solution:
    """By the last rung alone, and to all the digits that it can reach."""
    return (precise.solve_wide if design.is_wide else precise.solve_tall)(design, alpha, None, 0.0)


def _rungs_for(design: Design, alpha: Array) -> tuple[Rung, ...]:
    if not design.is_wide:
        finely = (lean.solve_finely,) if lean.gains_from_fine_rung(design, alpha) else ()
        return lean.solve, *finely, precise.solve_tall
    # In float32, plain products with a trusted factor seldom miss the tolerance.
    between = (refine.solve_precisely,) if has_float64(alpha) else ()
    first = (wide_lean.solve,) if wide_lean.is_worth_trying(design) else ()
    return *first, refine.solve_plainly, *between, precise.solve_wide


def _has_failed(xp: Any, trusted: Array, error: Array, tolerance: Array | float) -> Array:
    return xp.logical_not(trusted & (error <= tolerance))


def _climb(rungs: tuple[Rung, ...], design: Design, alpha: Array, below: Any) -> Solution:
    if len(rungs) == 1:
        return rungs[0](design, alpha, below)  # type: ignore[no-any-return]
    solution, trusted, made = rungs[0](design, alpha, below)
    ops, higher = backend_of(alpha), partial(_climb, rungs[1:])
    _, cond, error, _ = solution.verdict
    failed = ops.pointwise(_has_failed, trusted, error, tolerance_at(design, cond))
    # Raw powers need the digits of their coefficients that rounding to float32 would take.
    if design.model.degree > 1 and not has_float64(alpha):
        return ops.patch(failed, solution, higher, design, alpha, made)  # type: ignore[no-any-return]
    redo = higher, design, alpha, made
    on_host = redo if has_float64(alpha) else (_in_float64, design, alpha)
    return ops.patch_seldom(failed, solution, redo, on_host)  # type: ignore[no-any-return]


def _in_float64(design: Design, alpha: Array) -> Solution:
    return widened.solve(partial(resume, made=None), design, alpha)

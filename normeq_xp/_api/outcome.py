"""From a solver's arrays to the fields of a fit, and from a failure to an error or a warning.

Nothing is reported under tracing, and nothing is raised for a batch: `ok` tells which have failed.
"""

from collections.abc import Callable
from math import inf, nan
from typing import Any

from .._backends import Array, backend_of, namespace
from .._design.plane import Local, Parameters
from .._direct.solution import WORST_OK_ERROR, Answer
from .._errors import AccuracyWarning, ConvergenceWarning, SingularError, warn
from .._inputs.arrays import known_to_fail
from .._inputs.diagnose import raise_for_bad_values, raise_for_no_answer
from .._inputs.problem import Problem
from .._numerics.dense import everywhere
from .results import Fit


def linear_fields(parameters: Parameters, problem: Problem) -> tuple[dict[str, Any], Array]:
    """Those of any fit, in the caller's shapes; and whether the caller's float type holds them."""
    (coef, intercept, local), layout, base = parameters, problem.layout, problem.y_base
    xp = namespace(coef)
    if base:
        intercept, level = (a + base.low + base.high for a in (intercept, local.level))
        local = local._replace(level=level)
    # A coefficient that is not finite leaves no intercept either, unless it overflows only here.
    if is_narrowed := coef.dtype != layout.dtype:
        coef, intercept = layout.rounded(coef), layout.rounded(intercept)
    representable = xp.isfinite(intercept)
    if is_narrowed or problem.model.degree > 1 or layout.targets:
        representable = everywhere(representable & xp.isfinite(coef))
    return {
        "coef": layout.coefficients(coef),
        "intercept": layout.per_target(intercept),
        "_local": Local(*[a if a is None else layout.unstacked(a) for a in local]),
    }, representable


def fit_fields(answer: Answer, problem: Problem) -> dict[str, Array]:
    """The arrays of a `Fit`."""
    (parameters, (rank, cond, error, factorisation)), layout = answer, problem.layout
    ops = backend_of(error)
    xp = ops.xp
    fields, representable = linear_fields(parameters, problem)
    error = layout.rounded(ops.pointwise(_reported, error, problem.model.result_eps, representable))
    cond, error = ops.without_derivatives(
        (layout.rounded(cond), error), parameters.coef, "A fit's cond or error"
    )
    error = layout.per_problem(error)
    return fields | {
        "ok": error <= WORST_OK_ERROR[problem.result_bits],
        "rank": layout.per_problem(xp.astype(rank, xp.int32)),
        "cond": layout.per_problem(cond),
        "error": error,
        "factorisation": layout.per_problem(xp.astype(factorisation, xp.int32)),
    }


def _reported(xp: Any, error: Array, eps: float, representable: Array) -> Array:
    # An estimate is relative to the answer found, so it bounds nothing once it reaches 1.
    return xp.where(representable, xp.where(error < 1, error + eps, inf), nan)


def reported_fit(problem: Problem, fields: dict[str, Array], method: str = "auto") -> Fit:
    fit = Fit._of(fields, problem.labels())
    report_direct(problem, method, fit.ok, fit.error)
    return fit


def report_direct(problem: Problem, method: str, ok: Array, error: Array) -> None:
    """Raise if a lone problem has no answer, and warn of any other failure."""
    if not known_to_fail(ok):
        return
    error = backend_of(error).stop_gradient(error)  # PyTorch warns if a number has a gradient
    if problem.layout.batch:
        warn(batch_failure(ok), AccuracyWarning)
    elif not namespace(error).isnan(error):
        harm = f"a relative error of {float(error):.1g}" if error < 1 else "no correct digit"
        cure = "add a penalty" if problem.penalty is None else "bring alpha nearer the data's scale"
        remedy = f"Drop nearly dependent columns, or {cure}."
        warn(
            f"The fit may have {harm}, because the problem is ill-conditioned. "
            + (remedy if method == "auto" else 'Use method="auto".'),
            AccuracyWarning,
        )
    elif method in ("auto", "svd"):
        raise_for_no_answer(problem)
    else:
        raise_for_bad_values(problem)
        raise SingularError(
            f"The problem is singular to method={method!r}: it has dependent, or nearly "
            'dependent, columns or rows. Use method="auto", which gives the least-norm solution.'
        )


def report_batch(ok: Array) -> None:
    if known_to_fail(ok):
        warn(batch_failure(ok), AccuracyWarning)


def report_iterative(
    problem: Problem, ok: Array, sound: Array, tol: Array | float | None, why: Callable[[], str]
) -> None:
    """Raise if a lone problem's data are not `sound`. Otherwise warn `why`, unless `tol` is 0."""
    if not known_to_fail(ok):
        return
    if not problem.layout.batch and known_to_fail(sound):
        raise_for_no_answer(problem)
    if tol is None or known_to_fail(sound & (tol == 0)):
        warn(batch_failure(ok) if problem.layout.batch else why(), ConvergenceWarning)


def batch_failure(ok: Array) -> str:
    xp = namespace(ok)
    return (
        f"{int(xp.sum(xp.astype(~ok, xp.int32)))} of the problems in this batch failed: each has "
        "ok false, and NaN coefficients if it has no answer. Fit one alone to learn the cause."
    )

"""`lstsq`: NumPy's interface to the same solvers."""

from contextlib import suppress
from functools import cache
from math import inf
from typing import Any

from .._backends import Array, backend_of, host, namespace
from .._design.design import Design
from .._direct import methods, truncated
from .._direct.derivative import differentiable
from .._direct.solution import Solution
from .._inputs.arrays import as_arrays, float_type, known_shape
from .._inputs.frames import check_aligned
from .._inputs.options import check_choice
from .._inputs.problem import Problem, check_problem, scalar_if_empty
from .._numerics.dense import singular_values, total
from .outcome import fit_fields, report_direct


def lstsq(
    a: Any, b: Any, rcond: float | None = None, *, method: str = "auto"
) -> tuple[Array, Array, Array, Array]:
    """The `x` of least norm that minimises `|b - a @ x|`, as in `numpy.linalg.lstsq`.

    Args:
        a: `(..., m, p)`, real or complex. Leading dimensions are separate problems.
        b: `(..., m)` or `(..., m, k)`. Failing that, its leading dimensions and those of `a` are
            broadcast, and it is read as `(..., m, k)` if it can be.
        rcond: drop the singular values of `a` under this share of the largest; outside (0, 1) it
            means eps. None drops only what rounding explains, whatever the units of the columns.
        method: as in `ols`.

    Returns:
        `x`, `(..., p)` or `(..., p, k)`; the squared residual norms, `(..., 1)` or `(..., k)`,
        which unlike NumPy's are never empty; the rank, `(...)`; and the singular values of `a`,
        `(..., min(m, p))`, good to 1e-8 of the largest.

    Raises:
        numpy.linalg.LinAlgError: if the rows of `a` and `b` do not match.

    >>> x, residuals, rank, singular_values = nq.lstsq([[1, 0], [0, 2], [0, 0]], [1, 4, 3])
    >>> x, residuals, int(rank), singular_values
    (array([1., 2.]), array([9.]), 2, array([2., 1.]))
    """
    check_choice("method", method, methods.METHODS)
    if rcond is not None and method not in ("auto", "svd"):
        raise ValueError(f"rcond truncates an SVD, so it cannot be used with method={method!r}.")
    check_aligned(a=a, b=b)
    given = a, b
    a, b = as_arrays(a=a, b=b, allow_complex=True)
    leading = a.shape[:-1] or a.shape
    if leading not in (b.shape, b.shape[:-1]) and inf not in known_shape((*leading, *b.shape)):
        given = a, b = _broadcast(a, b)
    if a.ndim > 1 and (0 in a.shape or 0 in b.shape):
        return _solve_empty(a, b, rcond, method)
    if _is_complex(a) or _is_complex(b):
        return _solve_complex(a, b, rcond, method)
    problem = check_problem(*given, intercept=False, arguments=("a", "b"))
    if rcond is not None:
        rcond = float(rcond) if 0 < rcond < 1 else problem.model.result_eps / 2  # as in LAPACK
    fields, residuals, values = backend_of(a).call(_solve, problem, rcond, method)
    report_direct(problem, method, fields["ok"], fields["error"])
    return fields["coef"], residuals, fields["rank"], values


def _broadcast(a: Array, b: Array) -> tuple[Array, Array]:
    """With the same leading dimensions."""
    xp, shapes = namespace(a), f"a has shape {tuple(a.shape)} and b has shape {tuple(b.shape)}"
    a = a[:, None] if a.ndim == 1 else a
    for own in (tuple(b.shape[-n:]) for n in (2, 1) if b.ndim >= n and a.ndim):
        if own[0] == a.shape[-2]:
            with suppress(ValueError):
                batch = host.xp.broadcast_shapes(a.shape[:-2], b.shape[: -len(own)])
                return xp.broadcast_to(a, (*batch, *a.shape[-2:])), xp.broadcast_to(b, batch + own)
    raise host.xp.linalg.LinAlgError(
        f"Incompatible dimensions: {shapes}, but their rows must match, and any leading dimensions "
        "must broadcast."
    )


def _solve_empty(
    a: Array, b: Array, rcond: float | None, method: str
) -> tuple[Array, Array, Array, Array]:
    """With no problems, rows, columns or targets, `x` is zero and the residual is `b`."""
    xp, (*batch, m, p), real = namespace(a), a.shape, float_type(a, b)
    targets, device = b.shape[a.ndim - 1 :], backend_of(a).device(a)
    dtype = _complex_type(a, b) if _is_complex(a) or _is_complex(b) else real
    sizes = xp.abs(xp.astype(b if targets else b[..., None], dtype))
    if 0 in a.shape:
        rank = xp.zeros(tuple(batch), dtype=xp.int32, device=device)
        values = xp.zeros((*batch, min(m, p)), dtype=real, device=device)
    else:
        _, _, rank, values = lstsq(a, xp.astype(a[..., 0], dtype), rcond, method=method)
    x = xp.zeros((*batch, p, *targets), dtype=dtype, device=device)
    return x, xp.sum(sizes * sizes, axis=-2), scalar_if_empty(rank), values


def _is_complex(a: Array) -> bool:
    return _is_complex_type(namespace(a), a.dtype)


@cache
def _is_complex_type(xp: Any, dtype: Any) -> bool:
    return bool(xp.isdtype(dtype, "complex floating"))


def _complex_type(a: Array, b: Array) -> Any:
    xp = namespace(a)
    return xp.complex64 if float_type(a, b) == xp.float32 else xp.complex128


def _solve(
    problem: Problem, rcond: float | None, method: str
) -> tuple[dict[str, Array], Array, Array]:
    design, zero, layout = problem.design(), problem.stacked_alpha(), problem.layout
    ops = backend_of(zero)
    xp = ops.xp
    solution, _ = ops.solve_batch(methods.solve, design, zero, method)
    if rcond is not None:
        # Where both rules keep every direction, the refined answer is the same, only better.
        values = singular_values(solution.inverse.root)
        complete = (solution.verdict.rank == values.shape[-1]) & (
            values[..., -1:] > rcond * values[..., :1]
        )
        solution = ops.solve_batch(_truncate, design, zero + rcond, solution, ~complete)
    answer = solution.answer(design, differentiable(design, None, zero, solution))
    coef = answer.parameters.coef
    residuals = ops.solve_batch(_fold_squared_residuals, design, coef)
    residuals = ops.with_derivatives(residuals, _squared_residuals, (design, coef), None)
    values = xp.where(xp.isnan(solution.verdict.error), xp.nan, solution.singular_values())
    values = ops.without_derivatives(values, design.X, "lstsq's array of singular values")
    residuals, values = (layout.unstacked(layout.rounded(a[:, 0, :])) for a in (residuals, values))
    return fit_fields(answer, problem), residuals, values


def _squared_residuals(inputs: tuple[Design, Array], _: None = None) -> Array:
    rows, coef = inputs
    terms, y, weights = rows.block()
    squares = (y - terms @ coef) ** 2
    return total(squares if weights is None else squares * weights)


def _fold_squared_residuals(design: Design, coef: Array) -> Array:
    return design.sum(lambda rows: _squared_residuals((rows, coef)))


def _truncate(design: Design, rcond: Array, solution: Solution, needed: Array) -> Solution:
    return backend_of(rcond).patch(needed, solution, truncated.solve, design, rcond)


def _solve_complex(
    a: Array, b: Array, rcond: float | None, method: str
) -> tuple[Array, Array, Array, Array]:
    """As the real problem of twice the size, which has each singular value twice."""
    xp, dtype = namespace(a), _complex_type(a, b)
    a, b = xp.astype(a, dtype), xp.astype(b, dtype)
    a = a[:, None] if a.ndim == 1 else a
    rows = a.ndim - 2
    upper = xp.concat([xp.real(a), -xp.imag(a)], axis=-1)
    lower = xp.concat([xp.imag(a), xp.real(a)], axis=-1)
    stacked = xp.concat([upper, lower], axis=rows), xp.concat([xp.real(b), xp.imag(b)], axis=rows)
    x, residuals, rank, values = lstsq(*stacked, rcond, method=method)
    x, p = xp.moveaxis(xp.astype(x, dtype), rows, 0), a.shape[-1]
    return (
        xp.moveaxis(x[:p, ...] + 1j * x[p:, ...], 0, rows),
        residuals,
        rank // 2,
        values[..., ::2],
    )

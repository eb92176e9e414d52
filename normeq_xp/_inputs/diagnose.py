"""Name the bad value that left a problem without an answer.

Solvers notice bad values in their sums at no cost, so the rows are searched only after a failure.
"""

from typing import NoReturn

from .._backends import Array, backend_of, map_arrays, namespace
from .._design.design import Design
from .frames import Names, listed
from .options import NO_WEIGHT
from .problem import Problem


def raise_for_bad_values(problem: Problem) -> None:
    """Raise for NaN, infinity, negative weights or no weight. Return if there is none."""
    design, layout = problem.design(), problem.layout
    (x_name, y_name), target_names = layout.arguments, layout.target_names
    ops = backend_of(design.X)
    found = ops.call(_find_faults, map_arrays(ops.stop_gradient, design))
    in_x, in_y, in_weights, negative, positive = found
    xp = namespace(in_x)
    advice = "Drop those rows, or fill the values in."
    if xp.any(in_x):
        where = _columns(in_x, layout.feature_names)
        raise ValueError(f"{x_name} has NaN or inf in {where}. {advice}")
    if xp.any(in_y):
        where = f" in {_columns(in_y, target_names)}" if target_names or in_y.shape[0] > 1 else ""
        raise ValueError(f"{y_name} has NaN or inf{where}. {advice}")
    if xp.any(in_weights):
        raise ValueError(f"weights has NaN or inf. {advice}")
    if xp.any(negative):
        raise ValueError("weights has negative values. Each must be zero or more.")
    if not xp.any(positive):
        raise ValueError(NO_WEIGHT)


def raise_for_no_answer(problem: Problem) -> NoReturn:
    """For a solver that takes any problem, and so fails only on bad values or by overflow."""
    raise_for_bad_values(problem)
    x_name = problem.layout.arguments[0]
    raise ValueError(f"The coefficients, or powers of {x_name}, overflow. Rescale the data.")


def _find_faults(design: Design) -> tuple[Array, ...]:
    def kernel(rows: Design) -> tuple[Array, ...]:
        xp = namespace(rows.X)
        X, y = (xp.astype(a, rows.model.dtype) for a in (rows.X, rows.y))
        weights = (
            xp.ones_like(y[..., :1]) if rows.weights is None else xp.astype(rows.weights, y.dtype)
        )
        faults = ~xp.isfinite(X), ~xp.isfinite(y), ~xp.isfinite(weights), weights < 0, weights > 0
        return tuple(xp.any(fault, axis=(0, 1)) for fault in faults)

    return design.fold(kernel, lambda a, b: map_arrays(lambda u, v: u | v, a, b))


def _columns(marked: Array, names: Names | None) -> str:
    places = backend_of(marked).to_host(marked).nonzero()[0].tolist()
    labels = [names[i] for i in places] if names else places
    return f"column{'s' * (len(labels) > 1)} {listed(labels)}"

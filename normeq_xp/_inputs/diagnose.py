"""Name the bad value that left a problem without an answer.

Solvers notice bad values in their sums at no cost, so the rows are searched only after a failure.
"""

from .._backends import Array, backend_of, map_arrays, namespace
from .._rows.table import Table
from .frames import Names, listed
from .problem import Problem


def raise_for_bad_values(
    problem: Problem, feature_names: Names | None, names: tuple[str, str] = ("X", "y")
) -> None:
    """Raise for NaN, infinity, negative weights or no weight. Return if there is none."""
    table, target_names = problem.table(), problem.layout.target_names
    ops = backend_of(table.X)
    found = ops.call(_find_faults, map_arrays(ops.stop_gradient, table))
    in_x, in_y, in_weights, negative, positive = found
    xp = namespace(in_x)
    advice = "Drop those rows, or fill the values in."
    if xp.any(in_x):
        raise ValueError(f"{names[0]} has NaN or inf in {_columns(in_x, feature_names)}. {advice}")
    if xp.any(in_y):
        where = f" in {_columns(in_y, target_names)}" if target_names or in_y.shape[0] > 1 else ""
        raise ValueError(f"{names[1]} has NaN or inf{where}. {advice}")
    if xp.any(in_weights):
        raise ValueError(f"weights has NaN or inf. {advice}")
    if xp.any(negative):
        raise ValueError("weights has negative values. Each must be zero or more.")
    if not xp.any(positive):
        raise ValueError("weights are all zero, so no rows are left.")


def _find_faults(table: Table) -> tuple[Array, ...]:
    def kernel(rows: Table) -> tuple[Array, ...]:
        xp = namespace(rows.X)
        X, y = (xp.astype(a, rows.model.dtype) for a in (rows.X, rows.y))
        weights = (
            xp.ones_like(y[..., :1]) if rows.weights is None else xp.astype(rows.weights, y.dtype)
        )
        faults = ~xp.isfinite(X), ~xp.isfinite(y), ~xp.isfinite(weights), weights < 0, weights > 0
        return tuple(xp.any(fault, axis=(0, 1)) for fault in faults)

    return table.fold(kernel, lambda a, b: map_arrays(lambda u, v: u | v, a, b))


def _columns(marked: Array, names: Names | None) -> str:
    places = backend_of(marked).to_host(marked).nonzero()[0].tolist()
    labels = [names[i] for i in places] if names else places
    return f"column{'s' * (len(labels) > 1)} {listed(labels)}"

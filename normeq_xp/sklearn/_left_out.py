"""The leave-one-out residual of each row, for scores other than their mean square."""

from typing import Any

from .._api.regression import ridge
from .._backends import Array, backend_of, host
from .._design.design import Design
from .._inputs.arrays import to_host
from .._inputs.problem import Problem
from .._inputs.settings import as_grid, check_grid
from .._selection.anchor import Anchor, Training, interpolates
from .._selection.leave_one_out import WIDEST_GAP
from .._selection.ridge_path import along_grid
from .._selection.scores import misfits

#: A row is refitted if its leverage is this near 1, which leaves the formula ten digits or so.
LEAST_GAP = WIDEST_GAP**2


def left_out_residuals(X: Any, y: Any, alphas: Any, *, weights: Any, intercept: bool) -> Array:
    """Of ridge on one table, `(n_alphas, m, k)`, on the host. They are not weighted."""
    problem, alphas = check_grid(X, y, alphas, 0, weights=weights, intercept=intercept)
    found = backend_of(problem.X).call(_by_formula, problem, alphas)
    np, (residuals, is_sound) = host.xp, (to_host(a)[0] for a in found)
    residuals, rows = residuals.copy(), np.arange(residuals.shape[1])
    for place, row in np.argwhere(is_sound[..., 0] == 0):
        others = (rows != row) * (1.0 if weights is None else to_host(weights))
        fit = ridge(X, y, alphas[int(place)], weights=others, intercept=intercept)
        residuals[place, row] = to_host(y)[row] - to_host(fit.predict(X))[row]
    return residuals


def _by_formula(problem: Problem, alphas: Array) -> tuple[Array, ...]:
    design, grid = problem.design(), as_grid(alphas, problem)
    holder, (_, m, k) = backend_of(design.X), design.y.shape
    training = Training.of_rows(design, grid)
    xp, scaling = backend_of(grid).xp, training.scaling
    to_mean = float(design.model.intercept) * scaling.units.row**2 / scaling.weight

    def evaluate(anchor: Anchor, alphas: Array) -> tuple[Array, ...]:
        exact, filters = interpolates(design, anchor), anchor.filters(alphas)

        def kernel(rows: Design) -> tuple[Array, Array]:
            (terms, y, weights), (mean, low) = rows.block().with_weights(), scaling.column_means
            whitened = (terms - mean - low) @ anchor.basis
            y = (y - scaling.y_mean.high / scaling.units.y) - scaling.y_mean.low / scaling.units.y

            def parts(shares: Array, y: Array) -> tuple[Array, Array]:
                leverages = weights * (whitened * whitened) @ shares.mT
                return misfits(whitened, anchor.coordinates(shares), y), leverages[..., None]

            misfit, leverages = parts(filters, y)
            gaps = 1 - (weights * to_mean)[..., None] - leverages
            # If the anchor interpolates, alpha cancels from the ratio, and nothing is subtracted.
            removed, exact_gaps = parts(anchor.stiffness * filters, 0 * y)
            cancels = (exact & (weights > 0))[..., None]
            residuals = xp.where(cancels, removed / exact_gaps, -misfit / gaps)
            return residuals, xp.astype(cancels | (gaps > LEAST_GAP), y.dtype)

        found = holder.computed(design.map(kernel, design.columns + alphas.shape[1] * k))
        return tuple(xp.moveaxis(a, 1, 2) for a in found)

    return along_grid(training, grid, evaluate, [(m, k), (m, 1)])

"""Smooth a noisy curve with many splines and a penalty on their roughness, chosen by leave-one-out.

Second differences leave straight lines free. So a stiff penalty gives the best line, and not zero.
"""

import numpy as np
from scipy.interpolate import BSpline

import normeq_xp as nq

SPLINES, NOISE = 40, 0.3


def curve(x):
    return np.sin(12 * x) * np.exp(-2 * x) + x


def basis(x):
    """Cubic B-splines on even knots over [0, 1]. They sum to 1, so they need no intercept."""
    knots = np.arange(-3, SPLINES + 1) / (SPLINES - 3)
    return BSpline.design_matrix(x, knots, 3).toarray()


def smooth(x, y):
    differences = np.diff(np.eye(SPLINES), 2, axis=0)
    return nq.ridge_cv(basis(x), y, penalty=differences.T @ differences, intercept=False)


def distances(points=300):
    """The alpha chosen, and how far the smooth fit and the unpenalised one are from the curve."""
    rng, grid = np.random.default_rng(0), np.linspace(0, 1, 500)
    x = rng.uniform(0, 1, points)
    y = curve(x) + NOISE * rng.normal(size=points)
    selection = smooth(x, y)
    fits = selection.fit, nq.ols(basis(x), y, intercept=False)
    return selection.alpha, *(nq.rmse(curve(grid), fit.predict(basis(grid))) for fit in fits)


if __name__ == "__main__":
    alpha, smoothed, rough = distances()
    print(f"Leave-one-out chose alpha = {alpha:.3g}.")
    print(f"The fit is {smoothed:.3f} from the true curve, and {rough:.3f} without the penalty.")

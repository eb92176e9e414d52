"""Write the NIST table and the plot of digits against condition number into docs/accuracy.md.

NORMEQ_REFERENCE_DATA=FOLDER python -m benchmarks.accuracy
"""

import os
import re
from importlib.metadata import version
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np
import scipy.linalg
from sklearn.linear_model import LinearRegression
from statsmodels.regression.linear_model import OLS

import normeq_xp as nq
from tests import exact, nist, problems

from .harness import OURS
from .results import markdown

DOCS = Path(__file__).parent.parent / "docs"
CONDITION_NUMBERS = 10.0 ** np.arange(14)
SHAPE, TRIALS = (100, 8), 5


def given_ones(solve):
    def fit(X, y, intercept):
        params = np.asarray(solve(np.c_[np.ones(len(X)), X] if intercept else X, y))
        return (params[1:], params[0]) if intercept else (params, 0.0)

    return fit


def ours(X, y, intercept, degree=1):
    fit = nq.ols(X, y, intercept=intercept, degree=degree)
    return fit.coef, fit.intercept


def scikit_learn(X, y, intercept):
    model = LinearRegression(fit_intercept=intercept).fit(X, y)
    return model.coef_, model.intercept_


SOLVERS = {
    OURS: ours,
    "SciPy gelsy": given_ones(lambda A, y: scipy.linalg.lstsq(A, y, lapack_driver="gelsy")[0]),
    "NumPy": given_ones(lambda A, y: np.linalg.lstsq(A, y)[0]),
    "JAX": given_ones(lambda A, y: jax.numpy.linalg.lstsq(A, y)[0]),
    "statsmodels": given_ones(lambda A, y: OLS(y, A).fit().params),
    "textbook": given_ones(
        lambda A, y: scipy.linalg.lu_solve(scipy.linalg.lu_factor(A.T @ A), A.T @ y)
    ),
    "scikit-learn": scikit_learn,
}


def nist_table(folder):
    rows = {}
    for name, p in nist.load(folder).items():
        fits = [solve(p.design, p.y, p.intercept) for solve in SOLVERS.values()]
        rows[name] = [p.digits(*fit) for fit in [ours(p.x, p.y, p.intercept, p.degree), *fits]]
    rows["**Mean**"] = np.mean(list(rows.values()), axis=0)
    cells = [[name, *(f"{digits:.1f}" for digits in row)] for name, row in rows.items()]
    return markdown(["Problem", f"{OURS}, `degree=`", *SOLVERS], cells)


def median_digits(cond, residual):
    rng, found = np.random.default_rng(0), []
    for _ in range(TRIALS):
        X, y = problems.conditioned(rng, *SHAPE, cond, residual)
        truth, norms = exact.ridge(X, y).coef[:, 0].astype(float), X.std(axis=0)
        misses = [norms * (solve(X, y, True)[0] - truth) for solve in SOLVERS.values()]
        found.append(np.linalg.norm(misses, axis=1) / np.linalg.norm(norms * truth))
    return -np.log10(np.clip(np.median(np.nan_to_num(found, nan=1), axis=0), 1e-16, 1))


def plot(path):
    figure, panels = plt.subplots(1, 2, figsize=(9, 3.4), sharey=True, layout="constrained")
    for ax, (title, residual) in zip(panels, [("Exact fit", 0), ("Noisy fit", 1)], strict=True):
        digits = np.array([median_digits(cond, residual) for cond in CONDITION_NUMBERS])
        for name, line in zip(SOLVERS, digits.T, strict=True):
            style = {"color": "black", "linewidth": 2.5} if name == OURS else {"linewidth": 1}
            ax.semilogx(CONDITION_NUMBERS, line, label=name, **style)
        ax.set(title=title, xlabel="condition number", ylim=(-0.5, 16.5))
        ax.grid(alpha=0.3)
    panels[0].set_ylabel("correct digits")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.savefig(path, dpi=100)


def main():
    jax.config.update("jax_enable_x64", True)
    table = nist_table(Path(os.environ["NORMEQ_REFERENCE_DATA"]))
    peers = "numpy", "scipy", "jax", "statsmodels", "scikit-learn"
    versions = ", ".join(f"{name} {version(name)}" for name in peers)
    page = DOCS / "accuracy.md"
    region = f"<!-- nist -->\n{table}\n\nWith {versions}.\n<!-- end -->"
    text = re.sub(r"(?s)<!-- nist -->.*?<!-- end -->", region, page.read_text("utf-8"))
    page.write_text(text, "utf-8")
    plot(DOCS / "img" / "digits.png")


if __name__ == "__main__":
    main()

"""Write one pickle of each kind with the installed release: `python write.py FOLDER`.

Each format version has a folder here, written once, by the release that introduced it.
"""

import pickle
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import normeq_xp as nq
from normeq_xp import sklearn as estimators

ROW = np.arange(12.0)
X = pd.DataFrame({"a": ROW + 20, "b": ROW**2 % 7})
y = pd.Series(ROW % 5 + 2 * X.b, name="y")
Y = pd.DataFrame({"u": y, "v": ROW % 3})
WEIGHTS = 1 + ROW % 3

#: Summaries and `partial_fit` have seen the rows before this one.
SEEN = 8

MAKERS = {
    "fit": lambda: nq.ridge(X, y, 0.5, degree=2),
    "iterative_fit": lambda: nq.lasso(X, Y, 0.1),
    "batch": lambda: nq.ols(np.stack([X, X * X]), np.stack([y, y])),
    "selection": lambda: nq.ridge_cv(X, y, [0.1, 10.0], cv=3),
    "summary": lambda: nq.summary(X, y, degree=2),
    "robust_summary": lambda: nq.summary(X, Y, cov="HC3", weights=WEIGHTS),
    "moments": lambda: nq.Moments.of(X[:SEEN], Y[:SEEN]),
    "expanded_moments": lambda: nq.Moments.of(X[:SEEN], y[:SEEN], degree=2),
    "scaler": lambda: nq.Scaler.of(X),
    "dataset": lambda: type(nq.load_boston())(X.to_numpy(), y.to_numpy(), ("a", "b")),
    "linear_regression": lambda: estimators.LinearRegression().fit(X, y),
    "ridge": lambda: estimators.Ridge(0.5).fit(X, Y),
    "ridge_cv": lambda: estimators.RidgeCV().fit(X, y),
    "lasso": lambda: estimators.Lasso(0.1).fit(X, y),
    "partial_fit": lambda: estimators.Ridge(0.5).partial_fit(X[:SEEN], y[:SEEN]),
}

#: What versions 0 and 1 did not have.
GROUPS = np.array([*"pqr"] * 4)
SINCE_VERSION_2 = {
    "grouped": lambda: nq.grouped(X, y, GROUPS),
    "panel_summary": lambda: nq.summary(X, y, cov="cluster", groups=ROW // 2, absorb=GROUPS),
    "wald_test": lambda: nq.summary(X, y).wald("a"),
    "elastic_net": lambda: estimators.ElasticNet(0.1).fit(X, y),
    "lasso_cv": lambda: estimators.LassoCV(alphas=[0.1, 1.0], cv=3).fit(X, y),
    "elastic_net_cv": lambda: estimators.ElasticNetCV(alphas=[0.1, 1.0], cv=3).fit(X, y),
}

if __name__ == "__main__":
    for name, make in (MAKERS | SINCE_VERSION_2).items():
        Path(sys.argv[1], f"{name}.pickle").write_bytes(pickle.dumps(make()))

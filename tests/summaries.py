"""statsmodels' figures under the names of a `Summary`, and a sample to compare them on."""

import numpy as np
import statsmodels.api as sm
from numpy.testing import assert_allclose
from statsmodels.stats.diagnostic import het_breuschpagan
from statsmodels.stats.stattools import durbin_watson, jarque_bera

from .libraries import to_numpy


def make_sample():
    """30 rows of unequal scale and variance, and a weight for each."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30, 3)) * [1, 10, 0.1] + [0, 50, 1]
    y = 2 + X @ [1, -0.2, 5] + rng.normal(size=30) * (1 + abs(X[:, 0]))
    return X, y, rng.uniform(0.5, 4, size=30)


def peer(X, y, weights=1.0, cov="classical", intercept=True):
    model = sm.WLS(y, sm.add_constant(X, has_constant="add") if intercept else X, weights)
    return model.fit(cov_type="nonrobust" if cov == "classical" else cov, use_t=True)


def peer_figures(theirs):
    """What statsmodels says, under our names."""
    model = theirs.model
    influence = sm.OLS(model.wendog, model.wexog).fit().get_influence()
    columns = model.exog if model.k_constant else sm.add_constant(model.exog)
    breusch_pagan = het_breuschpagan(theirs.wresid, columns)
    normality = jarque_bera(theirs.wresid)
    same = ["params", "tvalues", "pvalues", "f_pvalue", "aic", "bic", "df_model", "df_resid"]
    return {name: getattr(theirs, name) for name in same} | {
        "stderr": theirs.bse,
        "cov_params": theirs.cov_params(),
        "residual_sd": np.sqrt(theirs.scale),
        "r2": theirs.rsquared,
        "adj_r2": theirs.rsquared_adj,
        "f": theirs.fvalue,
        "log_likelihood": theirs.llf,
        "n_obs": theirs.nobs,
        "fitted": theirs.fittedvalues,
        "residuals": theirs.resid,
        "leverage": influence.hat_matrix_diag,
        "standardized_residuals": influence.resid_studentized_internal,
        "studentized_residuals": influence.resid_studentized_external,
        "cooks_distance": influence.cooks_distance[0],
        "durbin_watson": durbin_watson(theirs.wresid),
        "breusch_pagan": breusch_pagan[0],
        "breusch_pagan_pvalue": breusch_pagan[1],
        "jarque_bera": normality[0],
        "jarque_bera_pvalue": normality[1],
        "skewness": normality[2],
        "kurtosis": normality[3],
    }


def assert_figures(ours, expected, rtol=1e-9):
    for name, value in expected.items():
        found = to_numpy(getattr(ours, name))
        assert found.shape == np.shape(value), name
        assert_allclose(found, value, rtol=rtol, err_msg=name)

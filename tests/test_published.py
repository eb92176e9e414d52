"""Published regression tables, and real files read the way their owners would read them."""

import json
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import normeq_xp as nq

from . import exact
from .libraries import to_numpy

AUTO = "mpg cylinders displacement horsepower weight acceleration year origin name".split()  # noqa: SIM905
NIST = ["Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley"]
NIST += [f"Wampler{number}" for number in range(1, 6)]


def read_with_polars(path, **options):
    return pytest.importorskip("polars").read_csv(path, **options)


def split(table, target):
    return table.drop(columns=target), table[target]


def read_auto(path, **options):
    return pd.read_csv(path, sep=r"\s+", names=AUTO, **options)


def complete_auto(path):
    return split(read_auto(path, na_values="?").dropna().drop(columns="name"), "mpg")


def read_california(path):
    return split(pd.get_dummies(pd.read_csv(path).dropna(), drop_first=True), "median_house_value")


def read_prostate(path, ddof):
    table = pd.read_csv(path, sep="\t", index_col=0)
    X, y = split(table.drop(columns="train"), "lpsa")
    X = (X - X.mean()) / X.std(ddof=ddof)
    return X[table.train == 1], y[table.train == 1]


def read_housing(path):
    return split(pd.read_csv(path, sep=r"\s+", names=[*nq.load_boston().feature_names, "y"]), "y")


READERS = {
    "boston": read_housing,
    "wine_red": lambda path: split(pd.read_csv(path, sep=";"), "quality"),
    "auto_mpg": complete_auto,
    "auto_mpg_quadratic": lambda path: (complete_auto(path)[0].horsepower, complete_auto(path)[1]),
    "california": read_california,
    "concrete": lambda path: (
        read_with_polars(path).drop("strength"),
        read_with_polars(path)["strength"],
    ),
    "diabetes": lambda path: split(pd.read_csv(path, sep="\t"), "y"),
    "prostate": lambda path: read_prostate(path, 0),
}


@pytest.fixture(scope="module")
def published(reference_data):
    return json.loads((reference_data / "published.json").read_text())


def assert_as_printed(values, printed):
    """Equal once rounded to the printed digits, give or take one in the last place."""
    for value, text in zip(np.ravel(values), np.ravel(printed), strict=True):
        place = 10.0 ** Decimal(text).as_tuple().exponent
        assert abs(value - float(text)) <= 1.5 * place, (value, text)


def test_every_published_table_has_a_reader(published):
    assert set(published) == {*READERS, "prostate_full_digits"}


@pytest.mark.parametrize("name", READERS)
def test_published_table(reference_data, published, name):
    table, degree = published[name], 2 if "quadratic" in name else 1
    X, y = READERS[name](reference_data / table["file"])
    fit, summary = nq.ols(X, y, degree=degree), nq.summary(X, y, degree=degree)
    assert (list(summary.terms), summary.n_obs) == (table["terms"], table["n"])
    assert_as_printed([fit.intercept, *fit.coef], table["params"])
    for figure in {"stderr", "residual_sd", "r2", "adj_r2", "f"} & set(table):
        assert_as_printed(getattr(summary, figure), table[figure])


def test_published_table_of_sixteen_digits(reference_data, published):
    """Its last digits are R's own rounding, so only the exact answer can judge ours there."""
    table = published["prostate_full_digits"]
    X, y = read_prostate(reference_data / table["file"], 1)
    fit, truth = nq.ols(X, y), exact.ridge(X, y)
    exact_params = np.array([*truth.intercept, *truth.coef[:, 0]], float)
    with pytest.raises(AssertionError):
        assert_as_printed(exact_params, table["params"])
    assert_allclose([fit.intercept, *fit.coef], exact_params, rtol=0, atol=1e-15)
    assert_as_printed([fit.intercept, *fit.coef], [f"{float(a):.14f}" for a in table["params"]])


@pytest.mark.parametrize("name", NIST)
def test_nist_certified_statistics(library, reference_data, name):
    if library.name.startswith("jax") and not (library.jit and name in ("Filip", "Wampler1")):
        pytest.skip("each shape takes seconds to compile, so JAX gets the two hardest")
    problem = json.loads((reference_data / "nist" / "nist.json").read_text())[name]
    X, y = np.array(problem["x"], float), np.array(problem["y"], float)
    summary = library.run(
        nq.summary, X, y, degree=problem["degree"], intercept=problem["intercept"]
    )
    limit = 1e-10
    for figure in "stderr", "residual_sd", "r2":
        certified = np.array(problem["certified"][figure], float)
        # An exact fit has certified zeros, for which the digits are counted from the point.
        floor = 0 if certified.all() else limit
        assert_allclose(to_numpy(getattr(summary, figure)), certified, rtol=limit, atol=floor)


# Files as they are found


def assert_exact(X, y, **options):
    """The fit of the frames is the rational one of their numbers."""
    fit = nq.ols(X, y, **options)
    truth = exact.ridge(np.asarray(X.to_numpy(), float), y.to_numpy(), **options)
    assert truth.error_of(fit) < 1e-12
    assert (fit.rank, fit.ok) == (truth.rank, True)
    return fit


def test_auto_mpg_names_its_question_marks(reference_data):
    path = reference_data / "real" / "auto-mpg.data"
    with pytest.raises(TypeError, match=r"'horsepower' holds text such as '\?'.*goes for 'name'"):
        nq.ols(*split(read_auto(path), "mpg"))
    with pytest.raises(ValueError, match="NaN or inf in column 'horsepower'"):
        nq.ols(*split(read_auto(path, na_values="?").drop(columns="name"), "mpg"))


def test_california_names_its_text_and_its_blanks(reference_data, published):
    table = read_with_polars(reference_data / "real" / "california-housing.csv")

    def fit(table):
        return nq.ols(table.drop("median_house_value"), table["median_house_value"])

    with pytest.raises(TypeError, match="'ocean_proximity' holds text such as 'NEAR BAY'"):
        fit(table)
    with pytest.raises(ValueError, match="NaN or inf in column 'total_bedrooms'"):
        fit(table.to_dummies("ocean_proximity"))
    all_levels = fit(table.drop_nulls().to_dummies("ocean_proximity"))
    assert_as_printed(all_levels.coef[:8], published["california"]["params"][1:9])


def test_abalone_names_its_sex_column(reference_data):
    table = pd.read_csv(reference_data / "real" / "abalone.csv", header=None)
    with pytest.raises(TypeError, match="column '0' holds text such as 'M'"):
        nq.ols(*split(table, 8))
    X, y = split(pd.get_dummies(table), 8)
    least_norm = np.linalg.pinv((X - X.mean()).to_numpy(float), rcond=1e-10) @ (y - y.mean())
    assert_allclose(nq.ols(X, y).coef, least_norm, rtol=1e-9)
    assert nq.summary(X, y).dependent == (("intercept", "0_F", "0_I", "0_M"),)


def test_bikes_name_their_dates_and_dependences(reference_data):
    path = reference_data / "real" / "bike-day.csv"
    with pytest.raises(TypeError, match="'dteday' holds text such as '2011-01-01'"):
        nq.ols(*split(pd.read_csv(path), "cnt"))
    dated = read_with_polars(path, try_parse_dates=True)
    with pytest.raises(TypeError, match="'dteday' holds date values"):
        nq.ols(dated.drop("cnt"), dated["cnt"])

    X, y = split(pd.read_csv(path).drop(columns="dteday"), "cnt")
    assert_allclose(nq.ols(X, y).coef, X.columns.isin(["casual", "registered"]), atol=1e-9)
    X = pd.get_dummies(X[["holiday", "workingday", "temp", "weekday"]], columns=["weekday"])
    X = X.drop(columns="weekday_0")
    assert_exact(X, y)
    weekdays = (f"weekday_{day}" for day in range(1, 6))
    assert nq.summary(X, y).dependent == (("holiday", "workingday", *weekdays),)


@pytest.mark.parametrize("degree", [1, 2, 3])
def test_co2_on_raw_powers_of_the_date(reference_data, degree):
    table = pd.read_csv(
        reference_data / "real" / "co2_mm_mlo.txt", sep=r"\s+", comment="#", header=None
    )
    assert_exact(table[2], table[3], degree=degree)
    raw, centred = (nq.summary(table[2] - year, table[3], degree=degree) for year in (0, 1990))
    assert_allclose(raw.stderr[-1], centred.stderr[-1], rtol=1e-7)  # no shift moves the top term


def test_gasoline_is_wide(reference_data):
    X, y = split(pd.read_csv(reference_data / "real" / "gasoline-nir.csv"), "octane")
    fit, summary = nq.ols(X, y), nq.summary(X, y)
    assert (fit.rank, summary.df_resid) == (59, 0)
    assert_allclose(fit.coef, np.linalg.pinv(X - X.mean(), rcond=1e-10) @ (y - y.mean()), atol=1e-9)
    assert np.isnan(summary.stderr).all()
    assert "passes through every row" in repr(summary)


def test_prostate_in_polars_names_its_padded_column(reference_data):
    table = read_with_polars(reference_data / "real" / "prostate.data", separator="\t")
    with pytest.raises(TypeError, match=r"'lcavol' holds text such as ' 0\.751"):
        nq.ols(table.drop("", "lpsa", "train"), table["lpsa"])
    pl = pytest.importorskip("polars")
    table = table.with_columns(pl.col(pl.String).str.strip_chars().cast(float))
    assert_exact(table.drop("", "lpsa", "train"), table["lpsa"])


@pytest.mark.parametrize("read", [pd.read_csv, read_with_polars])
def test_wine_read_with_the_wrong_separator(reference_data, read):
    with pytest.raises(TypeError, match=r"fixed acidity.*holds text such as '7.4;0.7"):
        nq.ols(read(reference_data / "real" / "winequality-red.csv"), np.zeros(1599))


def read_statlib(path):
    lines = pd.read_csv(path, sep=r"\s+", skiprows=22, header=None)
    first, second = (lines[start::2].reset_index(drop=True) for start in (0, 1))
    return pd.concat([first, second.dropna(axis=1)], axis=1, ignore_index=True)


BOSTON_FILES = {
    "statlib-boston.txt": read_statlib,
    "sklearn-boston_house_prices.csv": lambda path: pd.read_csv(path, skiprows=1),
    "r-write-csv-Boston.csv": lambda path: pd.read_csv(path, index_col=0),
    "rdatasets-Boston.csv": lambda path: pd.read_csv(path, index_col="rownames"),
}


@pytest.mark.parametrize("name", BOSTON_FILES)
def test_each_spelling_of_boston_gives_the_published_fit(reference_data, published, name):
    table = BOSTON_FILES[name](reference_data / "boston" / "as-found" / name)
    fit = nq.ols(table.iloc[:, :-1], table.iloc[:, -1])
    assert_as_printed([fit.intercept, *fit.coef], published["boston"]["params"])


def test_boston_from_old_scikit_learn_has_its_typo(reference_data):
    path = reference_data / "boston" / "as-found" / "sklearn-0.17-boston_house_prices.csv"
    with pytest.raises(TypeError, match="column '506' holds text such as 'CRIM'"):
        nq.ols(pd.read_csv(path), np.zeros(507))
    table = read_with_polars(path, skip_rows=1, infer_schema_length=None)
    assert round(assert_exact(table.drop("MEDV"), table["MEDV"]).intercept, 3) == 36.491


def test_boston_from_kaggle_names_its_gaps(reference_data):
    path = reference_data / "boston" / "as-found" / "kaggle-HousingData.csv"
    with pytest.raises(ValueError, match=r"NaN or inf in columns 'CRIM', 'ZN', .* and 1 more"):
        nq.ols(*split(pd.read_csv(path), "Price"))
    table = read_with_polars(path, infer_schema_length=None)
    with pytest.raises(TypeError, match=r"'CRIM' holds text such as 'NA'.*goes for 'ZN'"):
        nq.ols(table.drop("Price"), table["Price"])
    assert_exact(*split(pd.read_csv(path).dropna(), "Price"))


def test_statlib_read_line_by_line_names_its_gaps(reference_data):
    path = reference_data / "boston" / "as-found" / "statlib-boston.txt"
    with pytest.raises(ValueError, match="NaN or inf in columns '3', '4'"):
        nq.ols(*split(pd.read_csv(path, sep=r"\s+", skiprows=22, header=None), 0))

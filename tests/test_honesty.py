"""`error` covers the true error on every route, and `ok` follows it, against exact arithmetic."""

from contextlib import contextmanager
from functools import cache, partial, reduce
from itertools import product
from operator import add

import numpy as np
import pytest

import normeq_xp as nq
from normeq_xp._design.design import Design
from normeq_xp._direct import precise

from . import exact, libraries, problems
from .libraries import to_numpy
from .problems import Case

pytestmark = pytest.mark.filterwarnings("ignore::normeq_xp.AccuracyWarning")

#: For nine terms: tall, square with the intercept, and wide.
ROWS = 24, 10, 7


@contextmanager
def as_if_large():
    """Small tables take the paths of those too large for exact arithmetic."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(precise, "LARGEST_PLAIN_QR", 0)
        patch.setattr(Design, "is_one_block", False)
        yield


def by_method(method, library, case):
    return library.run(nq.ridge, case.X, case.y, alpha=case.alpha, method=method, **case.options)


def by_large_paths(library, case):
    with as_if_large():
        return by_method("auto", library, case)


def by_moments(chunks, library, case):
    options = {"weights": None, "degree": 1} | case.options
    weights, degree = options.pop("weights"), options.pop("degree")

    def summary(rows):
        share = None if weights is None else weights[rows]
        return library.run(nq.Moments.of, case.X[rows], case.y[rows], weights=share, degree=degree)

    parts = map(summary, np.array_split(np.arange(len(case.y)), chunks))
    return reduce(add, parts).ridge(case.alpha, **options)


ROUTES = {
    "auto": partial(by_method, "auto"),
    "large": by_large_paths,
    **{method: partial(by_method, method) for method in ("cholesky", "lu", "qr", "svd")},
    "moments": partial(by_moments, 1),
    "chunks": partial(by_moments, 4),
}
MAY_REFUSE = {"cholesky", "lu", "qr"}


def true_error(fit, truth):
    return max(truth.error_of(fit), truth.intercept_error_of(fit))


def solved(case):
    return case, exact.ridge(case.X, case.y, case.alpha, **case.options)


def complaints(fit, case, truth):
    """The ways in which `fit` misjudges itself, in words."""
    error, estimate, rank = true_error(fit, truth), float(fit.error), int(fit.rank)
    is_comparable = case.alpha > 0 or rank == truth.rank
    worst_ok = 1e-2 if to_numpy(fit.coef).dtype == np.float32 else 1e-6
    checks = {
        "error covers the true one": not is_comparable or error <= 10 * estimate,
        "ok follows error": bool(fit.ok) == (estimate <= worst_ok),
        "no direction is invented": rank <= truth.rank or not bool(fit.ok),
    }
    figures = f"error {error:.1e}, estimate {estimate:.1e}, rank {rank} of {truth.rank}"
    return [f"{case.name}: not so that {name} ({figures})" for name in checks if not checks[name]]


def share_ok(library, route, cases):
    """Check every answer, and return the share of the cases that are answered with `ok` true."""
    found, good = [], 0
    for case, truth in cases:
        try:
            fit = ROUTES[route](library, case)
        except nq.SingularError:
            assert route in MAY_REFUSE
            continue
        if route in MAY_REFUSE and library.jit and np.isnan(float(fit.error)):
            continue
        found += complaints(fit, case, truth)
        good += bool(fit.ok)
    assert not found, "\n".join(found)
    return good / len(cases)


@cache
def everyday_cases(seeds, single):
    draws = product(problems.TABLES, ROWS, seeds)
    return [solved(problems.everyday(*draw, single)) for draw in draws]


def least_share(route, has_float64):
    """Half the penalties are 0 or tiny, on dependent columns, which only refinement can bear."""
    if route in ("auto", "large"):
        return 0.95 if has_float64 else 0.7
    return (0.4 if route in MAY_REFUSE else 0.7) if has_float64 else 0.2


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("single", [False, True], ids=["float64", "float32"])
@pytest.mark.parametrize(
    "seeds", [range(6), pytest.param(range(6, 60), marks=pytest.mark.slow)], ids=["few", "many"]
)
def test_everyday_tables(route, single, seeds):
    cases = everyday_cases(seeds[::3] if single else seeds, single)
    assert share_ok(libraries.load("numpy"), route, cases) >= least_share(route, True)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    "seeds", [range(2), pytest.param(range(2, 9), marks=pytest.mark.slow)], ids=["few", "many"]
)
def test_everyday_tables_on_a_strict_device_without_float64(route, seeds):
    library, cases = libraries.load("strict-float32"), everyday_cases(seeds, True)
    assert share_ok(library, route, cases) >= least_share(route, False)


@pytest.mark.slow
@pytest.mark.optimised
@pytest.mark.float32
@pytest.mark.parametrize("route", ["auto", "svd", "moments"])
@pytest.mark.parametrize("rows", [24, 7], ids=["tall", "wide"])
def test_everyday_tables_on_every_library(library, route, rows):
    """All of one shape and with the same options, so that a compiler sees one program."""
    options = {"weights": None, "intercept": True, "standardize": False}
    tables = "one-hot blocks", "one-hot expanded", "tanh", "bumps", "mixed units", "far from zero"
    cases = [
        solved(problems.everyday(table, rows, seed, not library.has_float64, **options))
        for table, seed in product(tables, range(6))
    ]
    assert share_ok(library, route, cases) >= least_share(route, library.has_float64)


def check_every_route(case, routes=ROUTES, library="numpy"):
    library, cases = libraries.load(library), [solved(case)]
    return {route: share_ok(library, route, cases) == 1 for route in routes}


def categories_and_amounts(rows, unit):
    i = np.arange(rows)
    return np.c_[np.eye(3)[i % 3], unit * (1 + i * i % 23)], i % 7.0


@pytest.mark.parametrize("rows", [12, 40], ids=["wide", "tall"])
@pytest.mark.parametrize("unit", [1e2, 1e5])
def test_ridge_on_an_expansion_of_categories(rows, unit):
    """Rounding meets all of the residual: in the penalty's rows, and in those of the triangle."""
    X, y = categories_and_amounts(rows, unit)
    case = Case("expanded", nq.polynomial_features(X, 2), y, 1e-3)
    assert check_every_route(case)["auto"]


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(("alpha", "standardize"), [(0.0, False), (1.0, False), (1.0, True)])
def test_moments_know_that_exclusive_categories_have_no_product(alpha, standardize, intercept):
    options = {"degree": 2, "standardize": standardize, "intercept": intercept}
    case, truth = solved(Case("by degree", *categories_and_amounts(40, 0.1), alpha, options))
    for route in "moments", "chunks":
        fit = ROUTES[route](libraries.load("numpy"), case)
        assert (fit.rank, fit.ok) == (truth.rank, True)
        assert true_error(fit, truth) <= min(1e-9, 10 * fit.error)


def test_moments_do_not_take_a_tiny_product_for_none():
    x = np.linspace(-1, 1, 30)
    bumps = np.exp(-((x[:, None] - [-1, 1]) ** 2) * 30)
    check_every_route(Case("bumps", bumps, np.cos(3 * x), 1.0, {"degree": 2, "standardize": True}))


@pytest.mark.float32
def test_wide_ridge_on_smooth_features(library):
    """Without float64 most directions are under the rounding, and so weak a penalty needs them."""
    x = np.linspace(-1, 1, 12)
    X = np.tanh(np.outer(x, np.linspace(0.5, 2, 16)) + np.linspace(-1, 1, 16))
    case = Case("tanh", X, np.cos(40 * x), 1e-6)
    case, truth = solved(case if library.has_float64 else case.astype(np.float32))
    fit = by_method("auto", library, case)
    assert (int(fit.rank), bool(fit.ok)) == (16, True)
    promised = 1e-12 if library.has_float64 else 1e-3
    assert true_error(fit, truth) <= min(promised, 10 * float(fit.error))


@pytest.mark.float32
@pytest.mark.parametrize("method", ["auto", "cholesky", "lu", "qr", "svd"])
def test_a_trivial_target_is_not_singular(library, method):
    X = np.array([[1.0, 0, 2], [0, 1, 1]])
    for level in 0.0, 1.0:
        fit = library.run(nq.ridge, X, np.full(2, level), alpha=1.0, method=method)
        assert to_numpy(fit.coef).tolist() == [0, 0, 0]
        assert (float(fit.intercept), bool(fit.ok)) == (level, True)


def test_a_trivial_target_under_jit():
    library, X = libraries.load("jax-jit"), np.array([[1.0, 0, 2], [0, 1, 1]])
    for level in 0.0, 1.0:
        fit = library.run(nq.ridge, X, np.full(2, level), alpha=1.0, method="cholesky")
        assert to_numpy(fit.coef).tolist() == [0, 0, 0]
        assert (float(fit.intercept), bool(fit.ok)) == (level, True)


@pytest.mark.parametrize("pinned", [0, 3])
def test_one_row_pinned_by_its_weight(pinned):
    x, y = np.array([1.1, 2.3, 2.9, 4.2, 5.3, 5.9]), np.array([2, 4.1, 6.3, 7.9, 10.4, 12])
    case = Case("pinned", x, y, 0.0, {"weights": np.where(np.arange(6) == pinned, 1e28, 1)})
    run, rise = x - x[pinned], y - y[pinned]
    for route in ROUTES.values():
        fit = route(libraries.load("numpy"), case)
        assert (fit.rank, fit.ok) == (1, True)
        assert fit.coef[0] == pytest.approx(run @ rise / (run @ run), rel=1e-13)
    library, (narrow, truth) = libraries.load("strict-float32"), solved(case.astype(np.float32))
    for route in ROUTES.values():
        fit = route(library, narrow)
        assert int(fit.rank) == 1
        assert not complaints(fit, narrow, truth)


def rare_cases():
    """Kinds of fault that the seeds above are too few to meet."""
    yield "a penalty under the gradient's rounding", problems.everyday("one-hot expanded", 7, 49)
    yield "the same with an intercept", problems.everyday("one-hot expanded", 7, 81)
    yield "a residual in the penalty's rows", problems.everyday("one-hot by degree", 10, 0)
    rng = np.random.default_rng(0)
    for rows in 24, 3:
        x, y = 1e6 + rng.normal(size=(rows, 2)), rng.normal(size=rows)
        options = {"degree": 2, "standardize": True, "intercept": False}
        yield f"deviations of far products, {rows} rows", Case("", x, y, 1e20, options)
    X, y = rng.normal(size=(5, 9)), rng.normal(size=5)
    weights = np.array([1e22, 1, 1, 1, 1])
    bumps = np.exp(-((X[:, :1] / 3 - np.linspace(-1, 1, 9)) ** 2))
    yield "a wide table with a pinned row", Case("", bumps, y, 0.0, {"weights": weights})
    for intercept in True, False:
        options = {"weights": weights, "standardize": True, "intercept": intercept}
        yield f"deviations under an ulp, intercept {intercept}", Case("", X + 1e5, y, 1.0, options)
    x = np.array([[1.7e9 + 0.013, 1e5 + 0.7], [1.7e9 + 0.021, 1e5 - 31.4]])
    yield "an intercept from a tilted span", Case("", x, y[:2], 1e11, {"degree": 3})
    start, counts = 10**7 + rng.integers(999, size=30), rng.poisson(3, (30, 2))
    X = np.c_[start, start + counts[:, 0], counts]
    yield "a small answer among large ones", Case("", X, 1.0 * start, 0.0, {"intercept": False})


@pytest.mark.parametrize("case", [pytest.param(case, id=name) for name, case in rare_cases()])
def test_rare_cases(case):
    check_every_route(case)


@pytest.mark.parametrize("name", ["numpy", "strict-float32"])
def test_starts_ends_and_durations_are_ok(name):
    rng = np.random.default_rng(2)
    start, duration = 1_700_000_000 + rng.integers(10**7, size=300), rng.integers(4000, size=300)
    X, y = np.c_[start, start + duration, duration].astype(np.int32), rng.normal(size=300)
    case = Case("times", X, y if name == "numpy" else y.astype(np.float32))
    assert all(check_every_route(case, ["auto", "large"], name).values())


def test_a_share_that_may_be_real_counts_in_error():
    """Powers of few distinct points: ill-conditioned, exactly dependent, and of unequal sizes."""
    rng = np.random.default_rng(0)
    for _ in range(3):
        x = np.tile((rng.uniform(-1, 1, (7, 2)) + np.array([30, 0])) * [5, 0.2], (2, 1))
        case = Case("few points", nq.polynomial_features(x, 3), rng.normal(size=14))
        check_every_route(case.astype(np.float32), ["auto", "svd"], "strict-float32")


def test_a_small_share_among_integers_is_not_rounding():
    rng = np.random.default_rng(0)
    start, counts = 10**6 + rng.integers(999, size=12), rng.poisson(3, (12, 2))
    X, y = np.c_[start, start + counts[:, 0], counts].astype(np.int32), rng.normal(size=12)
    case = Case("integers", X, y.astype(np.float32), 0.0, {"intercept": False})
    check_every_route(case, library="strict-float32")

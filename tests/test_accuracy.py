"""The promises of rank, accuracy and honesty, against exact arithmetic."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import normeq_xp as nq

from . import exact, problems

pytestmark = pytest.mark.filterwarnings("ignore::normeq_xp.AccuracyWarning")

SHAPES = {"tall": problems.TALL, "square": problems.SQUARE, "wide": problems.WIDE}


@cache
def solved_sweep(shape, single):
    cases = problems.sweep(shape, single)
    return [(case, exact.ridge(case.X, case.y, case.alpha, **case.options)) for case in cases]


def without_weights(solved):
    """The cases whose weights are all 1, for the paths that skip weights."""
    even = [(case, truth) for case, truth in solved if np.all(case.options["weights"] == 1)]
    return [(replace(case, options={}), truth) for case, truth in even]


def promised_error(case, truth, has_float64):
    """The bound of the accuracy promise, or None beyond its reach."""
    eps, cond = np.finfo(case.X.dtype).eps, truth.cond * truth.offset_ratio
    if case.X.dtype == np.float32:
        if cond > 1e4:
            return None
        stable = 10 * eps * (cond + cond**2 * truth.residual_ratio)
        return 1e-5 if has_float64 else stable
    rows, columns = case.X.shape
    dependent = truth.rank < min(rows - 1, columns)
    if cond > 1e12:
        return None
    return max(1e-12, 10 * eps * cond) if dependent and cond > 1e4 else 1e-12


def broken_promises(fit, case, truth, bound):
    """What `fit` gets wrong, in words."""
    error = max(truth.error_of(fit), truth.intercept_error_of(fit))
    estimate, same_rank = float(fit.error), int(fit.rank) == truth.rank
    worst_ok = 1e-2 if case.X.dtype == np.float32 else 1e-6
    checks = {
        "honest": not (same_rank or case.alpha > 0) or estimate >= error / 10,
        "ok follows error": bool(fit.ok) == (estimate <= worst_ok),
    }
    if bound is not None:
        checks |= {"rank": same_rank, "accurate": error <= bound, "sharp": estimate <= 100 * bound}
        checks["cond"] = truth.cond / 10 <= float(fit.cond) <= truth.cond * 10
    figures = f"error {error:.1e}, estimate {estimate:.1e}, cond {float(fit.cond):.1e}"
    truths = f"true cond {truth.cond:.1e}, rank {int(fit.rank)} of {truth.rank}"
    return [
        f"{case.name}: not {name} ({figures}, {truths})"
        for name, held in checks.items()
        if not held
    ]


def check_default(library, solved):
    broken = []
    for case, truth in solved:
        fit = library.run(nq.ridge, case.X, case.y, alpha=case.alpha, **case.options)
        broken += broken_promises(
            fit, case, truth, promised_error(case, truth, library.has_float64)
        )
    assert not broken, "\n".join(broken)


@pytest.mark.optimised
@pytest.mark.quick_jax
@pytest.mark.parametrize("shape", [problems.TALL, problems.WIDE], ids=["tall", "wide"])
def test_default_in_float64(library, shape):
    check_default(library, solved_sweep(shape, False))


@pytest.mark.optimised
@pytest.mark.float32
@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_default_without_weights(library, shape):
    check_default(library, without_weights(solved_sweep(shape, not library.has_float64)))


def test_default_on_square_problems(library):
    check_default(library, solved_sweep(problems.SQUARE, False))


@pytest.mark.optimised
@pytest.mark.float32
@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_default_in_float32(library, shape):
    check_default(library, solved_sweep(shape, True))


@pytest.mark.float32
@pytest.mark.slow
@pytest.mark.parametrize("shape", [problems.TALL, problems.WIDE], ids=["tall", "wide"])
@pytest.mark.parametrize("method", ["cholesky", "lu", "qr", "svd"])
@pytest.mark.parametrize("weighted", [True, False], ids=["weighted", "unweighted"])
def test_named_methods_are_honest(library, shape, method, weighted):
    broken, answered = [], 0
    solved = solved_sweep(shape, not library.has_float64)
    solved = solved if weighted else without_weights(solved)
    for case, truth in solved:
        try:
            fit = library.run(
                nq.ridge, case.X, case.y, alpha=case.alpha, method=method, **case.options
            )
        except nq.SingularError:
            continue
        if not np.isnan(float(fit.error)):  # the same refusal, under jit
            answered += 1
            broken += broken_promises(fit, case, truth, None)
    assert not broken, "\n".join(broken)
    assert answered > len(solved) / 3


def odd_cases():
    rng = np.random.default_rng(1)
    tall, wide = (problems.conditioned(rng, *shape, 1e7, 1) for shape in [(20, 3), (4, 7)])
    yield problems.Case("one row", rng.normal(size=(1, 3)), np.array([2.0]))
    yield problems.Case(
        "one row, origin", rng.normal(size=(1, 3)), np.ones(1), 0, {"intercept": False}
    )
    yield problems.Case("one column", rng.normal(size=(9, 1)) + 1e9, rng.normal(size=9))
    for name, (X, y) in {"tall": tall, "wide": wide}.items():
        X, Y = X * 10.0 ** rng.integers(-9, 9, X.shape[1]), np.c_[y, 1e30 * rng.normal(size=len(y))]
        yield problems.Case(f"{name}, origin, targets", X, Y, 0, {"intercept": False})
        for intercept in True, False:
            options = {"standardize": True, "intercept": intercept}
            yield problems.Case(f"{name}, standardized, intercept {intercept}", X, y, 1e-9, options)
    x = rng.uniform(5, 9, size=(25, 2))
    yield problems.Case("powers", x, rng.normal(size=25), 0, {"degree": 4})
    yield problems.Case("wide powers", x[:8], rng.normal(size=8), 0, {"degree": 4})
    weights = {"degree": 4, "standardize": True, "weights": rng.uniform(0, 2, 8)}
    yield problems.Case("wide powers, weighted ridge", x[:8], rng.normal(size=8), 1e-6, weights)
    parts = rng.integers(-99, 99, size=(20, 2)) * [1, 2.0**-20]
    yield problems.Case("a sum of unequal parts", np.c_[parts, parts.sum(axis=1)], tall[1])


@pytest.mark.parametrize("case", list(odd_cases()), ids=lambda case: case.name)
def test_default_on_odd_shapes_and_options(library, case):
    check_default(library, [(case, exact.ridge(case.X, case.y, case.alpha, **case.options))])


@pytest.mark.optimised
@pytest.mark.parametrize(("cond", "weighted"), [(1, False), (1e11, False), (1e5, True)])
def test_blocks_merge_without_loss(library, cond, weighted):
    """Repeating every row changes nothing, so a small exact answer serves a long table."""
    rng = np.random.default_rng(2)
    X, y = problems.conditioned(rng, 41, 4, cond, 1)
    X, weights = X + X.std(), rng.uniform(0, 2, 41) if weighted else None
    truth, order = exact.ridge(X, y, weights=weights), np.repeat(np.arange(41), 3001)
    fit = library.run(nq.ols, X[order], y[order], weights=weights[order] if weighted else None)
    assert max(truth.error_of(fit), truth.intercept_error_of(fit)) <= min(
        1e-12, 10 * float(fit.error)
    )


@pytest.mark.parametrize("cond", [1e9, 1e10, 1e11, 1e12])
def test_a_residual_exactly_orthogonal_to_the_columns(library, cond):
    """The worst case, since no noise inflates the answer. Pairs of floats run out near 1e10."""
    rng = np.random.default_rng(4)
    half = np.round(problems.conditioned(rng, 15, 5, cond)[0] * 2.0**48) / 2.0**48
    coef, noise = rng.choice([-2.0, -1, 1, 2], 5), rng.integers(-99, 100, 15) / 256
    X, y = np.vstack([half, half]), np.r_[half @ coef + noise, half @ coef - noise]
    fit, truth = library.run(nq.ridge, X, y, alpha=0.0, weights=np.ones(30)), exact.ridge(X, y)
    size = np.linalg.norm(np.linalg.norm(X - X.mean(axis=0), axis=0) * coef)
    floor = (np.finfo(float).eps * truth.cond) ** 2 * np.linalg.norm(y - X @ coef) / size
    assert truth.error_of(fit) <= min(max(1e-12, floor), 10 * float(fit.error))


@pytest.mark.parametrize("cond", [1, 10, 1e3])
@pytest.mark.parametrize("offset", [0, 30, 1e9])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_float32_gram_matrix_loses_nothing(cond, offset, dtype):
    """Rows come in pairs with opposite residuals, so the answer is known."""
    rng = np.random.default_rng(3)
    half = problems.conditioned(rng, 4000, 160, cond)[0]
    half = np.round(half / half.std() * 100) + min(offset, 30) * 100
    coef, noise = rng.integers(-9, 10, 160), rng.integers(-999, 1000, len(half))
    level = offset * 1e3 if dtype == np.float64 else 7
    X, y = np.vstack([half, half]), np.r_[half @ coef + noise, half @ coef - noise] + level
    fit = nq.ols(X.astype(dtype), y.astype(dtype))
    norms = X.std(axis=0)
    error = np.linalg.norm(norms * (fit.coef - coef)) / np.linalg.norm(norms * coef)
    assert error <= min(10 * fit.error, 1e-12 if dtype == np.float64 else 1e-5)

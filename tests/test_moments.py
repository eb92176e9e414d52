"""`Moments` against exact arithmetic: any chunks, in any order, with an honest `error`."""

import pickle
from functools import reduce
from operator import add

import numpy as np
import pytest
from numpy.testing import assert_allclose

import normeq_xp as nq

from . import exact
from .libraries import to_numpy

EPS = np.finfo(float).eps


def table(rows=24, columns=3, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, columns)) + 30
    return X, X @ rng.normal(size=columns) + rng.normal(size=rows)


def chunks(X, y, length):
    return [nq.Moments.of(X[i : i + length], y[i : i + length]) for i in range(0, len(X), length)]


def in_pairs(parts):
    half = len(parts) // 2
    return parts[0] if half == 0 else in_pairs(parts[:half]) + in_pairs(parts[half:])


def assert_right(fit, truth, bound):
    """Within `bound`, and within ten times the fit's own estimate."""
    assert bool(fit.ok)
    assert int(fit.rank) == truth.rank
    worst = max(truth.error_of(fit), truth.intercept_error_of(fit))
    assert worst <= min(bound, 10 * float(fit.error))


def fit_awkward_chunks(X, y, weights, alpha, **options):
    """One row, no row, rows of weight 0, fewer rows than columns, and the rest."""
    cuts = [(0, 1), (1, 1), (1, 3), (3, 5), (5, 24)]
    parts = (nq.Moments.of(X[a:b, :], y[a:b, ...], weights=weights[a:b]) for a, b in cuts)
    return sum(parts).ridge(alpha, **options)


def awkward_weights():
    weights = np.random.default_rng(1).integers(1, 5, 24).astype(float)
    weights[1:3] = 0
    return weights


@pytest.mark.float32
@pytest.mark.parametrize("alpha", [0.0, 2.0])
@pytest.mark.parametrize("dependent", [False, True])
def test_awkward_chunks(library, alpha, dependent):
    X, y = (np.round(16 * a) for a in table())
    if dependent:
        X[:, 2] = X[:, 0] + X[:, 1]
    fit = library.run(fit_awkward_chunks, X, y, awkward_weights(), alpha=alpha)
    truth = exact.ridge(X, y, alpha, weights=awkward_weights())
    conditioning = 1e3 if dependent and alpha else 1
    assert_right(fit, truth, conditioning * (1e-13 if library.has_float64 else 1e-5))


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("standardize", [True, False])
def test_options_mean_what_they_do_in_ridge(intercept, standardize):
    X, y = table()
    options = {"intercept": intercept, "standardize": standardize}
    fit = fit_awkward_chunks(X, y, awkward_weights(), 2.0, **options)
    assert_right(fit, exact.ridge(X, y, 2.0, weights=awkward_weights(), **options), 1e-13)


def test_degree_expands_each_chunk():
    X, y = table(columns=2)
    X = np.round(16 * (X - 30))
    fit = (nq.Moments.of(X[:9], y[:9], degree=2) + nq.Moments.of(X[9:], y[9:], degree=2)).ols()
    assert_right(fit, exact.ridge(X, y, degree=2), 1e-13)
    assert fit.terms == ("x0", "x1", "x0^2", "x0*x1", "x1^2")


def test_each_target_has_its_alpha(library):
    X, y = table()
    Y, alphas = np.column_stack([y, table(seed=1)[1]]), np.array([0.0, 5.0])
    fit = library.run(fit_awkward_chunks, X, Y, awkward_weights(), alphas)
    for j, alpha in enumerate(alphas):
        truth = exact.ridge(X, Y[:, j], alpha, weights=awkward_weights())
        assert_allclose(to_numpy(fit.coef)[:, j], truth.coef[:, 0].astype(float), rtol=1e-12)
        assert_allclose(to_numpy(fit.intercept)[j], float(truth.intercept[0]), rtol=1e-12)


@pytest.mark.parametrize("cond", [1e1, 1e4, 1e7])
@pytest.mark.parametrize("order", ["forward", "backward", "shuffled", "pairs"])
def test_backward_stable_in_any_order(cond, order):
    rng = np.random.default_rng(2)
    left, right = (np.linalg.qr(rng.normal(size=shape))[0] for shape in [(120, 4), (4, 4)])
    X = left * np.geomspace(1, 1 / cond, 4) @ right
    y = X @ rng.normal(size=4)
    parts = chunks(X, y, 3)
    if order == "shuffled":
        rng.shuffle(parts)
    moments = (
        in_pairs(parts) if order == "pairs" else sum(parts[:: -1 if order == "backward" else 1])
    )
    assert moments.merges == (6 if order == "pairs" else 39)
    fit = moments.ols()
    error = exact.ridge(X, y).error_of(fit)
    assert error <= 10 * EPS * cond
    assert error / 10 <= fit.error <= 100 * EPS * cond * (1 + moments.merges)


@pytest.mark.parametrize("dependent", [False, True])
def test_rank_and_error_hold_over_many_merges(dependent):
    X, y = (np.round(16 * (a - 30)) for a in table(rows=6))
    if dependent:
        X[:, 2] = 3 * X[:, 0] - X[:, 1]
    # Equal chunks are the worst case: every merge rounds the same way.
    one = nq.Moments.of(X, y)
    fit = reduce(add, [one] * 4000).ols()
    assert_right(fit, exact.ridge(X, y), 4000 * EPS)
    assert fit.error > 100 * one.ols().error


@pytest.mark.float32
@pytest.mark.quick_jax
def test_float32_stream_far_from_zero(library):
    rng = np.random.default_rng(3)
    X = (1000 + rng.normal(size=(100_000, 32))).astype(np.float32)
    y = ((X - 1000) @ rng.normal(size=32) + rng.normal(size=100_000)).astype(np.float32)
    moments = sum(library.run(nq.Moments.of, X[i::20], y[i::20]) for i in range(20))
    fit = moments.ols()
    wide = X.astype(float)
    expected = np.linalg.lstsq(wide - wide.mean(axis=0), y - y.astype(float).mean())[0]
    assert to_numpy(fit.coef).dtype == np.float32
    error = np.linalg.norm(to_numpy(fit.coef) - expected) / np.linalg.norm(expected)
    assert error < 1e-5
    assert error / 10 < float(fit.error) < 1e-4


@pytest.mark.parametrize("kind", ["random", "one-hot", "correlated", "dependent", "close fit"])
def test_long_chunks_are_as_accurate_as_short_ones(kind):
    """The well-conditioned ones are factored by way of their Gram matrix."""
    rng = np.random.default_rng(5)
    X = rng.integers(-50, 50, (64, 7)) / 10 + 1000
    if kind == "one-hot":
        X = np.eye(8)[np.arange(64) % 8, 1:] / 10
    X[:, 0] += {"correlated": 3, "dependent": 1e4}.get(kind, 0) * X[:, 1]
    noise = 1e-9 if kind == "close fit" else 1
    Y = (X - X.mean(axis=0)) @ rng.normal(size=(7, 2)) + noise * rng.normal(size=(64, 2))
    weights = rng.integers(0, 4, 64).astype(float)
    for y, w in (Y[:, 0], None), (Y, weights):
        # Repeating the rows changes no answer, and makes the sums drift.
        halves = np.tile(np.arange(32), 100), np.tile(np.arange(32, 64), 100)
        halves = halves if kind != "random" else [np.concatenate(halves)]
        moments = sum(nq.Moments.of(X[i], y[i], weights=w if w is None else w[i]) for i in halves)
        for alpha in 0.0, 100.0:
            fit = moments.ridge(100 * alpha)
            truth = exact.ridge(X, y, alpha, weights=w)
            assert_right(fit, truth, 1e-11 if kind == "dependent" else 2e-14)
        fit = moments.ols()
        assert_allclose(moments.mse(fit), nq.mse(y, fit.predict(X), weights=w), 1e-4)


def test_polynomial_ridge_on_unix_times_predicts_within_its_error():
    i = np.arange(200)
    x, y = 1.7e9 + 60 * i, (i / 100 - 1) ** 3 + np.cos(i) / 10
    truth = exact.ridge(x, y, 1e-3, degree=3)
    powers = np.array([[int(value) ** n for n in (1, 2, 3)] for value in x], object)
    expected = (powers @ truth.coef + truth.intercept)[:, 0].astype(float)
    assert_allclose(nq.Moments.of(x, y, degree=3).ridge(1e-3).predict(x), expected, 0, 1e-10)


def forget_and_merge(X, y):
    stacked = nq.Moments.of(X[1:, ...], y[1:, ...])
    return (0.25 * nq.Moments.of(X[0, ...], y[0, ...]) + stacked.sum()).ridge(2.0)


def test_scaling_and_merging_a_stack(library):
    X, y = table()
    fit = library.run(forget_and_merge, X.reshape(4, 6, 3), y.reshape(4, 6))
    assert_right(fit, exact.ridge(X, y, 2.0, weights=np.repeat([0.25, 1, 1, 1], 6)), 1e-13)


def test_each_problem_has_its_own_factor():
    X, y = table()
    batch = np.array([[0.0, 2.0]] * 2) * nq.Moments.of(X.reshape(2, 2, 6, 3), y.reshape(2, 2, 6))
    assert batch.sum(-1).weight.tolist() == [12, 12]
    weights = np.repeat([0.0, 2, 0, 2], 6)
    assert_right(batch.sum(1).sum().ridge(1.0), exact.ridge(X, y, 1.0, weights=weights), 1e-13)


def test_forgetting_leaves_no_trace_of_old_rows():
    X, y = table()
    moments = nq.Moments.of(X + 1e6, -y)
    X[:, 1] = 0.1  # a unit that has died
    recent = nq.Moments.of(X, y)
    for _ in range(400):
        moments = 0.5 * moments + recent
    assert moments.merges < 3
    assert_right(moments.ols(), exact.ridge(X, y), 1e-13)


def test_summaries_added_as_pytrees_are_not_ok():
    jax = pytest.importorskip("jax")
    one, other = chunks(*table(), 12)
    for mixed in (
        jax.tree.map(add, one, one),
        jax.tree.map(lambda a, b: (a + b) / 2, one, other),
    ):
        assert np.isnan(mixed.mse(one.ols()))
        with pytest.raises(ValueError, match="Merge summaries by"):
            (0.5 * mixed + one).ols()


def test_merging_across_a_mesh():
    jax = pytest.importorskip("jax")
    X, y = table()

    @jax.jit
    @jax.shard_map(
        mesh=jax.sharding.Mesh(jax.devices("cpu"), "rows"),
        in_specs=jax.sharding.PartitionSpec("rows"),
        out_specs=jax.sharding.PartitionSpec(),
    )
    def merge(X, y):
        moments = nq.Moments.of(X, y)
        return moments.psum("rows"), jax.lax.psum(moments, "rows")

    right, wrong = jax.device_get(merge(X, y))
    assert_right(right.ols(), exact.ridge(X, y), 1e-13)
    with pytest.raises(ValueError, match="Merge summaries by"):
        wrong.ols()


def test_float32_chunks_keep_their_own_rank_rule():
    X, y = table()
    X[:, 2] = X[:, 0] / 3 + X[:, 1]
    moments = nq.Moments.empty(3) + nq.Moments.of(X.astype(np.float32), y)
    assert moments.factor.dtype == np.float64
    assert moments.ols().rank == 2


def test_a_constant_far_from_zero_is_dropped_without_doubt():
    x, y = table(columns=1)
    X = np.column_stack([x / 1e4, np.full(24, 1e6)])
    assert_right(nq.Moments.of(X, y).ols(), exact.ridge(X, y), 1e-13)


def test_offset_costs_no_digits():
    i = np.arange(60.0)
    x, y = 1.7e12 + 1000 * i, 20 + i / 2 + i % 3
    assert exact.ridge(x, y).error_of(sum(chunks(x, y, 7)).ols()) < 1e-14


@pytest.mark.parametrize(("unit", "weight"), [(1e200, 1e100), (1e-200, 1e-150)])
def test_extreme_units(unit, weight):
    X, y = table()
    X, y, weights = X * unit, y * unit, awkward_weights() * weight
    fit = fit_awkward_chunks(X, y, weights, 0.0)
    assert exact.ridge(X, y, weights=weights).error_of(fit) < 1e-13


def test_fewer_rows_than_columns_get_the_least_norm():
    X, y = table(rows=4, columns=7)
    assert_right(sum(chunks(X, y, 1)).ols(), exact.ridge(X, y), 1e-13)


def test_size_does_not_grow_and_pickles():
    X, y = table(rows=3000)
    few, many = nq.Moments.of(X[:5], y[:5]), sum(chunks(X, y, 500))
    assert len(pickle.dumps(few)) == pytest.approx(len(pickle.dumps(many)), abs=64)
    assert np.array_equal(pickle.loads(pickle.dumps(many)).ols().coef, many.ols().coef)


def measure(X, y, weights, new_X, new_y):
    fit = nq.Moments.of(X, y).ridge(3.0)
    held_out = nq.Moments.of(new_X, new_y, weights=weights)
    return held_out.mse(fit), held_out.score(fit), fit.predict(new_X)


@pytest.mark.parametrize("targets", [(), (2,)])
def test_scores_equal_those_of_the_predictions(library, targets):
    metrics = pytest.importorskip("sklearn.metrics")
    (X, y), (new_X, new_y), weights = table(), table(seed=4), awkward_weights()
    if targets:
        y, new_y = np.column_stack([y, y * y]), np.column_stack([new_y, new_y * new_y])
    mse, r2, predicted = map(to_numpy, library.run(measure, X, y, weights, new_X, new_y))
    assert_allclose(mse, metrics.mean_squared_error(new_y, predicted, sample_weight=weights), 1e-12)
    assert_allclose(r2, metrics.r2_score(new_y, predicted, sample_weight=weights), 1e-12)


def test_a_failed_problem_leaves_its_batch_alone():
    (X, y), (other_X, other_y) = table(), table(seed=1)
    other_X[3, 1] = np.nan
    moments = nq.Moments.of(np.stack([X, other_X]), np.stack([y, other_y]))
    with pytest.warns(nq.AccuracyWarning, match="batch"):
        fit = (moments + moments).ols()
    assert fit.ok.tolist() == [True, False]
    assert np.isnan(fit.coef[1]).all()
    assert_allclose(fit.coef[0], exact.ridge(X, y).coef[:, 0].astype(float), rtol=1e-12)


def test_ill_conditioning_warns():
    x = np.linspace(0, 1, 40)
    with pytest.warns(nq.AccuracyWarning, match="condition number"):
        assert not nq.Moments.of(nq.polynomial_features(x, 15), np.cos(40 * x)).ols().ok


def test_names_are_kept_and_checked():
    pd = pytest.importorskip("pandas")
    X, y = table()
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    moments = nq.Moments.empty(3) + nq.Moments.of(frame, y) + nq.Moments.of(frame[:0], y[:0])
    assert moments.ols().feature_names == ("a", "b", "c")
    with pytest.raises(ValueError, match="no match: 'c', 'd'"):
        moments + nq.Moments.of(frame.rename(columns={"c": "d"}), y)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nq.Moments.of([[1, np.nan]], [1]), "X has NaN or inf in column 1"),
        (lambda: nq.Moments.of([[1, 2]], [np.inf]), "y has NaN or inf"),
        (lambda: nq.Moments.of([1, 2], [1, 2], weights=[1, -1]), "negative"),
        (lambda: nq.Moments.of([1e200, 2], [1, 2], degree=2), "overflow"),
        (lambda: nq.Moments.of([1, 2], [1, 2], weights=[0, 0]).ols(), "no rows"),
        (lambda: nq.Moments.empty(1).score(nq.ols([1, 2], [1, 2])), "no rows"),
        (lambda: nq.Moments.empty(2) + nq.Moments.empty(3), "2 features .* 3 features"),
        (lambda: -1 * nq.Moments.empty(2), "factor of a summary is negative"),
        (lambda: np.ones(2) * nq.Moments.empty(2), "must be a number"),
        (lambda: nq.Moments.empty(2).sum(), "no summaries along axis 0"),
        (lambda: nq.Moments.empty(2) + nq.Moments.empty(2, 1), "1-D target"),
        (lambda: nq.Moments.of([1, 2], [1, 2]).ridge(-1.0), "alpha is negative"),
        (lambda: nq.Moments.of([[1, 2]], [1]).mse(nq.ols([1, 2], [1, 2])), "the fit has 1"),
        (lambda: nq.Moments.of(np.ones((1, 100_000)), [1]), "limit"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(
    ("x64", "dtype"),
    [
        (True, np.float64),
        pytest.param(True, np.float32, marks=pytest.mark.slow),
        pytest.param(False, np.float32, marks=pytest.mark.slow),
    ],
)
def test_is_a_scan_carry(x64, dtype):
    jax = pytest.importorskip("jax")
    X, y = (a.astype(dtype) for a in table())

    def step(moments, chunk):
        return moments + nq.Moments.of(*chunk), None

    with jax.enable_x64(x64):
        stream = jax.numpy.asarray(X.reshape(6, 4, 3)), jax.numpy.asarray(y.reshape(6, 4))
        for start in nq.Moments.empty(3), nq.Moments.empty(3, like=stream[0]):
            moments, _ = jax.lax.scan(step, start, stream)
            assert (int(moments.weight), int(moments.merges)) == (24, 5)
        fit = moments.ridge(1.0)
    assert fit.coef.dtype == dtype
    assert_right(fit, exact.ridge(X, y, 1.0), 200 * np.finfo(dtype).eps)


def test_derivatives_are_refused_rather_than_zero():
    jax = pytest.importorskip("jax")
    X, y = table()
    with pytest.raises(TypeError, match="no derivatives"):
        jax.make_jaxpr(jax.grad(lambda X: nq.Moments.of(X, y).factor.sum()))(X)

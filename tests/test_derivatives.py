"""Derivatives against differences in exact arithmetic, where a step can be as small as 1e-30."""

import warnings
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cache, partial

import numpy as np
import pytest
from array_api_compat import array_namespace
from numpy.testing import assert_allclose

import normeq_xp as nq

from . import exact, problems

STEP = Fraction(1, 10**30)


@dataclass
class Path:
    """Inputs that move along `point + t * velocity + t² * bend`, for a number `t`."""

    name: str
    point: dict
    velocity: dict
    options: dict = field(default_factory=dict)
    bend: dict = field(default_factory=dict)

    def exact_params(self, t):
        inputs = {
            name: exact.rational(value)
            + t * exact.rational(self.velocity.get(name, 0))
            + t * t * exact.rational(self.bend.get(name, 0))
            for name, value in self.point.items()
        }
        truth = exact.ridge(**inputs, **self.options)
        return np.append(truth.coef[:, 0], truth.intercept)

    def exact_derivatives(self):
        """The first and second, by differences to one side, since weights may start at 0."""
        start, middle, end = (self.exact_params(i * STEP) for i in range(3))
        first, second = (middle - start) / STEP, (end - 2 * middle + start) / STEP**2
        return first.astype(float), second.astype(float)


def paths(rows, columns):
    rng = np.random.default_rng([rows, columns])

    def path(name, X, y, alpha, weights=None, moving="X y alpha weights", **options):
        weights = rng.uniform(0.5, 2, rows) if weights is None else weights
        point = {"X": X, "y": y, "alpha": np.float64(alpha), "weights": weights}
        scales = {"X": abs(X).max() or 1, "y": 1, "alpha": alpha, "weights": 1}
        velocity = {
            key: scales[key] * rng.uniform(0, 1, point[key].shape) for key in moving.split()
        }
        return Path(name, point, velocity, options)

    for cond in 1, 1e4:
        X, y = problems.conditioned(rng, rows, columns, cond, 1)
        for alpha in 0, 1e-12, 0.5:
            yield path(f"cond {cond}, alpha {alpha}", X + 0.5, y, alpha)
    X, y = rng.normal(size=(rows, columns)), rng.normal(size=rows)
    yield path("mixed units", X * 10.0 ** rng.uniform(-1, 1, columns), y, 0)
    for alpha in 0, 0.5:
        units = 10.0 ** np.resize([0, 14, -1, 4, 0, 0, 1, 0], columns)
        graded = path(f"graded units, alpha {alpha}", X * units, y, alpha)
        graded.velocity["X"] *= units / units.max()
        yield graded
    yield path("absent rows", X, y, 0.1, weights=np.arange(rows) % 3 / 2)
    padding = np.resize([1.5, 0, 1, 0.5] + [0] * rows, rows)
    yield path("padded", X, y, 1e-9, weights=padding, moving="X y alpha")
    yield path("padded, and filling", X, y, 1e-4, weights=padding)
    yield path("dead columns", X * (np.arange(columns) % 2), y, 1e-4)
    yield path("repeated row", np.r_[X[:1], X[:-1]], y, 1e-4)
    yield path("padded, repeated row", np.r_[X[:2], X[:-2]], y, 1e-4, weights=padding)
    yield path("repeated column", np.c_[X[:, :1], X[:, :-1]], y, 1e-4)
    for name, options in {
        "standardize": {"standardize": True},
        "origin": {"intercept": False},
    }.items():
        yield path(name, X + 3, y, 0.3, **options)
        yield path(f"padded, {name}", X + 3, y, 1e-4, weights=padding, **options)

    # A product of thin factors keeps its rank as both of them move.
    for rank, sizes in (2, np.ones(columns)), (3, 2.0 ** (13 * np.arange(columns))):
        left, left_step = rng.integers(-5, 6, size=(2, rows, rank)).astype(float)
        right, right_step = rng.integers(-5, 6, size=(2, rank, columns)) * sizes
        deficient = path(f"constant rank {rank}", left @ right, y, 0, moving="y weights")
        deficient.velocity["X"] = left_step @ right + left @ right_step
        deficient.bend["X"] = left_step @ right_step
        yield deficient


@cache
def solved_paths(shape):
    return [(path, *path.exact_derivatives()) for path in paths(*shape)]


def params_along(t, point, velocity, bend, *, concat, **options):
    inputs = {name: point[name] + t * velocity[name] + t * t * bend[name] for name in point}
    fit = nq.ridge(**inputs, **options)
    return concat([fit.coef, fit.intercept[None]])


def arrays_of(path, convert):
    parts = path.point, path.velocity, path.bend
    return [
        {name: convert(part.get(name, 0 * value)) for name, value in path.point.items()}
        for part in parts
    ]


def assert_near(found, expected, tolerance, name):
    error = np.linalg.norm(np.asarray(found) - expected) / np.linalg.norm(expected)
    assert error <= tolerance, f"{name}: off by {error:.1e}"


SHAPES = pytest.mark.parametrize("shape", [(9, 4), (5, 8)], ids=["tall", "wide"])


@SHAPES
@pytest.mark.filterwarnings("ignore:.*torch.jit.script")  # PyTorch's own forward mode uses it
def test_torch_first_and_second_derivatives(shape):
    torch = pytest.importorskip("torch")
    for path, first, second in solved_paths(shape):
        inputs = dict(
            zip(("point", "velocity", "bend"), arrays_of(path, torch.tensor), strict=True)
        )
        along = partial(params_along, concat=torch.cat, **inputs, **path.options)
        zero = torch.zeros((), dtype=torch.float64)
        assert_near(torch.autograd.functional.jacobian(along, zero), first, 1e-8, path.name)
        assert_near(torch.func.jvp(along, (zero,), (zero + 1,))[1], first, 1e-8, path.name)
        assert_near(torch.func.jacrev(torch.func.jacrev(along))(zero), second, 1e-8, path.name)


@SHAPES
@pytest.mark.parametrize("everything", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_jax_first_and_second_derivatives(shape, everything):
    jax = pytest.importorskip("jax")

    @partial(jax.jit, static_argnums=0)
    def derivatives(options, *inputs):
        def along(t):
            return params_along(t, *inputs, concat=jax.numpy.concat, **dict(options))

        def backward(t):
            return (jax.jacrev(along)(t),) * 2

        second, first = jax.jacfwd(backward, has_aux=True)(0.0)
        return first, second, *([jax.jacfwd(along)(0.0)] if everything else [])

    for path, first, second in solved_paths(shape):
        if everything or not path.options:
            found = derivatives(tuple(path.options.items()), *arrays_of(path, np.asarray))
            for derivative, expected in zip(found, (first, second, first), strict=False):
                assert_near(derivative, expected, 1e-8, path.name)


@pytest.mark.parametrize("shape", [(7, 3), (3, 6)], ids=["tall", "wide"])
@pytest.mark.parametrize("options", [{}, {"degree": 2, "standardize": True}, {"method": "qr"}])
def test_torch_gradcheck_with_batches_and_an_alpha_per_target(shape, options):
    torch = pytest.importorskip("torch")
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(2, *shape)), rng.normal(size=(2, shape[0], 2))
    alpha, weights = np.array([[0.5, 0.5], [0.2, 2.0]]), rng.uniform(1, 2, (2, shape[0]))

    def predictions(X, y, alpha, weights):
        return nq.ridge(X, y, alpha, weights=weights, **options).predict(X)

    inputs = [torch.tensor(a, requires_grad=True) for a in (X, y, alpha, weights)]
    assert torch.autograd.gradcheck(predictions, inputs, fast_mode=True)


@pytest.mark.parametrize("rcond", [None, 1e-3])
@pytest.mark.parametrize("shape", [(7, 3), (3, 6)], ids=["tall", "wide"])
def test_torch_gradcheck_of_lstsq(shape, rcond):
    torch = pytest.importorskip("torch")
    rng = np.random.default_rng(0)
    a, b = (torch.tensor(rng.normal(size=s), requires_grad=True) for s in (shape, shape[:1]))
    assert torch.autograd.gradcheck(lambda a, b: nq.lstsq(a, b, rcond)[:2], (a, b))


def jacobians(name, function, *inputs):
    """Of `function` in each input, by that library's own reverse mode, in the inputs' type."""
    library = pytest.importorskip(name)
    if name == "torch":
        return library.autograd.functional.jacobian(function, tuple(map(library.tensor, inputs)))
    with library.enable_x64(inputs[0].dtype == np.float64):
        return _jax_jacobians(function, len(inputs))(*inputs)


@cache
def _jax_jacobians(function, count):
    import jax

    return jax.jit(jax.jacrev(function, tuple(range(count))))


AUTODIFF = pytest.mark.parametrize("name", ["torch", pytest.param("jax", marks=pytest.mark.slow)])


@AUTODIFF
def test_equal_singular_values(name):
    X, y = np.array([[1.0, 1], [1, -1], [-1, 1], [-1, -1]]), np.array([3.0, 1, 4, 2])
    (found,) = jacobians(name, lambda X: nq.ols(X, y).coef, X)
    for place in np.ndindex(X.shape):
        nudge = np.zeros_like(X)
        nudge[place] = 1
        expected = Path("", {"X": X, "y": y}, {"X": nudge}).exact_derivatives()[0][:-1]
        assert_allclose(found[:, *place], expected, atol=1e-14)


@AUTODIFF
@pytest.mark.parametrize("shape", [(7, 3), (3, 6)], ids=["tall", "wide"])
def test_a_failed_problem_has_a_gradient_of_zero(name, shape):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(3, *shape)), rng.normal(size=(3, shape[0]))
    weights = np.ones_like(y)
    X[1, 0, 0], X[2], weights[2] = np.nan, 1e200 * X[2], 0

    def loss(X, y, weights):
        fit = nq.ridge(X, y, 0.5, weights=weights, standardize=True, method="cholesky")
        return array_namespace(X).where(fit.ok, fit.coef.sum(1) + fit.intercept, 0.0).sum()

    with warnings.catch_warnings(action="ignore", category=nq.AccuracyWarning):
        gradients = jacobians(name, loss, X, y, weights)
    for gradient in map(np.asarray, gradients):
        assert np.isfinite(gradient).all()
        assert gradient[0].any()
        assert not gradient[1:].any()


def float32_problems(rows, columns):
    """Each with the error allowed: that of rounding its inputs, some `eps cond`, with room."""
    rng = np.random.default_rng(0)
    X, y, w = rng.normal(size=(rows, columns)), rng.normal(size=rows), rng.uniform(1, 2, rows)
    for alpha in 0, 0.5:
        for ratio in 1e3, 1e5, 1e10:
            units = ratio ** np.resize([1, 0, 0, 0.5, 0, 0, 0, 0], columns)
            yield f"units {ratio}, alpha {alpha}", (X + 2) * units, y, alpha, w, 1e-4
    for cond in 4e3, 1e5:
        hard, _ = problems.conditioned(rng, rows, columns, cond, 1)
        yield f"cond {cond}", hard, hard @ X[0] + 1e-3 * y, cond**-2, w, 1e-6 * cond
    yield "padded", X, y, 1e-7, w * (np.arange(rows) % 4 == 0), 1e-4
    for alpha in 3e-2, 1e-6, 1e-8, 1e-12:
        twice, few = np.r_[X[:1], X[:-1]], w * (np.arange(rows) < min(rows, columns))
        yield f"repeated row, alpha {alpha}", twice, y, alpha, few, 1e-4


def weighted_coef(X, y, alpha, weights):
    return nq.ridge(X, y, alpha, weights=weights).coef


@pytest.mark.parametrize("name", ["torch", "jax"])
@SHAPES
def test_float32_gradients_are_as_good_as_their_inputs(name, shape):
    rng = np.random.default_rng(0)
    for case, *inputs, tolerance in float32_problems(*shape):
        point = dict(zip(("X", "y", "alpha", "weights"), map(np.float32, inputs), strict=True))
        found, sizes = jacobians(name, weighted_coef, *point.values()), abs(point["X"]).max(axis=0)
        exactly = {key: np.float64(a) for key, a in point.items()}
        for key, jacobian in zip(point, found, strict=True):
            if point["alpha"] == 0 and key in ("alpha", "weights") and shape[0] < shape[1]:
                continue  # the rows are fitted exactly, whatever their weights
            direction = rng.normal(size=point[key].shape) * (sizes if key == "X" else 1)
            start, end = (Path("", exactly, {key: direction}).exact_params(t) for t in (0, STEP))
            expected = ((end - start) / STEP).astype(float)[:-1]
            slopes = np.tensordot(np.asarray(jacobian), direction, np.ndim(direction))
            assert_near(sizes * slopes, sizes * expected, tolerance, f"{case}, in {key}")


@SHAPES
def test_a_fit_whose_float32_derivatives_have_no_digit_is_not_ok(shape):
    jax = pytest.importorskip("jax")
    X, y = map(np.float32, problems.conditioned(np.random.default_rng(0), *shape, 1e8, 1))
    with jax.enable_x64(False):
        is_ok = jax.jit(lambda alpha: nq.ridge(X, y, alpha).ok)
        assert (is_ok(1e-8), is_ok(1e-17)) == (True, False)


@SHAPES
def test_few_rows_stay_ok_in_float32_whatever_their_padding_units_and_alpha(shape):
    jax = pytest.importorskip("jax")
    rng, weights = np.random.default_rng(0), np.float32(np.arange(shape[0]) < 4)
    X, y = np.float32(1000 * rng.normal(size=shape)), np.float32(rng.normal(size=shape[0]))
    with jax.enable_x64(False):
        is_ok = jax.jit(lambda X: nq.ridge(X, y, 1e-6, weights=weights).ok)
        for table in X, np.r_[X[:1], X[:-1]], np.c_[1e7 * X[:, :1], X[:, 1:]]:
            assert is_ok(table)


@pytest.mark.parametrize(
    ("name", "others"), [("y", {}), ("alpha", {}), ("penalty", {"penalty": np.ones(6)})]
)
def test_a_wide_second_derivative_in_one_argument_alone_traces(name, others):
    jax = pytest.importorskip("jax")
    given = {"X": np.ones((4, 6)), "y": np.ones(4), "alpha": np.float64(1), **others}
    slope = jax.grad(
        lambda a: (nq.ridge(**given | {name: a}).coef ** (2 if name == "y" else 1)).sum()
    )
    second = (jax.jacfwd if name == "y" else jax.jacrev)(slope)
    assert jax.eval_shape(second, given[name]).shape == 2 * given[name].shape


def ridge_coef(X, y, alpha):
    return nq.ridge(X, y, alpha).coef


@AUTODIFF
@pytest.mark.parametrize(("repeated", "tolerance"), [(False, 1e-3), (True, 1e-2)])
def test_relu_features_in_float32(name, repeated, tolerance):
    rng = np.random.default_rng(0)
    X = np.maximum(rng.normal(size=(25, 128)), 0) * (np.arange(128) >= 8)
    X, y, alpha = (np.float32(a) for a in (X, rng.normal(size=25), 1e-4))
    if repeated:
        X[1], y[1] = X[0], y[0]

    def reference(X, y, alpha):  # the dual form, whose error in float64 is far below the tolerance
        centred = X - X.mean(axis=0)
        return centred.T @ np.linalg.solve(centred @ centred.T + alpha * np.eye(25), y - y.mean())

    inputs = [np.asarray(a, complex) for a in (X, y, alpha)]
    for i, jacobian in enumerate(jacobians(name, ridge_coef, X, y, alpha)):
        direction = rng.normal(size=inputs[i].shape)
        nudged = [a + 1e-30j * direction if j == i else a for j, a in enumerate(inputs)]
        found = np.tensordot(np.asarray(jacobian), direction, direction.ndim)
        assert_near(found, reference(*nudged).imag * 1e30, tolerance, f"input {i}")


@pytest.mark.parametrize("stands_alone", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_dependent_columns_in_float32(stands_alone):
    jax = pytest.importorskip("jax")
    rng = np.random.default_rng(0)
    X, (y, weights) = rng.normal(size=(12, 5)), rng.uniform(0.5, 2, size=(2, 12))
    one_hot, repeated = np.c_[np.eye(3)[np.arange(12) % 3], X[:, 3:]], X[:, [0, 0, 1, 1, 2]]
    tables = np.float32([one_hot, repeated * [1, 4, 1e-2, 1e-2, 1], X[np.arange(12) % 4], X])
    others = [np.float32(a) for a in (y, 1e-6, weights)]

    def first_coef(X, y, alpha, weights):
        fit = nq.ridge(X, y, alpha, weights=weights)
        return fit.coef[0], fit.ok

    def exactly(X, y, alpha, weights):
        A = X - weights @ X / weights.sum()
        table = np.c_[A.T * weights @ A + alpha * np.eye(5, dtype=object), A.T * weights @ y]
        for j in range(4, 0, -1):
            table = table - np.outer(table[:, j], table[j] / table[j, j])
        return table[0, -1] / table[0, 0]

    with jax.enable_x64(False):
        slopes = jax.grad(first_coef, (0, 1, 2, 3), has_aux=True)
        slopes = jax.jit(jax.vmap(slopes, (0, None, None, None)))
        if stands_alone:
            slopes = jax.export.export(slopes)(tables, *others).call
        found, ok = jax.device_get(slopes(tables, *others))
    assert ok.all()
    rational = np.vectorize(lambda a: Fraction(float(a)), otypes=[object])
    for task, table in enumerate(tables):
        point = [rational(a)[()] for a in (table, *others)]
        for i, slope in enumerate(found):
            direction = rng.normal(size=slope[task].shape)
            moved = [a + STEP * rational(direction) if j == i else a for j, a in enumerate(point)]
            expected = float((exactly(*moved) - exactly(*point)) / STEP)
            miss = np.sum(slope[task] * direction) - expected
            assert abs(miss) < 3e-3 * np.linalg.norm(slope[task] * direction), (task, i)


@pytest.mark.parametrize("shape", [(20, 5), pytest.param((5, 20), marks=pytest.mark.slow)])
def test_a_rounded_dependence_costs_float32_what_rounding_the_inputs_would(shape):
    jax = pytest.importorskip("jax")
    rng, (m, p) = np.random.default_rng(0), shape
    X, y, weights = rng.normal(size=shape), rng.normal(size=m), rng.uniform(0.5, 2, size=m)
    if m > p:
        X[:, 4] = X[:, 0] + X[:, 1]
    else:
        X[4] = (X[0] + X[1]) / 2

    def ours(X, y, alpha, weights):
        return nq.ridge(X, y, alpha, weights=weights).coef[0]

    def textbook(X, y, alpha, weights):
        A = X - weights[None] @ X / weights.sum()
        gram = A.T * weights[None] @ A + alpha * np.eye(p)
        return jax.numpy.linalg.solve(gram, A.T @ (weights * y))[0]

    def rounded_again(a):
        return a * (1 + np.finfo(np.float32).eps / 2 * rng.choice([-1.0, 1.0], size=np.shape(a)))

    ours, textbook = (jax.jit(jax.grad(f, (0, 1, 2, 3))) for f in (ours, textbook))
    for alpha in 1.0, 1e-2, 1e-4:
        inputs = [np.float32(a) for a in (X, y, alpha, weights)]
        with jax.enable_x64(False):
            found = jax.device_get(ours(*inputs))
        with jax.enable_x64(True):
            inputs = [np.float64(a) for a in inputs]
            expected = jax.device_get(textbook(*inputs))
            moved = [jax.device_get(textbook(*map(rounded_again, inputs))) for _ in range(8)]
        for i, (slope, truth) in enumerate(zip(found, expected, strict=True)):
            sensitivity = max(np.linalg.norm(other[i] - truth) for other in moved)
            assert np.linalg.norm(slope - truth) < 10 * sensitivity, (alpha, i)

"""Fits under JAX's strict settings, in an export, and with their tasks spread over devices."""

import re
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import normeq_xp as nq

jax = pytest.importorskip("jax")
P = jax.sharding.PartitionSpec

rng = np.random.default_rng(0)
X, y = rng.normal(size=(8, 12, 3)), rng.normal(size=(8, 12))


def by_cholesky(X, y):
    return nq.ridge(X, y, 0.5, method="cholesky")


def loss(alpha, X, y, method="auto"):
    return nq.mse(y, nq.ridge(X, y, alpha, method=method).predict(X))


def spread(kind, *arrays):
    kinds, devices = (getattr(jax.sharding.AxisType, kind),), jax.devices("cpu")[:4]
    mesh = jax.make_mesh((4,), ("tasks",), axis_types=kinds, devices=devices)
    return jax.device_put(arrays, jax.sharding.NamedSharding(mesh, P("tasks")))


@pytest.mark.parametrize(
    ("kind", "method"),
    [("Auto", "cholesky"), pytest.param("Explicit", "auto", marks=pytest.mark.slow)],
)
def test_tasks_spread_over_devices_need_no_communication(kind, method):
    tasks = X.copy()
    tasks[5, :, 2] = tasks[5, :, 0] * 1e9  # one device climbs the ladder, and the others do not
    tasks = tasks if method == "auto" else X
    if kind == "Explicit" and method == "auto" and jax.__version_info__ < (0, 10):
        pytest.skip("needs JAX 0.10")
    step = jax.vmap(jax.value_and_grad(lambda X, y: loss(0.5, X, y, method)))
    compiled = jax.jit(step).lower(*spread(kind, tasks, y)).compile()
    assert not re.search("all-gather|all-reduce|all-to-all|collective-permute", compiled.as_text())
    losses, gradient = compiled(*spread(kind, tasks, y))
    assert gradient.sharding.shard_shape(X.shape) == (2, 12, 3)
    assert_allclose(losses, [loss(0.5, *task) for task in zip(tasks, y, strict=True)], rtol=1e-6)


def in_shard_map(function, *tasks):
    tasks = spread("Explicit", *tasks)
    specs = {"in_specs": (P(), P("tasks"), P("tasks")), "out_specs": P("tasks")}
    mapped = jax.shard_map(jax.vmap(function, (None, 0, 0)), mesh=tasks[0].sharding.mesh, **specs)
    return jax.jit(jax.grad(lambda alpha, *tasks: mapped(alpha, *tasks).sum())).trace(0.5, *tasks)


def test_shard_map_sums_the_gradient_of_a_shared_alpha():
    traced = in_shard_map(lambda *task: loss(*task, "cholesky"), X, y)
    found = traced.lower().compile()(0.5, *spread("Explicit", X, y))
    above, below = (
        sum(loss(0.5 + step, *task) for task in zip(X, y, strict=True)) for step in (1e-4, -1e-4)
    )
    assert_allclose(found, (above - below) / 2e-4, rtol=1e-6)


@pytest.mark.slow
def test_shard_map_runs_the_upper_rungs_of_a_wide_fit_and_its_gradient():
    rows, targets = X[:, :3] * [1, 1e7, 1], y[:, :3]
    traced = in_shard_map(loss, rows, targets)
    found = traced.lower().compile()(0.5, *spread("Explicit", rows, targets))
    above, below = (
        sum(loss(0.5 + step, *task) for task in zip(rows, targets, strict=True))
        for step in (1e-4, -1e-4)
    )
    assert_allclose(found, (above - below) / 2e-4, rtol=1e-6)


@pytest.mark.parametrize("rows", [3, 12, 200_000], ids=["wide", "tall", "in blocks"])
def test_every_rung_passes_the_type_checks_of_shard_map(rows):
    assert in_shard_map(loss, np.zeros((4, rows, 3)), np.zeros((4, rows))).out_info.shape == ()


def test_a_transfer_guard_lets_alpha_through_and_not_the_data():
    A, b = jax.device_put((X[0], y[0]))
    with jax.transfer_guard("disallow"):
        score = by_cholesky(A, b).score(A, b)
        if jax.__version_info__ >= (0, 10):  # older ones may take `asarray` for an explicit copy
            with pytest.raises(Exception, match="Disallowed host-to-device"):
                by_cholesky(A, y[0])
    assert_allclose(score, by_cholesky(X[0], y[0]).score(X[0], y[0]))


def test_vmap_over_no_tasks():
    fits = jax.eval_shape(jax.vmap(by_cholesky), X[:0], y[:0])
    assert (fits.coef.shape, fits.ok.shape) == ((0, 3), (0,))


def test_a_task_without_query_rows_adds_no_gradient():
    def error(predicted, weights):
        return nq.mse(y[0], predicted, weights=weights)

    value, gradient = jax.jit(jax.value_and_grad(error))(y[1], np.zeros(12, bool))
    assert np.isnan(value)
    assert not gradient.any()


def exported(function, *shapes):
    specs = jax.export.symbolic_args_specs((X, y), shapes)
    return jax.export.export(jax.jit(function))(*specs)


def test_only_a_program_for_one_cpu_that_is_not_saved_calls_numpy(tmp_path):
    def calls_back(lowered):
        return "callback" in lowered.as_text()

    def traced():
        return jax.jit(lambda X, y: nq.ols(X, y).coef).trace(*jax.device_put((X[0], y[0]), cpu))

    cpu, before = jax.devices("cpu")[0], jax.config.jax_compilation_cache_dir
    assert calls_back(traced().lower())
    assert not calls_back(traced().lower(lowering_platforms=("cuda",)))
    jax.config.update("jax_compilation_cache_dir", str(tmp_path))
    try:
        assert not calls_back(traced().lower())
    finally:
        jax.config.update("jax_compilation_cache_dir", before)


@pytest.mark.skipif(jax.__version_info__ < (0, 10), reason="needs JAX 0.10")
def test_an_export_of_any_number_of_tasks_opens_in_a_new_process():
    pytest.importorskip("flatbuffers")
    script = """
import sys, jax, numpy as np, normeq_xp
jax.config.update("jax_enable_x64", True)
X = np.random.default_rng(0).normal(size=(2, 12, 3))
fit = jax.export.deserialize(sys.stdin.buffer.read()).call(X, X[..., 0])
print(type(fit).__name__, fit.degree, *fit.coef[1])
"""
    stored = exported(jax.vmap(by_cholesky), "b, _, _", "b, _").serialize()
    printed = subprocess.check_output([sys.executable, "-c", script], input=stored).decode().split()
    assert printed[:2] == ["Fit", "1"]
    assert_allclose(np.array(printed[2:], float), by_cholesky(X[1], X[1, :, 0]).coef)


def test_an_export_predicts_for_any_number_of_rows():
    fit = by_cholesky(X[0], y[0])
    spec = jax.export.symbolic_args_specs((X[0],), ("rows, _",))
    found = jax.export.export(jax.jit(fit.predict))(*spec).call(X[1, :5])
    assert_allclose(found, fit.predict(X[1, :5]))


@pytest.mark.parametrize("shapes", [("b, _, _", "b, _"), ("_, m, _", "_, m")])
def test_a_fit_refuses_other_symbolic_sizes_by_name(shapes):
    with pytest.raises(TypeError, match=r"X has the symbolic shape \([b8], (12|m), 3\)"):
        exported(by_cholesky, *shapes)

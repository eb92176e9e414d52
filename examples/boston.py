"""Fit the Boston housing data on each installed backend, and compare the answers."""

from importlib.util import find_spec

import numpy as np

import normeq_xp as nq


def backends():
    """Yield a name, and a function that fits NumPy data there."""
    yield "NumPy", nq.ols
    if find_spec("jax"):
        import jax

        jax.config.update("jax_enable_x64", True)
        yield f"JAX ({jax.default_backend()}, jit)", jax.jit(nq.ols)
    if find_spec("torch"):
        import torch

        device = "cuda" if torch.cuda.is_available() else "cpu"
        yield f"PyTorch ({device})", lambda X, y: nq.ols(torch.asarray(X, device=device), y)
    if find_spec("cupy"):
        import cupy

        if cupy.is_available():
            yield "CuPy", lambda X, y: nq.ols(cupy.asarray(X), y)


def main():
    boston = nq.load_boston()
    columns = {}
    for name, ols in backends():
        fit = ols(boston.X, boston.y)
        scores = fit.score(boston.X, boston.y), nq.rmse(boston.y, fit.predict(boston.X))
        columns[name] = [float(value) for value in (fit.intercept, *fit.coef, *scores)]

    table = np.array(list(columns.values())).T
    print(" " * 10 + "".join(f"{name:>18}" for name in columns))
    for label, row in zip(("intercept", *boston.feature_names, "R²", "RMSE"), table, strict=True):
        print(f"{label:<10}" + "".join(f"{value:>18.10f}" for value in row))
    disagreement = np.max(np.ptp(table, axis=1) / abs(table[:, 0]))
    print(f"\nLargest relative disagreement between backends: {disagreement:.1e}")


if __name__ == "__main__":
    main()

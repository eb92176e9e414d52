"""Seeded problems with a chosen shape, conditioning and units."""

from dataclasses import dataclass, field, replace

import numpy as np

import normeq_xp as nq


def conditioned(rng, rows, columns, cond, residual=0.0):
    """Centred columns of about this condition number; a residual this many times the fit."""
    rank = min(rows - 1, columns)
    left = np.linalg.qr(np.column_stack([np.ones(rows), rng.normal(size=(rows, rank + 1))]))[0]
    right = np.linalg.qr(rng.normal(size=(columns, rank)))[0]
    X = left[:, 1 : rank + 1] * np.geomspace(1, 1 / cond, rank) @ right.T
    y = X @ rng.normal(size=columns)
    return X, y + residual * np.linalg.norm(y) * left[:, -1]


def dependent(rng, rows, columns, rank, cond=1.0):
    """Integer columns of exactly this rank, the independent ones of about this condition."""
    basis = np.round(conditioned(rng, rows, rank, cond)[0] * 1000 * cond)
    mixing = rng.integers(-2, 3, size=(rank, columns - rank))
    return rng.permutation(np.column_stack([basis, basis @ mixing]), axis=1)


def start_and_end(first, span, longest, rows=200, dtype=float):
    """Starts and ends, and a target that hangs on their difference."""
    rng = np.random.default_rng(0)
    start, share = rng.uniform(0, span, rows), rng.uniform(0.1, 1, rows)
    X = (first + np.c_[start, start + share * longest]).round()
    y = 3 * share + 4 * share**2 + start / span + rng.normal(size=rows) / 10
    return X.astype(dtype), y.astype(dtype)


@dataclass
class Case:
    """A problem, and the options that `ridge` and the exact oracle both take."""

    name: str
    X: np.ndarray
    y: np.ndarray
    alpha: float = 0.0
    options: dict = field(default_factory=dict)

    def astype(self, dtype):
        def cast(a):
            return a.astype(dtype) if isinstance(a, np.ndarray) else a

        options = {name: cast(value) for name, value in self.options.items()}
        return Case(self.name, cast(self.X), cast(self.y), float(dtype(self.alpha)), options)


TALL, SQUARE, WIDE = (30, 5), (6, 6), (5, 9)


def sweep(shape, single=False, seed=0):
    """Cases of one shape, all weighted, so that a compiler sees one program."""
    rng = np.random.default_rng([seed, *shape])
    rows, columns = shape
    decades, conds = (15, range(6)) if single else (150, range(0, 15, 2))
    mild = 30.0 if single else 1e4

    def case(name, X, y, alpha=0.0, weights=None):
        weights = np.ones(rows) if weights is None else weights
        made = Case(name, X, y, float(alpha), {"weights": weights})
        return made.astype(np.float32) if single else made

    def scales(spread):
        return 10.0 ** rng.uniform(-spread, spread, columns)

    for exponent in conds:
        for residual in (0, 1e-6, 1):
            X, y = conditioned(rng, *shape, 10.0**exponent, residual)
            yield case(f"cond 1e{exponent}, residual {residual}", X, y)
        X, y = conditioned(rng, *shape, 10.0**exponent, 1)
        yield case(f"cond 1e{exponent}, mixed units", X * scales(3), y)
        yield case(f"cond 1e{exponent}, weighted", X, y, weights=rng.uniform(0.5, 2, rows))
        yield case(f"cond 1e{exponent}, tiny alpha", X, y, alpha=100.0**-exponent)

    for cond in (1.0, mild):
        X, y = conditioned(rng, *shape, cond, 0.5)
        for spread in (1, decades / 10, decades):
            yield case(f"cond {cond}, units over {spread} decades", X * scales(spread), y)
            yield case(f"cond {cond}, {spread} decades, ridge", X * scales(spread), y, alpha=1)
        for scale in (10.0**-decades, 10.0**decades):
            yield case(f"cond {cond}, X times {scale}", X * scale, y)
            yield case(f"cond {cond}, X and y times {scale}", X * scale, y * scale)
            yield case(f"cond {cond}, weights {scale}", X, y, scale, np.full(rows, scale))
        for offset in (10, mild, mild**2):
            shifts = offset * rng.uniform(-1, 1, columns) * X.std()
            yield case(f"cond {cond}, offset {offset}", X + shifts, y + offset)
        for spread in (2, 4) if single else (2, 6, 12):
            weights = 10.0 ** rng.uniform(-spread, spread, rows)
            yield case(f"cond {cond}, weights over {spread} decades", X, y, weights=weights)
            yield case(f"cond {cond}, {spread} decades of weight, ridge", X, y, 1e-3, weights)
        for alpha in 10.0 ** np.linspace(-2 * decades, 2 * decades, 5), (1e-8, 1e-3, 1e3, 1e8):
            yield from (case(f"cond {cond}, alpha {a}", X, y, a) for a in alpha)
        absent = np.arange(rows) % 3 == 0
        garbage = np.where(absent[:, None], 10.0 ** (2 * decades), X)
        for alpha in 0, 0.1:
            yield case(f"cond {cond}, absent rows, alpha {alpha}", garbage, y, alpha, 1.0 - absent)
        yield case(f"cond {cond}, constant y", X, np.full(rows, 0.1))
        yield case(f"cond {cond}, zero y", X, np.zeros(rows))
        yield case(f"cond {cond}, constant column", np.c_[X[:, 1:], np.full(rows, 0.1)], y)

    rank = min(rows - 1, columns) - 2
    for cond in (1.0, 30.0) if single else (1.0, 1e3, 1e6, 1e9):
        X, y = dependent(rng, *shape, rank, cond), rng.normal(size=rows)
        for bits in (0, 10, 3 * decades // 2):
            units = 2.0 ** rng.integers(-bits, bits + 1, columns)
            yield case(f"dependent, cond {cond}, units over {bits} bits", X * units, y)
        yield case(f"dependent, cond {cond}, ridge", X, y, alpha=1)
        yield case(f"dependent, cond {cond}, weighted", X + 5, y, weights=rng.uniform(0, 9, rows))


def _one_hot(rng, rows, levels):
    return np.eye(levels)[rng.permutation(rows) % levels]


def _units(rng, columns, decades):
    return 10.0 ** rng.uniform(-decades, decades, columns)


def _blocks(rng, rows, decades):
    measured = rng.normal(size=(rows, 2)) * _units(rng, 2, decades)
    return np.c_[_one_hot(rng, rows, 3), _one_hot(rng, rows, 4), measured], 1


def _category_and_amount(rng, rows, decades):
    amount = rng.integers(1, 24, rows) * 10.0 ** rng.integers(0, decades)
    return np.c_[_one_hot(rng, rows, 2), amount], 2


def _powers(rng, rows, decades):
    x = rng.uniform(-1, 1, (rows, 2)) + rng.choice([0, 1, 30, 2000], 2)
    return (x * _units(rng, 2, decades / 3), 3) if rng.integers(2) else (x[:, :1], 3)


def _expanded(table):
    def expanded(*arguments):
        return nq.polynomial_features(*table(*arguments)), 1

    return expanded


def _tanh(rng, rows, _):
    slopes = np.linspace(0.5, 2, 9) * rng.choice([0.1, 1, 3])
    return np.tanh(np.outer(rng.uniform(-1, 1, rows), slopes) + np.linspace(-1, 1, 9)), 1


def _bumps(rng, rows, _):
    gaps = rng.uniform(-1, 1, (rows, 1)) - np.linspace(-1, 1, 9)
    return np.exp(-((gaps / rng.choice([0.3, 1, 4])) ** 2)), 1


def _mixed_units(rng, rows, decades):
    X = conditioned(rng, rows, 9, 10.0 ** rng.uniform(0, decades))[0]
    return X * _units(rng, 9, decades), 1


def _far(rng, rows, decades):
    levels = rng.choice([0, 1], 9) * 10.0 ** rng.uniform(0, 1.5 * decades, 9)
    return (rng.normal(size=(rows, 9)) + levels) * _units(rng, 9, 2), 1


def _counts(rng, rows, decades):
    """Integers: a start, an end and their difference; counts, their total, and a copy."""
    start = 10 ** rng.integers(1, decades + 3) + rng.integers(0, 999, rows)
    counts = rng.poisson(3, (rows, 5))
    totals = counts[:, 1:].sum(axis=1)
    return np.c_[start, start + counts[:, 0], counts, totals, 12 * counts[:, 1]], 1


#: Each makes the features of a table, and the degree that expands them to at most nine terms.
TABLES = {
    "one-hot blocks": _blocks,
    "one-hot by degree": _category_and_amount,
    "one-hot expanded": _expanded(_category_and_amount),
    "powers by degree": _powers,
    "powers expanded": _expanded(_powers),
    "tanh": _tanh,
    "bumps": _bumps,
    "mixed units": _mixed_units,
    "far from zero": _far,
    "integers": _counts,
}


def everyday(table, rows, seed, single=False, **fixed):
    """A table of a common kind, with a target, a penalty and options drawn by `seed`."""
    rng = np.random.default_rng([seed, rows, *table.encode()])
    X, degree = TABLES[table](rng, rows, 3 if single else 7)
    signal = (X - X.mean(axis=0)) / (X.std(axis=0) + 1e-30) @ rng.normal(size=X.shape[1])
    y = signal + rng.choice([0, 1e-3, 1, 30]) * rng.normal(size=rows) + rng.choice([0, 0, 100])
    alpha = rng.choice([0, 0, 1e-20, 1e-12, 1e-9, 1e-6, 1e-3, 1e-3, 1, 1, 1e3, 1e9])
    weights = [None, None, rng.integers(0, 4, rows) + np.eye(rows)[0], _units(rng, rows, 3)]
    options = {
        "weights": weights[rng.integers(4)],
        "intercept": bool(rng.random() < 0.7),
        "standardize": bool(rng.random() < 0.3),
        "degree": degree,
    }
    case = Case(f"{table}, {rows} rows, seed {seed}", X, y, float(alpha), options | fixed)
    if not single:
        return case
    case = case.astype(np.float32)
    return replace(case, X=X.astype(np.int32)) if X.dtype.kind == "i" else case

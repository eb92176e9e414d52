"""The stored format: what the pickle of a result or an estimator holds, and how old ones open.

A pickle names a public class, and holds its attributes by name beside the format's version. The
private parts of a result are dicts, so their classes may move, but the names of their fields are
format too. To change a field, raise `VERSION`, migrate in `result_state`, and add a folder of
fixtures to tests/stored.

Version 0 has no number. It names classes by their private modules, and holds tuples by position.
"""

import sys
from collections.abc import Iterable
from dataclasses import replace
from pickle import UnpicklingError
from types import ModuleType
from typing import Any

from ._backends import Array, backend_of, namespace
from ._design.plane import Local
from ._design.polynomial import column_count
from ._design.rounding import allowance
from ._design.scatter import Mean
from ._design.stream import Stream
from ._design.triangle import Triangle
from ._inputs.columns import Columns
from ._inputs.labels import Labels
from ._numerics.dense import diagonal_matrix, largest, norm, or_one, unit_for
from ._stats.basis import Basis
from ._stats.covariance import Covariance

State = dict[str, Any]

VERSION = 2
VERSION_KEY = "_format_version"

#: The private parts of results, by the name of the field that holds each.
PARTS: dict[str, Any] = {
    "_local": Local,
    "_columns": Columns,
    "_labels": Labels,
    "_stream": Stream,
    "sums": Triangle,
    "mean": Mean,
    "_covariance": Covariance,
    "basis": Basis,
}

#: Where version 0 had the classes whose modules are gone. No new module may take these names.
#: The others that it names must stay importable, and `Basis` and `Covariance` must take its tuples.
OLD_MODULES = {
    "Fit": "_results",
    "IterativeFit": "_results",
    "Moments": "_moments",
    "Scaler": "_preprocessing",
    "Selection": "_selection.selection",
    "Summary": "_stats.result",
    "Mean": "_rows.scatter",
    "Triangle": "_rows.triangle",
    "Stream": "_rows.stream",
}

#: The fields of a summary in version 1 that are now among its `_diagnostics`.
OLD_DIAGNOSTICS = """
    r2 adj_r2 f log_likelihood aic bic skewness kurtosis jarque_bera breusch_pagan durbin_watson
    standardized_residuals studentized_residuals cooks_distance importance vif correlation
""".split()  # noqa: SIM905

#: The error estimate of a stream has room for products that are rounded this many times as much.
ROUNDINGS_COVERED = 8


def publish(module: str, exports: Iterable[Any]) -> None:
    """Have new pickles name the exported classes by `module`, and let old ones find them."""
    for kind in exports:
        if isinstance(kind, type):
            kind.__module__ = module
            _alias(kind.__name__, kind)


def stamped(state: State) -> State:
    return {VERSION_KEY: VERSION, **state}


def unstamped(state: State) -> tuple[int, State]:
    """The version of a stored state, and the rest of it."""
    state = dict(state)
    version = state.pop(VERSION_KEY, 0)
    if version > VERSION:
        raise UnpicklingError(
            f"This pickle has format version {version}, and this release of normeq_xp reads "
            f"versions up to {VERSION}. Upgrade normeq_xp to open it."
        )
    return version, state


def plain(state: State) -> State:
    """With the private parts as dicts."""
    return state | {
        name: plain(part._asdict() if hasattr(part, "_asdict") else dict(vars(part)))
        for name, part in state.items()
        if isinstance(part, PARTS.get(name, ()))
    }


def result_state(stored: State) -> State:
    """The attributes of a result, from what any version stored."""
    version, state = unstamped(stored)
    state = _from_version_0(state) if version == 0 else state
    state = _with_parts(_old_summary(state) if version < 2 and "_covariance" in state else state)
    if version < 2 and "_stream" in state:
        state["_stream"] = backend_of(state["_stream"].merges).call(Stream.sealed, state["_stream"])
    return state


def _with_parts(state: State) -> State:
    return state | {
        name: PARTS[name](**_with_parts(part))
        for name, part in state.items()
        if name in PARTS and isinstance(part, dict)
    }


def _alias(name: str, value: Any) -> None:
    # `pickle` imports the package first, and then finds the module already there.
    if name in OLD_MODULES:
        module = f"{__package__}.{OLD_MODULES[name]}"
        setattr(sys.modules.setdefault(module, ModuleType(module)), name, value)


class _OldTuple(tuple[Any, ...]):
    """Stands in for a named tuple of version 0, which is rebuilt from its fields in order."""

    def __new__(cls, *fields: Any) -> "_OldTuple":
        return super().__new__(cls, fields)


for _name in "Mean", "Triangle", "Stream":
    _alias(_name, _OldTuple)


def _from_version_0(state: State) -> State:
    """As version 1 has it. Any result inside, such as a summary's fit, has been migrated."""
    if "coef" in state:
        # Only a fit of one feature can have had a 1-D X, and version 0 predicted as if it had.
        flat = state["n_features"] == 1
        return state | {"target_names": None, "_flat": flat, "_local": _old_local(state)}
    if "_stream" in state:
        columns = vars(state["_columns"])
        features, degree = columns["features"], columns["degree"]
        return {
            "_stream": _old_stream(state["_stream"], features, degree),
            "_columns": columns | {"target_names": None, "flat": features == 1},
        }
    if "_covariance" in state:
        fit = replace(state["fit"], target_names=state["target_names"])
        covariance = _old_covariance(state["_covariance"], fit.cond)
        return state | {"fit": fit, "_covariance": covariance, "row_names": None}
    if "path" in state:
        return state | {"term_sd": None}
    return state


def _old_summary(state: State) -> State:
    """From version 1, which had each diagnostic as a field."""
    basis = dict(state["_covariance"]["basis"])
    cond = namespace(state["params"]).astype(basis.pop("cond"), state["params"].dtype)
    figures = {name: state.pop(name) for name in OLD_DIAGNOSTICS}
    return state | {
        "_covariance": state["_covariance"] | {"basis": basis, "floor": None},
        "_diagnostics": figures | {"within_r2": None, "_cond": cond[..., 0, 0]},
        **dict.fromkeys(("n_clusters", "lags", "effects", "_labels")),
    }


def _old_local(fit: State) -> State:
    """Version 0 kept only the raw terms, which are those about zero."""
    coef, intercept, batch = fit["coef"], fit["intercept"], tuple(fit["ok"].shape)
    ops = backend_of(coef)
    coef, level = (ops.xp.astype(a, ops.widest_float(coef)) for a in (coef, intercept[..., None]))
    if intercept.ndim == len(batch):  # y had no axis for targets
        coef, level = coef[..., None], level[..., None]
    origin = ops.full((*batch, 1, fit["n_features"]), 0.0, coef)
    return {"origin": origin, "origin_low": None, "coef": coef, "level": level.mT}


def _old_stream(stream: tuple[Any, ...], features: int, degree: int) -> State:
    ((weight, shift, offset), factor), merges, eps = stream
    xp, columns = namespace(factor), factor[..., :features]
    # The ranges were not kept, but none is under two standard deviations.
    unit = unit_for(largest(xp.abs(columns), -2))
    ranges = 2 * norm(columns * unit) / xp.sqrt(or_one(weight)) / unit
    zeros = xp.zeros_like(ranges)
    # One eps judged all features: within a factor of 4 of float32's, or float64's, or 0 if no rows.
    rounding = xp.where(eps > 2.0**-52, zeros + allowance(2.0**-23), allowance(2.0**-52))
    # Products were formed about zero, so they are rounded on the scale of their means, where the
    # solver expects that of their spreads.
    levels = xp.abs(shift[..., :features])
    offsets = xp.where(ranges > rounding * levels, levels / or_one(ranges), 0.0)
    sizes = largest(xp.abs(factor), -2) + xp.abs(shift)
    return {
        "sums": {"mean": {"weight": weight, "shift": shift, "offset": offset}, "factor": factor},
        "merges": merges,
        "rounding": xp.sign(eps) * rounding,
        "ranges": ranges,
        "origin": zeros if degree > 1 else None,
        "excess": largest(offsets) / ROUNDINGS_COVERED if degree > 1 else None,
        "occupied": xp.sign(sizes[..., : column_count(features, degree)]) if degree > 1 else None,
    }


def _old_covariance(covariance: tuple[Any, ...], cond: Array) -> State:
    (unit, mean, whitener, null, noise, rank, *_), scale, relative, *_ = covariance
    xp = namespace(unit)
    basis = {
        "unit": unit,
        "mean": mean,
        "whitener": whitener,
        "null": null,
        "noise": noise,
        "rank": rank,
        # The basis had that of the uncentred columns, and the summary showed its fit's.
        "cond": xp.astype(cond[..., None, None], unit.dtype),
        "raw": diagonal_matrix(xp.concat([xp.ones_like(rank), unit], axis=-1).mT),
    }
    return {"basis": basis, "scale": scale, "relative": relative, "moves": None, "deviations": None}

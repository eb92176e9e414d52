"""The `bounds` argument: a lower and an upper side, each a number, a vector or a mapping."""

from collections.abc import Mapping
from math import inf, nan
from typing import Any

from .._backends import Array, backend_of, namespace
from .._design.polynomial import term_names
from . import frames
from .arrays import as_arrays, known_to_fail
from .options import checked_columns


def checked_bounds(bounds: Any, features: int, names: frames.Names | None, degree: int) -> Array:
    """`(2, p)`, in its own library. Traced values that would be refused become NaN."""
    p = checked_columns(features, degree)
    bounds = (bounds.lb, bounds.ub) if hasattr(bounds, "lb") else bounds  # SciPy's class
    if getattr(bounds, "shape", ())[:1] == (2,) and not frames.is_labelled(bounds):
        bounds = bounds[0, ...], bounds[1, ...]
    if not isinstance(bounds, tuple | list) or len(bounds) != 2:
        raise TypeError("bounds must be a pair, (lower, upper), such as (0, math.inf).")
    sides: dict[str, Any] = {}
    for name, side, endless in zip(("bounds[0]", "bounds[1]"), bounds, (-inf, inf), strict=True):
        if isinstance(side, Mapping) or frames.is_labelled(side):
            side = _by_name(name, side, term_names(features, names, degree), endless)
        sides[name] = endless if side is None else side
    arrays = as_arrays(**sides)
    for name, side in zip(sides, arrays, strict=True):
        if tuple(side.shape) not in ((), (1,), (p,)):
            raise ValueError(
                f"{name} has shape {tuple(side.shape)}, but must be a number, or one for each "
                f"term: {(p,)}. The intercept has no bounds."
            )
    lower, upper = (backend_of(side).computed(side) for side in arrays)
    ops = backend_of(lower)
    xp, dtype = ops.xp, ops.widest_float(lower)
    with ops.scope(lower):
        lower, upper = (xp.broadcast_to(xp.astype(a, dtype), (p,)) for a in (lower, upper))
        valid = (lower <= upper) & (lower < inf) & (upper > -inf)
        if known_to_fail(~xp.isnan(lower) & ~xp.isnan(upper)):
            raise ValueError("bounds has NaN. For a side without a bound, use an infinity.")
        if known_to_fail(valid):
            raise ValueError(
                f"bounds leave no value for term {int(xp.argmin(xp.astype(valid, dtype)))}: "
                "a lower bound must be at most its upper one, with a finite number between."
            )
        return xp.where(valid[None, :], xp.stack([lower, upper]), nan)


def stacked_bounds(bounds: Array, problems: int, dtype: Any) -> tuple[Array, Array]:
    """Each side as `(batch, p, 1)`."""
    xp = namespace(bounds)
    both = xp.broadcast_to(xp.astype(bounds, dtype).T, (problems, bounds.shape[1], 2))
    return both[..., :1], both[..., 1:]


def _by_name(name: str, side: Any, terms: frames.Names, endless: float) -> Any:
    """In the order of `terms`. A series without names is taken by position."""
    if not (isinstance(side, Mapping) or frames.is_row(side, terms)):
        return side
    named = frames.by_term(name, side, terms)
    return [named.get(term, endless) for term in terms]

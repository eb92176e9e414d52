"""Checks of the arguments that are not data."""

from collections.abc import Sequence
from math import inf
from numbers import Integral, Real
from typing import Any

from .._backends import Array, backend_of, host, namespace
from .._design.polynomial import column_count
from .arrays import known_to_fail, shape_of

#: Higher powers overflow or vanish for almost any data, and take long to enumerate.
MAX_DEGREE = 100

#: Listing more terms than this takes seconds before any arithmetic starts.
MAX_COLUMNS = 1_000_000

#: 8 GB in float64: the most that an expansion may make the package hold at once.
MAX_ELEMENTS = 1_000_000_000

#: Minutes of a processor: the most multiplications that one pass over a wide expansion may take.
MAX_WORK = 10_000_000_000_000

#: Up to this width, a long run is due to the rows that were given, and not to a slip in `degree`.
WIDEST_OF_ANY_LENGTH = 3_000

#: A fit holds about this many arrays the size of its Gram matrix, or of a wide design.
COPIES_HELD = 6

NO_WEIGHT = "weights are all zero, so no rows are left."


def check_choice(name: str, value: Any, choices: Sequence[Any]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, (bool, host.xp.bool)):
        raise TypeError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def whole_number(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, (int, Integral)):
        raise TypeError(f"{name} must be an integer, not {value!r}.")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value}.")
    return int(value)


def real_number(name: str, value: Any, most: float) -> float:
    if not isinstance(value, Real):
        raise TypeError(f"{name} must be a Python number, not {value!r}.")
    if not 0 <= float(value) <= most:
        raise ValueError(f"{name} must be from 0 to {most}, not {value}.")
    return float(value)


def checked_columns(features: int, degree: int, interaction_only: bool = False) -> int:
    """The number of columns in an expansion, if that is within the limits."""
    if degree > MAX_DEGREE:
        raise ValueError(f"degree is {degree}, and the limit is {MAX_DEGREE}.")
    columns = column_count(features, degree, interaction_only)
    if degree > 1 and columns > MAX_COLUMNS:
        raise ValueError(
            f"degree {degree} expands {features} features to {columns:,} columns, "
            f"and the limit is {MAX_COLUMNS:,}. Lower the degree or use fewer features."
        )
    return columns


def check_expansion_fits(degree: int, columns: int, rows_held: int) -> None:
    if degree > 1 and columns * rows_held > MAX_ELEMENTS:
        raise ValueError(
            f"degree {degree} gives {columns:,} columns, which need {columns * rows_held:,} "
            f"numbers in memory, and the limit is {MAX_ELEMENTS:,}. "
            "Lower the degree or use fewer features."
        )


def check_expansion_solvable(degree: int, columns: int, problems: int, rows: int) -> None:
    """Within the limit on memory; and on time, if the rows have been counted."""
    side = problems * min(rows, columns)
    check_expansion_fits(degree, columns, COPIES_HELD * side)
    work = rows * columns * side
    if degree > 1 and columns > WIDEST_OF_ANY_LENGTH and MAX_WORK < work < inf:
        raise ValueError(
            f"degree {degree} gives {columns:,} columns, which on {rows:,} rows need {work:.1e} "
            f"multiplications, and beyond {WIDEST_OF_ANY_LENGTH:,} columns the limit is "
            f"{MAX_WORK:.0e}. Lower the degree, or use fewer features or rows."
        )


def check_alpha_shape(
    shape: tuple[int, ...], batch: tuple[int, ...], targets: tuple[int, ...]
) -> None:
    """Its axes begin with the batch's, so that what they mean does not depend on their sizes."""
    full = batch + targets
    has_batch = len(shape) >= len(batch) or set(shape) <= {1}
    if has_batch and broadcasts(shape, full[: len(shape)]):
        return
    per_target = f", or one for each problem and target, {full}" if targets else ""
    shared = any(broadcasts(shape, to) for to in (batch, full))
    raise ValueError(
        f"alpha has shape {shape}, but must be a number, or one for each problem, {batch}"
        f"{per_target}." + " To share it along an axis of the batch, pass alpha[None]." * shared
    )


def check_not_negative(name: str, values: Array) -> None:
    """Refuse negative and non-finite values, unless they are traced and so unknown."""
    ops = backend_of(values)
    values = ops.xp.astype(values, ops.widest_float(values))
    if known_to_fail(ops.xp.isfinite(values) & (values >= 0)):
        raise ValueError(f"{name} is negative, NaN or inf, but must be finite and zero or more.")


def check_weights(weights: Array, shape: tuple[int, ...], *, values: bool) -> None:
    """One weight for each row of `shape`. With `values`, read them too."""
    if shape_of(weights)[-1:] != shape[-1:] or not broadcasts(shape_of(weights), shape):
        raise ValueError(
            f"weights has shape {tuple(weights.shape)}, but needs one for each row: {shape}."
        )
    if values:
        check_not_negative("weights", weights)
        xp = namespace(weights)
        if known_to_fail(xp.any(xp.astype(weights, xp.bool))):
            raise ValueError(NO_WEIGHT)


def broadcasts(shape: tuple[int, ...], to: tuple[int, ...]) -> bool:
    pairs = zip(reversed(shape), reversed(to), strict=False)
    return len(shape) <= len(to) and all(size in (1, wanted) for size, wanted in pairs)

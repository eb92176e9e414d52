"""How much of a column rounding can account for."""

from .._backends import Array

#: A direction this many eps of its columns' uncentred norms, or less, is rounding. Columns
#: computed from others lie within 6 eps of dependence; condition 1e4 in float32 is 840 eps.
RANK_CUTOFF = 32

#: Enough where the arithmetic is wider than the input, and so adds no rounding of its own.
INPUT_ONLY_CUTOFF = 8


def design_eps(input_eps: float, working_eps: float) -> float:
    """The eps by which a design is judged."""
    return max(working_eps, input_eps * INPUT_ONLY_CUTOFF / RANK_CUTOFF)


def negligible(size: Array, eps: Array | float) -> Array:
    """The most that rounding by `eps` can account for, in a column of this uncentred size."""
    return RANK_CUTOFF * eps * size

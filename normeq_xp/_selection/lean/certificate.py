"""What the tall and the wide route both ask of a problem, and what they hand back."""

from ..._backends import Array
from ..._design.design import Design
from ..._design.rounding import coarsest_rounding
from ..._numerics.dense import epsilon
from ..anchor import allowed_error
from ..scores import RidgeScores

#: The scores, and for which problems they hold. None if for none.
Attempt = tuple[RidgeScores, Array] | None


def rounding_share(design: Design, like: Array) -> float:
    """The share of the raw columns that every direction must pass: for its rank, or its digits."""
    of_products = epsilon(like) / allowed_error(like) if design.model.degree > 1 else 0.0
    return max(2 * coarsest_rounding(design), of_products, epsilon(like))

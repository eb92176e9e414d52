"""What a sparse X does not combine with, because that would take a dense matrix of its size."""

from .._backends import Array
from .._backends.sparse import is_sparse
from .._design.sparse import LARGEST_SIDE


def check_side(X: Array, what: str, remedy: str, *, may_be_wide: bool = False) -> None:
    """For `what` needs a dense `p × p` matrix; or, if it `may_be_wide`, the smaller square."""
    if is_sparse(X) and (min(X.shape) if may_be_wide else X.shape[1]) > LARGEST_SIDE:
        (rows, columns), sides = X.shape, "rows or columns" if may_be_wide else "columns"
        raise ValueError(
            f"X is sparse, with {rows:,} rows and {columns:,} columns, but {what} forms a dense "
            f"square matrix, and the limit is {LARGEST_SIDE:,} {sides}. {remedy}"
        )


def check_unexpanded(X: Array, degree: int, where: str) -> None:
    if is_sparse(X) and degree > 1:
        raise ValueError(
            f"A sparse X does not combine with degree {where}. Expand it first, as scikit-learn's "
            "PolynomialFeatures can without making it dense."
        )

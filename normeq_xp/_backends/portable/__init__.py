"""The backend for any array API library, and the interface that the others specialise.

It has a file for each job. Every array that a solver hands to a backend is three-dimensional, with
one entry per problem on its first axis.
"""

from .algebra import Algebra
from .arrays import Arrays
from .control import Control
from .derivatives import Derivatives
from .rows import Rows


class Backend(Algebra, Derivatives, Control, Rows, Arrays):
    """An array namespace, with what the standard leaves out."""

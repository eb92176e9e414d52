"""The data that ships with the package. `README.md` here gives its credit."""

from dataclasses import dataclass, field
from importlib.resources import files

from .._api.results import STATIC, Result
from .._backends import Array, host
from .._inputs.frames import Names


@dataclass(frozen=True, eq=False, repr=False)
class Dataset(Result):
    """Features `X`, `(m, p)`, with their `feature_names`, and the target `y`, `(m,)`.

    >>> nq.load_boston().feature_names[:2]
    ('CRIM', 'ZN')
    """

    X: Array
    y: Array
    feature_names: Names = field(metadata=STATIC)

    def __post_init__(self) -> None:
        """The arrays stay writable: they are input, and each call loads its own."""


def load_boston() -> Dataset:
    """The Boston housing table of Harrison and Rubinfeld (1978), as NumPy float64 arrays.

    `X` is 506 × 13 and `y` is the median home value. Column B encodes an untested assumption about
    racial segregation, so use the table as a numerical check and not as evidence about housing.

    >>> boston = nq.load_boston()
    >>> round(float(nq.ols(boston.X, boston.y).intercept), 6)
    36.459488
    """
    header, *lines = files(__name__).joinpath("boston.csv").read_text("ascii").splitlines()
    table = host.xp.loadtxt(lines, delimiter=",")
    return Dataset(table[:, :-1].copy(), table[:, -1].copy(), tuple(header.split(",")[:-1]))

"""The columns that a `Moments` summarises, which every later chunk and fit must match."""

from dataclasses import dataclass
from math import prod

from .._design.polynomial import column_count
from .frames import Names
from .options import MAX_ELEMENTS


@dataclass(frozen=True)
class Columns:
    """What the rows of a summary look like."""

    features: int
    degree: int
    targets: tuple[int, ...]  #: `(k,)`, or `()` if y has no axis for targets
    names: Names | None
    narrow: bool  #: whether results are float32 although the summary is wider

    @property
    def terms(self) -> int:
        return column_count(self.features, self.degree)

    @property
    def width(self) -> int:
        return self.terms + prod(self.targets)

    def __str__(self) -> str:
        targets = f"{self.targets[0]} target columns" if self.targets else "a 1-D target"
        return f"{self.features} features at degree {self.degree} and {targets}"

    def check_alike(self, other: "Columns", what: str) -> None:
        if str(self) != str(other):
            raise ValueError(f"This summary has {self}, but {what} has {other}.")
        if self.names and other.names and self.names != other.names:
            raise ValueError(
                f"This summary has the columns {self.names}, but {what} has {other.names}. "
                "Select the same columns, in the same order."
            )

    def check_size(self, batch: tuple[int, ...]) -> None:
        if (size := prod(batch) * self.width**2) > MAX_ELEMENTS:
            raise ValueError(
                f"A summary of {self.width:,} columns needs {size:,} numbers, and the limit is "
                f"{MAX_ELEMENTS:,}. Use fewer columns, or give all the rows to ols or ridge."
            )

"""The columns that a `Moments` summarises, which every later chunk and fit must match."""

from dataclasses import dataclass, replace
from math import prod

from .._design.polynomial import column_count
from .frames import Names, check_same_names
from .options import COPIES_HELD, MAX_ELEMENTS


@dataclass(frozen=True)
class Columns:
    """What the rows of a summary look like."""

    features: int
    degree: int
    targets: tuple[int, ...]  #: `(k,)`, or `()` if y has no axis for targets
    names: Names | None
    narrow: bool  #: whether results are float32 although the summary is wider
    target_names: Names | None = None
    flat: bool = True  #: whether X may have been 1-D

    @property
    def terms(self) -> int:
        return column_count(self.features, self.degree)

    @property
    def width(self) -> int:
        return self.terms + prod(self.targets)

    def __str__(self) -> str:
        targets = f"{self.targets[0]} target columns" if self.targets else "a 1-D target"
        return f"{self.features} features at degree {self.degree} and {targets}"

    def merged(self, other: "Columns") -> "Columns":
        return replace(
            self,
            names=self.names or other.names,
            narrow=self.narrow and other.narrow,
            target_names=self.target_names or other.target_names,
            flat=self.flat or other.flat,
        )

    def places_in(self, other: "Columns", what: str) -> list[int]:
        """Where each of our terms and targets is among those of `other`, which must be alike."""
        if str(self) != str(other):
            raise ValueError(f"This summary has {self}, but {what} has {other}.")
        if self.degree > 1 and self.names and other.names and self.names != other.names:
            raise ValueError(
                f"This summary has the columns {self.names}, but {what} has {other.names}. "
                "Select the same columns, in the same order."
            )
        terms, targets = list(range(self.terms)), list(range(prod(self.targets)))
        if self.degree == 1 and self.names and other.names:
            terms = _places(self.names, other.names, "columns", what)
        if len(targets) > 1 and self.target_names and other.target_names:
            targets = _places(self.target_names, other.target_names, "targets", what)
        return terms + [self.terms + place for place in targets]

    def check_size(self, batch: tuple[int, ...]) -> None:
        # The factors themselves, and the copies of one that making or merging it takes.
        if (size := (prod(batch) + COPIES_HELD) * self.width**2) > MAX_ELEMENTS:
            raise ValueError(
                f"A summary of {self.width:,} columns needs {size:,} numbers, and the limit is "
                f"{MAX_ELEMENTS:,}. Use fewer columns, or give all the rows to ols or ridge."
            )


def _places(names: Names, among: Names, kind: str, what: str) -> list[int]:
    check_same_names(among, names, kind, what.capitalize())
    places = {name: i for i, name in enumerate(among)}
    return [places[name] for name in names]

"""NIST's eleven certified regression problems, and the count of correct digits."""

import json
from dataclasses import dataclass
from fractions import Fraction
from math import log10

import numpy as np


@dataclass
class Certified:
    x: np.ndarray
    y: np.ndarray
    degree: int
    intercept: bool
    params: list  # decimal strings, the intercept first if there is one

    @property
    def design(self):
        """The powers rounded to float64, which is what a peer is given."""
        return np.hstack([self.x**power for power in range(1, self.degree + 1)])

    def digits(self, coef, intercept):
        """Of the worst coefficient, between 0 and the 15 that are certified."""
        found = [intercept, *coef] if self.intercept else coef
        if not np.all(np.isfinite(found)):
            return 0.0
        pairs = zip(found, map(Fraction, self.params), strict=True)
        worst = max(abs(Fraction(float(value)) / true - 1) for value, true in pairs)
        return max(-log10(max(worst, 1e-15)), 0.0)


def load(folder):
    sets = json.loads((folder / "nist" / "nist.json").read_text())
    return {
        name: Certified(
            np.array(data["x"], dtype=float),
            np.array(data["y"], dtype=float),
            data["degree"],
            data["intercept"],
            data["certified"]["params"],
        )
        for name, data in sets.items()
    }

"""The size of a correction, for many targets, without making it.

A correction costs `2 m p` for each target. Its parts along a few random directions cost `m` each,
and tell its length. See "Many targets" in docs/error-analysis.md.
"""

from .._backends import Array, backend_of
from .._backends.probes import PROBES, probes
from .._design.design import Design
from .._design.penalty import Penalty
from .._design.plane import Plane
from .._numerics.dense import norm
from .factor import Factor

#: With fewer targets, the probes cost a good share of the correction that they may spare.
FEWEST_TARGETS = 4 * PROBES

#: The probes find under this share of a length less than once in a million times.
LEAST_FOUND = 0.25


def probed_step(
    design: Design, factor: Factor, penalty: Penalty | None, plane: Plane, y_shift: Array
) -> Array:
    """A bound on the energy of the step from `plane`, a fit of `y - y_shift`."""
    (centre, coef, level), ops = plane, backend_of(y_shift)
    directions = factor.whitener @ ops.asarray(probes(design.columns), coef, coef.dtype)
    at_mean = factor.sizes.offset @ directions

    def kernel(rows: Design) -> Array:
        terms, y, weights = rows.block()
        terms = terms if centre is None else ops.less_row(terms, centre)
        along = terms @ directions - at_mean
        along = along if weights is None else along * weights
        return ops.cross(along, terms), ops.cross(along, y), ops.column_sums(along).mT

    of_terms, of_y, of_ones = design.sum(kernel)
    pulls = of_y - of_terms @ coef - of_ones * (y_shift + level)
    pulls = pulls - directions.mT @ penalty.times(coef) if penalty else pulls
    return norm(pulls) / LEAST_FOUND

"""The rank rule: a direction is dropped when rounding could account for it.

That is judged on the SVD of the centred columns at unit norm, so it ignores their units. Under a
penalty the answer is unique, and only our own rounding counts. See docs/error-analysis.md.
"""

from typing import NamedTuple

from ..._backends import Array, backend_of, namespace
from ..._design.design import Design
from ..._design.polynomial import slopes
from ..._design.rounding import members, negligible
from ..._design.scaling import Scaling
from ..._numerics.dense import (
    anywhere,
    capped,
    count,
    diagonal_matrix,
    epsilon,
    everywhere,
    floored,
    largest,
    norm,
    or_one,
    svd,
    transposed_times,
)
from .qr import Reduced

#: What is left of a dependence, times this, bounds the rounding in each of its columns.
LEFTOVER_MARGIN = 4

#: In eps, the deviation of what storing does to a number. A direction under this may be a function
#: of a column with few values, and so explain y though it is only rounding.
STORED_NOISE = 12**-0.5

#: A dropped direction is missed only if it holds this share of y's variance,
MISSED_OF_TARGET = 0.01

#: and this share of the residual's, which a few outlying rows seldom give it,
MISSED_OF_RESIDUAL = 0.25

#: and normal errors would give it as much in fewer fits than this.
MISSED_BY_CHANCE = 1e-9

#: A stream knows its weight and not its rows, so it is trusted to have no more than this many to
#: spare. The direction must then hold three quarters of the residual.
STREAM_SPARE_ROWS = 30.0


class Spectrum(NamedTuple):
    """The SVD of the centred columns divided by `norms`. Dropped directions are zero."""

    left: Array
    dropped: Array  #: the left vectors that `left` lacks
    values: Array  #: (batch, 1, n), with 1 for dropped directions
    right: Array  #: (batch, p, n)
    null: Array  #: the right vectors that `right` lacks
    kept: Array  #: (batch, 1, n)
    norms: Array  #: (batch, p, 1)
    live: Array  #: like `norms`, false for the columns that were left out as constants
    noise: Array  #: how much of a column may be rounding
    may_be_exact: Array  #: whether our own rounding accounts for all that was dropped
    top: Array  #: the largest singular value, or 1

    @property
    def whitener(self) -> Array:
        return self.right / self.values

    @property
    def cond(self) -> Array:
        return self.top * largest(1 / self.values)

    @property
    def padding(self) -> Array:
        """The identity on the dropped directions, which makes a matrix of the rest regular."""
        return diagonal_matrix(namespace(self.kept).astype(~self.kept.mT, self.values.dtype))


def spectrum_of(
    design: Design, scaling: Scaling, root: Array, norms: Array, drift: Array | float = 1.0
) -> Spectrum:
    """`root` stands for the centred rows, with columns of these `norms`.

    `drift` is how many times the rounding of one factorisation it has been through.
    """
    xp, penalty = namespace(root), scaling.penalty
    live = (norms > 0) & (penalty.touches | scaling.varies)
    norms = or_one(norms)
    left, values, right = svd(xp.where(live.mT, root / norms.mT, 0.0))
    top = floored(values[..., :1], 1.0)
    own = negligible(top, epsilon(values) * drift)
    columns = capped(members(right, values), float(design.X.shape[-1]))
    noise = scaling.noise_within(scaling.grain.among(columns))
    shaken = _shaken(design, scaling, root, noise, xp.where(penalty.pins, 0.0, right / norms))
    kept = (values > own) & (values > shaken)
    return Spectrum(
        left=xp.where(kept, left, 0.0),
        dropped=xp.where(kept, 0.0, left),
        values=xp.where(kept, values, 1.0),
        right=xp.where(kept & live, right, 0.0),
        null=xp.where(kept, 0.0, right),
        kept=kept,
        norms=norms,
        live=live,
        noise=xp.maximum(own, LEFTOVER_MARGIN * largest(xp.where(kept, 0.0, values))),
        may_be_exact=everywhere(kept | (values <= own)),
        top=top,
    )


def is_undecided(design: Design, scaling: Scaling, spectrum: Spectrum) -> Array:
    """Whether a direction was dropped only because the penalty is too weak, or too stiff."""
    penalty, data = scaling.penalty, scaling.root
    if penalty.form is None:
        return penalty.alpha > 0
    scaling = scaling._replace(penalty=penalty.balanced(scaling.spread))
    root = namespace(data).concat([scaling.penalty.rows, data], axis=-2)
    balanced = spectrum_of(design, scaling, backend_of(root).qr_upper(root), scaling.norms)
    return (penalty.alpha > 0) & (count(spectrum.kept, data) < count(balanced.kept, data))


def is_missed(design: Design, reduced: Reduced, spectrum: Spectrum) -> Array:
    """Whether y shows that a direction which passed for the input's rounding is real."""
    (scaling, root, target, residual), xp = reduced, namespace(spectrum.null)
    coef = xp.where(spectrum.live, spectrum.null / spectrum.norms, 0.0)
    values = norm(root @ coef)
    noise = scaling.noise_within(STORED_NOISE * scaling.grain.of_size)
    stored = _shaken(design, scaling, root, noise, coef)
    may_be_real = (values > stored) & (values > negligible(spectrum.top, epsilon(values)))
    along = transposed_times(spectrum.dropped, target)
    best = largest(xp.where(may_be_real.mT, along * along, 0.0), -2)
    share = best / or_one(residual * residual + norm(along) ** 2)
    spare_rows = floored(_spare_rows(design, scaling), 0.0)
    is_beyond_chance = floored(1 - share, 0.0) ** (spare_rows / 2) < MISSED_BY_CHANCE
    matters = (best > MISSED_OF_TARGET * scaling.y_spread**2) & (scaling.y_variation > 0)
    return anywhere(matters & (share > MISSED_OF_RESIDUAL) & is_beyond_chance)


def _spare_rows(design: Design, scaling: Scaling) -> Array:
    if design.y.shape[1]:
        return design.freedom(scaling.weight) - float(design.columns)
    spare = scaling.given_weight - float(design.columns + design.model.intercept)
    return capped(spare, STREAM_SPARE_ROWS)


def _shaken(design: Design, scaling: Scaling, root: Array, noise: Array, coef: Array) -> Array:
    """How far this `noise` of the features moves each combination `coef` of the terms."""
    features, degree = design.X.shape[-1], design.model.degree
    if degree == 1:
        return norm(noise * coef)
    # The products of a feature move together: by its rounding times the polynomial's slope.
    ops, (batch, _, n), unit = backend_of(root), coef.shape, scaling.units.x
    xp, scale = ops.xp, ops.xp.sqrt(scaling.weight)
    lower, powers = slopes(xp.concat([coef * unit, coef[:, :1, :]], axis=1), features, degree)
    q = powers.shape[1] - 1
    rounding = (noise / unit[:, :features, :])[:, :, None, :] / scale[..., None]
    lower = lower * powers * rounding
    lower = xp.reshape(xp.moveaxis(lower, 1, 2), (batch, q + 1, features * n))
    lower, constant = lower[:, :q, :] / unit[:, :q, :], lower[:, q:, :]
    at_mean = scale * (constant + scaling.mean[:, :q, :].mT @ lower)
    moved = norm(xp.concat([ops.qr_upper(root[..., :q]) @ lower, at_mean], axis=1))
    return norm(xp.reshape(moved, (batch, features, n)))

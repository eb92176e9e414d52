"""The `Basis` of a design and the sizes of its columns, found plainly or carefully.

`plain` factors one Gram matrix, `m p²`, and certifies that its `eps cond²` is negligible. `careful`
costs `4 m p²` and an SVD. It is good to about `eps cond`, in any units, and drops directions by
the solvers' own rule.
"""

from math import sqrt
from typing import Any, NamedTuple

from .._backends import Array, backend_of, namespace
from .._design.design import Design, Units
from .._design.polynomial import recentred
from .._design.rounding import (
    LARGEST_NOISE,
    coarsest_rounding,
    input_rounding,
    least_spread,
    one_eps,
    stored_origin,
)
from .._design.scaling import unscaled
from .._design.scatter import Scatter, scatter
from .._direct.convergence import FLOAT32_TOLERANCE
from .._direct.normal_equations import NormalEquations
from .._direct.stable import rotation
from .._direct.stable.rank import spectrum_of
from .._numerics.dense import (
    count,
    diagonal_matrix,
    epsilon,
    largest,
    norm,
    or_one,
    smallest,
    smallest_normal,
    times,
    transposed_times,
)
from .._numerics.pair import Pair
from .basis import Basis

#: The relative error that a Cholesky factor may leave in float64 standard errors.
PLAIN_TOLERANCE = 1e-12

#: The rank is surely full if the input's rounding is under this share of the least direction.
SURE_RANK = 1e-2


class Spread(NamedTuple):
    """The weighted columns of `[terms, y]`, in `units`. Without an intercept the mean is 0."""

    units: Units
    weight: Array  #: the sum of the weights
    y_mean: Pair
    sizes: Array  #: (batch, 1, p + k), the norms about zero
    spreads: Array  #: likewise about the mean; 0 for a constant
    gram: Array  #: (batch, p, p), about the mean
    is_valid: Array

    @staticmethod
    def of(equations: NormalEquations) -> "Spread":
        s, xp = equations.scaling, namespace(equations.matrix)
        x, y = xp.where(s.varies, s.spread, 0.0).mT, s.y_variation
        sizes, spreads = xp.concat([s.size.mT, s.y_size], axis=-1), xp.concat([x, y], axis=-1)
        return Spread(s.units, s.weight, s.y_mean, sizes, spreads, equations.matrix, s.is_valid)


class Survey(NamedTuple):
    basis: Basis
    spread: Spread

    def offsets(self, rows: Design) -> Array:
        """Those of the data's own rows, times the roots of their weights."""
        terms, _, weights = rows._replace(y=rows.y[..., :1]).block().scaled(self.spread.units)
        ops = backend_of(terms)
        offsets = ops.joined([ops.xp.ones_like(weights), ops.less_row(terms, self.basis.mean)])
        offsets *= ops.xp.sqrt(weights)
        return offsets

    def project(self, values: Array, design: Design) -> Array:
        """The coordinates of `values`, from `(batch, m, k)` to `(batch, p + 1, k)`."""
        ops, (unit, _, row) = backend_of(values), self.spread.units
        xp, mean = ops.xp, self.basis.mean / unit.mT

        def kernel(rows: Design) -> Array:
            terms, values, weights = rows.block()
            values = values * (row if weights is None else xp.sqrt(weights) * row)
            products = ops.cross(ops.less_row(terms, mean), values) * unit
            return xp.concat([ops.column_sums(values), products], axis=1)

        return transposed_times(self.basis.whitener, design._replace(y=values).sum(kernel))


class Plain(NamedTuple):
    survey: Survey  #: in the caller's units
    certified: Array
    magnification: Array  #: of rounding, by the Gram matrix: about `cond²`
    cross: Array  #: (batch, p, k), the centred terms with y


def survey_of(design: Design, levels: Array | None = None) -> Survey:
    """`levels`, a row, are the sizes at which the features were rounded, if not their own."""
    survey, certified, *_ = plain(design, levels)
    return backend_of(certified).patch(~certified, survey, careful, design, levels)


def plain(design: Design, levels: Array | None, sums: Scatter | None = None) -> Plain:
    ops, model, p = backend_of(design.y), design.model, design.columns
    xp, batch = ops.xp, design.y.shape[0]
    (weight, shift, offset), squares, gram, cross = sums or scatter(design, centred=model.intercept)
    slopes, mean = ops.invert_upper(ops.cholesky(gram)), shift + offset
    raw, inflation = squares + weight * mean * mean, ops.row_squares(slopes)
    magnification = times(raw[..., :p], inflation) - (p - 1)

    limit = max(PLAIN_TOLERANCE, FLOAT32_TOLERANCE * model.result_eps) / epsilon(gram)
    rounding = model.degree * least_spread(design, gram) / SURE_RANK
    if levels is not None or design.origin:
        features = design.X.shape[-1]
        stored = stored_origin(design) if levels is None else levels
        rounding = rounding * (1 + xp.abs(stored) * xp.sqrt(weight / squares[..., :features]))
        rounding = largest(rounding)
    ends = smallest(squares), largest(raw), weight, sqrt(smallest_normal(gram))
    certified = ops.pointwise(_is_easy, *ends, magnification, limit, rounding)

    units, zeros = unscaled(design, gram), ops.full((batch, p + 1, p), 0.0, gram)
    basis = Basis(
        unit=units.x.mT,
        mean=mean[..., :p],
        whitener=_with_constant(slopes, weight, model.intercept),
        null=zeros,
        noise=zeros[:, :1, :1],
        rank=ops.full((batch, 1, 1), float(p + model.intercept), gram),
        raw=_raw_points(design, units.x.mT),
    )
    y_mean = Pair(shift[..., p:], offset[..., p:])
    spread = Spread(units, weight, y_mean, xp.sqrt(raw), xp.sqrt(squares), gram, certified)
    return Plain(Survey(basis, spread), certified, magnification, cross)


def _is_easy(
    _: Any,
    lowest: Array,
    highest: Array,
    weight: Array,
    least: float,
    magnification: Array,
    limit: float,
    rounding: Array,
) -> Array:
    """Far from overflow and underflow, with digits to spare, and surely of full rank."""
    in_range = (lowest > least) & (highest < 1 / least) & (weight > least) & (weight < 1 / least)
    return in_range & (magnification < limit) & (magnification * rounding * rounding < 1)


def equations_of(design: Design) -> NormalEquations:
    xp = namespace(design.y)
    no_penalty = xp.zeros_like(xp.astype(design.y[:, :1, :1], design.model.dtype))
    return NormalEquations.of(design, no_penalty)


def careful(design: Design, levels: Array | None) -> Survey:
    ops, model, p = backend_of(design.y), design.model, design.columns
    xp, equations = ops.xp, equations_of(design)
    scaling, root, _, _ = rotation.reduce_rows(design, equations)
    zeros, unit = ops.full((root.shape[0], 1, p), 0.0, root), scaling.units.x.mT
    if levels is not None:
        noise = input_rounding(design, root) * levels * unit * xp.sqrt(scaling.weight)
        grain = scaling.grain._replace(of_size=one_eps(noise, input_rounding(design, root)).mT)
        noise = xp.minimum(noise.mT, LARGEST_NOISE * scaling.spread)
        scaling = scaling._replace(noise=noise, grain=grain)
    spectrum = spectrum_of(design, scaling, root, scaling.spread)

    # A constant has no spread, so a new row's departure from it is judged by its size.
    origin = stored_origin(design) * unit[..., : design.X.shape[-1]]
    stored = scaling.mean.mT + xp.concat([origin, zeros[..., origin.shape[-1] :]], axis=-1)
    norms = xp.where(scaling.varies, scaling.spread, or_one(xp.abs(stored.mT)))
    rounding = xp.where(scaling.varies, scaling.noise / norms, coarsest_rounding(design))
    noise = spectrum.noise + largest(rounding * norm(spectrum.null, -1))
    rank = count(spectrum.kept, root)
    projector = ops.eye(p, root) - spectrum.right @ spectrum.right.mT
    basis = Basis(
        unit=unit,
        mean=scaling.mean.mT,
        whitener=_with_constant(
            spectrum.whitener / spectrum.norms, scaling.weight, model.intercept
        ),
        null=xp.concat([zeros, xp.where(rank < p, projector / norms, 0.0)], axis=-2),
        noise=sqrt(p) * noise,
        rank=rank + float(model.intercept),
        raw=_raw_points(design, unit),
    )
    return Survey(basis, Spread.of(equations))


def _with_constant(slopes: Array, weight: Array, intercept: bool) -> Array:
    ops = backend_of(slopes)
    xp, zeros = ops.xp, ops.full((*slopes.shape[:2], 1), 0.0, slopes)
    constant = xp.concat([float(intercept) / xp.sqrt(weight), zeros.mT], axis=-1)
    return xp.concat([constant, xp.concat([zeros, slopes], axis=-1)], axis=-2)


def _raw_points(design: Design, unit: Array) -> Array:
    """Each raw parameter is a combination of those about the design's origin."""
    ops, origin = backend_of(unit), design.origin
    xp, one = ops.xp, ops.full((unit.shape[0], 1, 1), 1.0, unit)
    if origin:
        shift = -(origin.plus(design.base) if design.base else origin).high
    if origin and design.model.degree > 1:
        raw = diagonal_matrix(xp.concat([unit, one], axis=-1).mT)
        raw = recentred(raw, shift, design.model.degree)
        return xp.roll(raw, (1, 1), axis=(1, 2))  # the constant first
    raw = diagonal_matrix(xp.concat([one, unit], axis=-1).mT)
    if not origin:
        return raw
    return xp.concat([xp.concat([one, shift * unit], axis=-1), raw[:, 1:, :]], axis=1)

"""Standardised leave-one-out for the rows of a large table that change no variance by much.

For those, the start of the iteration in `departures` is enough, and it is interpolated from a few
alphas.
"""

from .._backends import Array, backend_of
from .._numerics.dense import largest, norm, or_one, smallest, total
from .anchor import Anchor
from .departures import LARGE_TABLE_ERROR, Departures, first_of, stiffness_roots
from .scores import misfits


def interpolation(departures: Departures, anchor: Anchor, alphas: Array) -> Array:
    """Two `(batch, A, A)` side by side, which give `M g` and its squares from a few alphas.

    Each round takes the alpha whose filters are furthest from the span of those taken.
    """
    ops, filters, roots = backend_of(alphas), anchor.filters(alphas), stiffness_roots(anchor)
    sizes = filters * roots
    xp, eye = ops.xp, ops.eye(alphas.shape[1], alphas)
    top = or_one(largest(sizes, -1))
    families = sizes / top, (sizes / top) ** 2
    lengths = [or_one(norm(family, -1)) for family in families]
    # Twin columns change alike, which cancels their stiff direction and leaves the soft ones.
    evenly = lengths[0] * top / largest(xp.where(roots > 0, filters, 0.0), -1) / or_one(roots)

    def is_far(state: tuple[Array, Array]) -> Array:
        rest = largest(norm(state[0], -1))
        even = largest(abs(state[0][..., : roots.shape[-1]]) * evenly)
        return (xp.maximum(rest, even) * departures.effect > LARGE_TABLE_ERROR) & (rest > 0)

    def take(state: tuple[Array, Array]) -> tuple[Array, Array]:
        (rest, weights), distances = state, norm(state[0], -1)
        chosen = xp.astype(first_of(distances == largest(distances)) & is_far(state), eye.dtype)
        row = chosen.mT @ rest
        shares = rest @ row.mT / or_one(total(row * row, -1))
        rest = (rest - shares * row) * (1 - chosen)
        return rest, weights + shares * (chosen.mT @ (eye - weights))

    rest = xp.concat([a / length for a, length in zip(families, lengths, strict=True)], axis=-1)
    _, weights = ops.loop(is_far, take, (rest, eye * (0 * top)))
    units = lengths[0] * top, lengths[1] * top * top
    return xp.concat([xp.where(weights == 0, 0.0, weights * a / a.mT) for a in units], axis=-1)


def slightly_moved(
    departures: Departures,
    anchor: Anchor,
    alphas: Array,
    weights: Array,
    whitened: Array,
    misses: Array,
    pull: Array,
    ratios: Array,
) -> Array:
    """`e` to first order, `(batch, rows, A, k)`, by the `weights` of `interpolation`."""
    ops, scales, size = backend_of(alphas), departures.scaling.penalty.scales, alphas.shape[1]
    xp, basis, odds = ops.xp, scales * anchor.basis, ratios / (1 - ratios)
    coef, zero = scales[:, None, ...] * anchor.path(alphas), 0 * misses[:, :, 0, :]

    def add_next(state: tuple[Array, ...]) -> tuple[Array, ...]:
        waiting, moves, along = state
        first = first_of(waiting)
        chosen = xp.astype(first, alphas.dtype)
        alpha = largest(xp.where(first, alphas, smallest(alphas)))
        g = (whitened * anchor.filters(alpha)) @ basis.mT
        w = g / (odds + departures.resolution(anchor, alpha))
        linear, square = weights[..., :size] @ chosen, weights[..., size:] @ chosen
        moves += misfits(w, coef * linear[..., None], zero)
        return waiting & ~first, moves, along + xp.vecdot(w, g)[..., None] * square.mT

    nodes = xp.any(weights[..., :size] != 0, axis=1, keepdims=True).mT
    start = nodes, 0 * misses, 0 * misses[..., 0]
    _, moves, along = ops.loop(lambda state: state[0], add_next, start)
    return misses - pull * (moves - along[..., None] * misses)

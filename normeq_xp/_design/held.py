"""A `Stream` as the caller holds it: sealed, with their batch axes, and without derivatives."""

from .._backends import Array, backend_of, host, map_arrays, namespace
from .._numerics.dense import explained_share, largest, total, unit_for, with_one_batch_axis
from .._numerics.pair import Pair
from .plane import Local
from .polynomial import column_count
from .scatter import Mean
from .stream import Stream
from .triangle import Triangle


def empty(batch: tuple[int, ...], features: int, degree: int, width: int, like: Array) -> Stream:
    """Of no rows. `width` counts the terms and the targets."""
    ops, p = backend_of(like), column_count(features, degree)
    like = ops.asarray(0.0, like, ops.widest_float(like))

    def zeros(*shape: int) -> Array:
        return ops.full(batch + shape, 0.0, like)

    sums = Triangle(Mean(zeros(1, 1), zeros(1, width), zeros(1, width)), zeros(width, width))
    row = zeros(1, features)
    origin, occupied = (row, zeros(1, p)) if degree > 1 else (None, None)
    return ops.call(Stream.sealed, Stream(sums, zeros(1, 1), row, row, origin, occupied=occupied))


def with_batch(stream: Stream, batch: tuple[int, ...] = (-1,)) -> Stream:
    """With these leading axes. The solvers take exactly one."""
    return map_arrays(lambda a: namespace(a).reshape(a, (*batch, *a.shape[-2:])), stream)


def reordered(stream: Stream, places: list[int]) -> Stream:
    """Its factor is no longer triangular, which neither a merge nor a score needs."""
    if places == sorted(places):
        return stream
    ops, ((weight, *means), factor) = backend_of(stream.merges), stream.sums

    def moved(a: Array) -> Array:  # the features come first, and keep their order if expanded
        return ops.chosen(a, ops.asarray(places[: a.shape[-1]], a))

    sums = Triangle(Mean(weight, *map(moved, means)), moved(factor))
    return stream._replace(sums=sums, rounding=moved(stream.rounding), ranges=moved(stream.ranges))


def raw_factor(stream: Stream, degree: int) -> Array:
    one = with_batch(stream)
    factor = one.about(Pair.of(0 * one.ranges), degree).factor
    return namespace(factor).reshape(factor, stream.sums.factor.shape)


def merged(left: Stream, right: Stream, degree: int) -> Stream:
    ops, both = backend_of(left.merges), (with_batch(left), with_batch(right))
    ours, theirs = (stream.opened() for stream in map_arrays(ops.stop_gradient, both))
    ours, theirs = ours.aged(theirs.sums.mean.weight), theirs.aged(ours.sums.mean.weight)
    stream = ours.merged(theirs, degree).sealed()
    stream = ops.without_derivatives(stream, both, "Moments", whole=True)
    return with_batch(stream, left.merges.shape[:-2])


def summed(stream: Stream, axis: int, degree: int) -> Stream:
    xp = namespace(stream.merges)

    def part(start: int, stop: int) -> Stream:
        return map_arrays(lambda a: a[start:stop, ...], stream)

    stream = map_arrays(lambda a: xp.moveaxis(a, axis, 0), stream)
    while (count := stream.merges.shape[0]) > 1:
        half = count // 2
        parts = [merged(part(0, half), part(half, 2 * half), degree)]
        parts += [part(count - 1, count)] if count % 2 else []
        stream = map_arrays(lambda *a: xp.concat(a), *parts)
    return map_arrays(lambda a: a[0, ...], stream)


def scaled(stream: Stream, share: Array) -> Stream:
    ops, given = backend_of(share), (stream, share)
    stream, share = map_arrays(ops.stop_gradient, given)
    stream = stream.scaled(ops.xp.astype(share, stream.merges.dtype)[..., None, None])
    return ops.without_derivatives(stream, given, "Moments", whole=True)


def scores(stream: Stream, local: Local, degree: int, narrow: bool) -> tuple[Array, Array]:
    """The mean squared error and R². Both arguments have the caller's batch axes, and broadcast."""
    xp, p, wide = namespace(local.coef), local.coef.shape[-2], stream.merges.dtype
    batch = host.xp.broadcast_shapes(stream.merges.shape[:-2], local.coef.shape[:-2])
    both = map_arrays(lambda a: xp.astype(a, wide), (stream.opened(), local))
    stream, (origin, low, coef, level) = with_one_batch_axis(both, batch)
    (weight, shift, offset), factor = stream.about(
        Pair(origin, 0.0 if low is None else low), degree
    )
    factor = factor / xp.sqrt(weight)
    bias = (shift[..., p:] - level) + offset[..., p:] - (shift + offset)[..., :p] @ coef
    misses = xp.concat([factor[..., p:] - factor[..., :p] @ coef, bias], axis=-2)
    # R² has no units, so it is taken of targets near 1, whose squares neither overflow nor vanish.
    unit = unit_for(xp.maximum(largest(xp.abs(factor), -2), xp.abs(shift))[..., p:])
    r2 = explained_share(total((misses * unit) ** 2), total((factor[..., p:] * unit) ** 2))
    dtype = xp.float32 if narrow else wide
    found = (xp.reshape(xp.astype(a, dtype), (*batch, -1)) for a in (total(misses * misses), r2))
    return tuple(xp.mean(a, axis=-1) for a in found)

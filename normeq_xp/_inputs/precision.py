"""How finely each column was rounded, and how to keep the digits that the working type lacks.

Long integers, and float64 on its way to a device without it, are cut into pieces that each fit. A
column far from zero is then shifted as its pieces are added up, so only its variation is rounded.
"""

from dataclasses import replace
from functools import cache
from math import prod
from numbers import Integral
from typing import Any, NamedTuple

from .._backends import Array, backend_of, host, namespace
from .._backends.sparse import is_sparse, read_sparse
from .._design.design import Design, Model
from .._design.extent import Extent, exact_origin
from .._design.rounding import allowance
from .._numerics.dense import float_limits
from .._numerics.pair import Pair, exact_sum, significant_bits
from . import frames
from .arrays import LISTS, as_array, move, shape_of

#: That of bfloat16, which NumPy's `finfo` does not know.
BFLOAT16_EPS = 2.0**-7


class Numbers(NamedTuple):
    """An argument as an array of its own library, with what that array does not tell."""

    values: Array
    rounding: float | tuple[float, ...]  #: the `allowance` of all columns, or of each
    low: Array | None  #: what `values` lacks of long integers that stood beside other numbers

    @staticmethod
    def of(value: Any, name: str) -> "Numbers":
        if name == "X" and (table := read_sparse(value)):
            if not is_sparse(table[0]):
                return Numbers.of(table[0], name)
            return Numbers(table[0], _rounding_of(host.xp, value.dtype), table[1])
        if not frames.is_labelled(value):
            values = as_array(value, name)
            is_bfloat16 = values is not value and str(getattr(value, "dtype", "")) == "bfloat16"
            low = None if values is value else _lost_from_objects(value, values)
            own = _rounding_of(namespace(values), values.dtype)
            return Numbers(values, allowance(BFLOAT16_EPS) if is_bfloat16 else own, low)
        values, types, low = frames.read(value, name)
        each = tuple(_rounding_of(host.xp, dtype) for dtype in types)
        return Numbers(
            as_array(values, name), each if len(set(each)) > 1 else max(each, default=0.0), low
        )

    def rounding_in(self, converted: Array) -> float | tuple[float, ...]:
        """`rounding`, once the numbers have become those of another library."""
        ops = backend_of(converted)
        if ops is backend_of(self.values) or isinstance(self.rounding, tuple):
            return self.rounding
        return self.rounding and max(self.rounding, _rounding_of(ops.xp, converted.dtype))

    def pieces(self, like: Array) -> tuple[Array, ...]:
        """Floats beside `like` that add up to the numbers, the largest first."""
        ops, own = backend_of(like), backend_of(self.values)
        bits = significant_bits(ops.xp, ops.widest_float(like))
        pieces = _cut(self.values, bits) + (() if self.low is None else _cut(self.low, bits))
        return pieces if own is ops else tuple(move(piece, like) for piece in pieces)

    def are_wider_than(self, like: Array) -> bool:
        """Whether their type has more digits than the widest float beside `like`."""
        ops = backend_of(like)
        bits = _bits_of(ops.xp, ops.widest_float(like))
        return self.low is not None or _bits_of(namespace(self.values), self.values.dtype) > bits

    def need_shift(self, like: Array, rows_axis: int, weighted: bool) -> bool:
        """False only if converting them as they are is known to lose no more than a shift would."""
        if not self.are_wider_than(like) or 0 in self.values.shape:
            return False
        values, ops, own = self.values, backend_of(like), backend_of(self.values)
        xp, bits = own.xp, _bits_of(ops.xp, ops.widest_float(like))
        if self.low is not None or own.is_lazy or own.is_traced(values):
            return True
        if not xp.isdtype(values.dtype, "integral"):
            top, bottom = xp.max(values, axis=rows_axis), xp.min(values, axis=rows_axis)
            return weighted or bool(xp.any(exact_origin(top, -bottom) != 0))
        # A column is shifted only if all its entries are large, so one row tells.
        seen = values if weighted else xp.moveaxis(values, rows_axis, 0)[0, ...]
        ends = xp.max(seen), xp.min(seen)
        return own.is_traced(ends[0]) or max(abs(int(end)) for end in ends) >= 2 ** (bits - 1)


def shifted(
    pieces: tuple[Array, ...], weights: Array | None, batch: tuple[int, ...], model: Model
) -> tuple[Array, Pair]:
    """The sum of the pieces less a base; and that base, `(batch, 1, columns)`."""
    ops, (values, *rest) = backend_of(pieces[0]), pieces
    rows, *columns = shape_of(values)[len(batch) :]
    origins: list[Array] = []
    for piece in rest:
        if len(origins) < 2:  # two floats locate any column to within its last piece
            table = ops.stacked(values, (prod(batch), rows, prod(columns)))
            unused = table[..., :1].dense() if is_sparse(table) else table[..., :1]
            design = Design(table, unused, weights, replace(model, degree=1))
            origins.append(Extent.of(design).exact_origin()[..., :-1])
            values = values - namespace(origins[-1]).reshape(origins[-1], (*batch, 1, *columns))
        values = values + piece
    return values, exact_sum(*origins) if len(origins) > 1 else Pair.of(origins[0])


def _lost_from_objects(given: Any, values: Array) -> Array | None:
    """What long integers lost as a list, or an array of objects, became these floats."""
    np = host.xp
    has_objects = isinstance(given, LISTS) or getattr(given, "dtype", None) is np.dtype(object)
    if not has_objects or values.dtype != np.float64 or not (long := abs(values) >= 2**53).any():
        return None
    low, items = np.zeros_like(values), np.asarray(given, object)[long]
    low[long] = [int(n) - int(float(n)) if isinstance(n, Integral) else 0 for n in items]
    return low if low.any() else None


def _cut(values: Array, bits: int) -> tuple[Array, ...]:
    """Pieces of at most this many significant bits."""
    if is_sparse(values):
        return (values,)
    xp = namespace(values)
    dtype, excess = xp.float32 if bits < 32 else xp.float64, _bits_of(xp, values.dtype) - bits
    pieces = []
    while excess > 0:
        if xp.isdtype(values.dtype, "integral"):
            rest = values % 2**excess
            if xp.isdtype(values.dtype, "signed integer"):  # so that a small number is one piece
                rest = xp.where((values < 0) & (rest > 0), rest - 2**excess, rest)
        else:
            rest = values - xp.astype(xp.astype(values, dtype), values.dtype)
        pieces.append(xp.astype(values - rest, dtype))
        values, excess = rest, excess - bits
    return *pieces, xp.astype(values, dtype)


@cache
def _bits_of(xp: Any, dtype: Any) -> int:
    if xp.isdtype(dtype, "integral"):
        return int(xp.iinfo(dtype).bits)
    return 1 if xp.isdtype(dtype, "bool") else significant_bits(xp, dtype)


@cache
def _rounding_of(xp: Any, dtype: Any) -> float:
    is_float = xp.isdtype(dtype, ("real floating", "complex floating"))
    return allowance(float_limits(xp, dtype)[0]) if is_float else 0.0

"""The design as the search sees it: centred columns of norm 1, or 0 if they are constant.

Each problem of a batch may serve several searches, its lanes. Those are neighbours on the first
axis of the vectors, and share the problem's columns until `only` gives each its own.
"""

from typing import NamedTuple

from .._backends import Array, backend_of, map_arrays, namespace
from .._backends.sparse import is_sparse
from .._design.sparse import LARGEST_SIDE, CentredTable
from .._numerics.dense import epsilon, floored, pick_rows

#: This many eps on the diagonal outweigh the rounding of a Gram matrix. Dependent columns then give
#: a long step along their dependence, which ends where one of them comes to rest.
DAMPING = 256

#: Woodbury's identity divides rounding by the ridge, so its damping is in eps to this power.
WOODBURY_DIGITS = 0.75

#: A Gram matrix serves until it has this many more columns than the design has rows.
SPARE_COLUMNS = 48

#: Gathering a column of a dense table costs as much as reading this many in order.
COST_OF_GATHERING = 16


class UnitColumns(NamedTuple):
    """`Z`, by its Gram matrix or, if it is wide, by its rows. The other is None."""

    gram: Array  #: (batch, p, p)
    rows: Array  #: (batch, m, p)

    @staticmethod
    def of(rows: Array) -> "UnitColumns":
        if rows.shape[2] > rows.shape[1] + SPARE_COLUMNS:
            return UnitColumns(None, rows)
        return UnitColumns(backend_of(rows).gram(rows), None)

    @property
    def height(self) -> int | None:
        return None if self.rows is None else int(self.rows.shape[1])

    def times(self, v: Array) -> Array:
        """`Zᵀ Z v`. Lanes have one column each."""
        matrix = self.rows if self.gram is None else self.gram
        (batch, _, p), xp = matrix.shape, namespace(v)
        is_shared = v.shape[0] > batch
        across = xp.reshape(v, (batch, -1, p)) if is_shared else v.mT
        product = (across @ matrix.mT if self.gram is None else across) @ matrix
        return xp.reshape(product, v.shape) if is_shared else product.mT

    def only(self, chosen: Array) -> "UnitColumns":
        """For each lane, the columns that it has `chosen`, `(lanes, n, 1)`."""
        xp, (lanes, n, _) = namespace(chosen), chosen.shape
        matrix = self.rows if self.gram is None else self.gram
        if lanes == 1:
            taken = xp.take(matrix, chosen[0, :, 0], axis=2)
        else:
            taken = pick_rows(matrix.mT, xp.reshape(chosen, (matrix.shape[0], -1, 1)))
            taken = xp.reshape(taken, (lanes, n, -1)).mT
        return (
            UnitColumns.of(taken) if self.gram is None else UnitColumns(take(taken, chosen), None)
        )

    def for_lanes(self, lanes: int) -> "UnitColumns":
        """All the columns, for each lane."""
        return map_arrays(lambda a: repeated(a, lanes // a.shape[0]), self)

    def solve(self, active: Array, ridge: Array, b: Array) -> Array:
        """`(ZᵀZ + ridge)⁻¹ b` on the columns where `active` is 1, damped. Elsewhere `b` is 0."""
        ops, eps = backend_of(b), epsilon(b)
        if self.gram is not None:
            matrix = self.gram * active
            matrix *= active.mT
            return ops.solve(ops.plus_diagonal(matrix, ridge + (1 + DAMPING * eps - active)), b)
        roots = ops.xp.sqrt(floored(ridge, DAMPING * eps**WOODBURY_DIGITS))
        z, b = self.rows * (active / roots).mT, b / roots
        return (b - z.mT @ ops.solve(ops.gram(z.mT) + ops.eye(z.shape[1], z), z @ b)) / roots


class InPlace(NamedTuple):
    """`Z` as `terms * scale`, for one lane and a table that is sparse, or too large to copy."""

    terms: CentredTable
    scale: Array  #: (1, p, 1)
    gram: None = None

    @property
    def height(self) -> int:
        return int(self.terms.table.shape[1])

    def cross(self, vectors: Array) -> Array:
        """`Zᵀ vectors`."""
        table, roots, mean = self.terms.table, self.terms.roots, self.terms.mean
        pull = table.cross(vectors) if is_sparse(table) else (vectors.mT @ table).mT
        return self.scale * (pull - mean.mT * (roots.mT @ vectors))

    def times(self, v: Array) -> Array:
        (places,) = namespace(v).nonzero(namespace(v).any(v[0], axis=-1))
        if not len(places):
            return v
        if is_sparse(self.terms.table) or len(places) * COST_OF_GATHERING > v.shape[1]:
            return self.cross(self.terms @ (self.scale * v))
        return self.cross(self._part(places) @ (self.scale * v)[:, places, :])

    def only(self, chosen: Array) -> UnitColumns:
        places = chosen[0, :, 0]
        part, scale = self._part(places), self.scale[:, places, :]
        if not is_sparse(part.table):
            return UnitColumns.of((part.table - part.mean) * scale.mT)
        if len(places) > LARGEST_SIDE:
            raise ValueError(
                f"X is sparse, and this fit would free more than {LARGEST_SIDE:,} of its "
                "coefficients at once, which is the limit. Raise alpha, or use fewer columns."
            )
        return UnitColumns(part.gram() * scale * scale.mT, None)

    def _part(self, places: Array) -> CentredTable:
        table, shift, mean = self.terms.table, self.terms.shift, self.terms.mean
        part = table[..., places] if is_sparse(table) else backend_of(table).chosen(table, places)
        return self.terms._replace(table=part, shift=shift[..., places], mean=mean[..., places])


def take(a: Array, rows: Array) -> Array:
    """`pick_rows`, which for a lone problem is several times faster by whole rows."""
    return namespace(a).take(a, rows[0, :, 0], axis=1) if a.shape[0] == 1 else pick_rows(a, rows)


def put(a: Array, places: Array, values: Array) -> Array:
    """The column `a`, with `values` at `places`."""
    ops, (lanes, p, _) = backend_of(a), a.shape
    xp = ops.xp
    if ops.reads_freely and lanes == 1:
        a = xp.asarray(a, copy=True)
        a[0, places[0, :, 0], :] = values[0, ...]
        return a
    numbers = xp.arange(lanes * p, dtype=places.dtype, device=ops.device(a))
    places = xp.reshape(places + numbers[::p][:, None, None], (-1,))
    order = xp.argsort(places, stable=False)
    nearest = xp.searchsorted(xp.take(places, order)[:-1], numbers)
    nearest = xp.take(order, nearest)
    is_put, values = xp.take(places, nearest) == numbers, xp.reshape(values, (-1,))
    return xp.reshape(xp.where(is_put, xp.take(values, nearest), xp.reshape(a, (-1,))), a.shape)


def repeated(a: Array, times: int) -> Array:
    """Each entry of the first axis, so many times in a row."""
    if times == 1:
        return a
    xp, (batch, *rest) = namespace(a), a.shape
    return xp.reshape(xp.broadcast_to(a[:, None, ...], (batch, times, *rest)), (-1, *rest))

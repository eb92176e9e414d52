"""Conjugate gradients on the normal equations of a sparse table, helped by its runs of columns.

A run is a range of columns of which no two share a row, such as the levels of a category. Its part
of the Gram matrix is diagonal. So the longest run is eliminated, and the iteration sees only the
Schur complement. Runs that cover the rows each sum to about the same constant, which makes a few
tiny eigenvalues. The preconditioner solves for one coefficient per run exactly, and so lifts them.
"""

from collections.abc import Callable

from .._backends import Array, namespace
from .._design.sparse import CentredTable
from .._numerics.dense import epsilon, floored, norm, or_one, total
from .descent import dot

#: Enough for `cond` 1,000, and for far more if few eigenvalues are small.
MOST_STEPS = 10_000

#: Asking whether to stop costs up to a quarter of a step.
STEPS_PER_LOOK = 2

#: A run in fewer than this share of the rows is far from constant.
LEAST_COVER = 0.5

#: Each run in the preconditioner costs a product at the start, and a pass over a vector per step.
MOST_RUNS = 32

#: The preconditioner lifts no eigenvalue by more than the inverse of this, lest it lift rounding.
LEAST_LIFTED = 1e-12


class Equations:
    """`ZᵀZ + held`, for columns that have about norm 1 with their penalty rows."""

    def __init__(self, terms: CentredTable, spread: Array, held: Array, counts: Array) -> None:
        """`spread` has the columns' norms, and `counts` the number of entries in each."""
        xp, edges, counts = namespace(held), terms.table.disjoint_runs(), counts[0, 0]
        longest = xp.argmax(xp.add.reduceat(xp.sign(counts), edges[:-1]))
        start, stop = edges[longest : longest + 2]
        self.inside, self.outside = slice(start, stop), xp.r_[:start, stop : len(counts)]
        self.pivots, self.rest = terms.columns(self.inside), terms.columns(self.outside)
        self.held, excess = held[:, self.outside, :], terms.excess.mT
        squares = spread * spread + excess * excess
        self.diagonal = or_one((squares + held)[:, self.inside, :])

        # Centring takes a square of rank one from the diagonal block, and so from its complement.
        share = excess[:, self.inside, :] / self.diagonal
        root = xp.sqrt(floored(1 - dot(share, excess[:, self.inside, :]), epsilon(held)))
        shared = self.rest.table.mT @ (self.pivots.table @ share)
        self.pivot_excess, self.excess = share / root, (excess[:, self.outside, :] - shared) / root

        entries = xp.add.reduceat(counts, edges[:-1])
        entries[longest] = 0
        most = min(MOST_RUNS, int(counts.sum() // len(counts)))  # so memory follows the entries
        (runs,) = xp.nonzero(entries >= LEAST_COVER * terms.shape[1])
        runs = runs[xp.argsort(-entries[runs])[:most], None]
        members = (edges[runs] <= self.outside) & (self.outside < edges[runs + 1])
        levels = self.rest.table.mT @ terms.roots / or_one(squares[:, self.outside, :])
        self.lift = self._inverse_root(members * levels.mT)

    def solve(self, target: Array, is_open: Callable[[Array, Array], Array]) -> tuple[Array, Array]:
        """The solution and what is left of the target, which is nothing in the eliminated columns.

        It goes on while `is_open` of those two, in the columns `outside`.
        """
        xp, own = namespace(target), target[:, self.inside, :]
        left = target[:, self.outside, :] - _across(self.rest, self.pivots, self._alone(own))
        found, direction, power = xp.zeros_like(left), xp.zeros_like(left), dot(left, left)
        for step in range(MOST_STEPS):
            if step % STEPS_PER_LOOK == 0 and not xp.any(moving := is_open(found, left)):
                break
            lifted = left + self.lift.mT @ (self.lift @ left)
            power, last = dot(left, lifted), power
            direction = lifted + power / or_one(last) * direction
            image = self.rest.table.gram_times(direction, self._beyond_pivots)
            image += self.held * direction
            image -= self.excess * dot(self.excess, direction)
            length = xp.where(moving, power / or_one(dot(direction, image)), 0.0)
            found += length * direction
            left -= length * image
        whole = xp.empty_like(target)
        whole[:, self.outside, :] = found
        whole[:, self.inside, :] = self._alone(own - _across(self.pivots, self.rest, found))
        return whole, left

    def _alone(self, target: Array) -> Array:
        """The pivots' solution if there were no other columns, by Sherman and Morrison."""
        return target / self.diagonal + self.pivot_excess * dot(self.pivot_excess, target)

    def _beyond_pivots(self, fitted: Array) -> Array:
        fitted -= self.pivots.table @ (self.pivots.table.mT @ fitted / self.diagonal)
        return fitted

    def _inverse_root(self, basis: Array) -> Array:
        """`L`, whose `Lᵀ L` inverts the complement on these rows, for the strongest penalty."""
        xp = namespace(basis)
        if not basis.size:
            return basis
        basis, strongest = basis / or_one(norm(basis, -1)), xp.argmax(total(self.held))
        # SciPy multiplies by a few vectors faster one at a time.
        images = [self.rest.table @ row for row in basis[0, :, None, :, None]]
        pulls = xp.concat([(self.pivots.table.mT @ image).mT for image in images], axis=1)
        excess = basis @ self.excess[..., strongest, None]
        matrix = xp.block([[dot(a, b) for a in images] for b in images]) - excess * excess.mT
        matrix -= (pulls / self.diagonal[:, None, :, strongest]) @ pulls.mT
        matrix += (basis * self.held[:, None, :, strongest]) @ basis.mT
        values, axes = xp.linalg.eigh(matrix)
        return (axes.mT / xp.sqrt(floored(values[..., None], LEAST_LIFTED))) @ basis


def _across(left: CentredTable, right: CentredTable, coef: Array) -> Array:
    """`leftᵀ right coef`."""
    return left.table.mT @ (right.table @ coef) - left.excess.mT * (right.excess @ coef)

"""Products of features up to a degree, in scikit-learn's order, without the constant."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import combinations, combinations_with_replacement, groupby
from math import comb

from .._backends import Array, backend_of
from .._numerics.pair import Pair


def column_count(features: int, degree: int, interaction_only: bool = False) -> int:
    if interaction_only:
        return sum(comb(features, order) for order in range(1, min(degree, features) + 1))
    return comb(features + degree, degree) - 1


def term_names(features: Sequence[str], degree: int) -> tuple[str, ...]:
    """Names such as `RM^2*LSTAT`, one for each column of the expansion."""

    def name(term: tuple[int, ...]) -> str:
        powers = [(features[i], len(list(run))) for i, run in groupby(term)]
        return "*".join(base if power == 1 else f"{base}^{power}" for base, power in powers)

    orders = range(1, degree + 1)
    return tuple(name(term) for order in orders for term in _terms(len(features), order, False))


def expand(X: Array, degree: int, interaction_only: bool = False) -> Array:
    """The columns of `X` and their products, each rounded once per factor."""
    ops = backend_of(X)
    levels = [X]
    for recipe in _recipes(X.shape[-1], degree, interaction_only):
        lower, feature = (ops.asarray(indices, X) for indices in recipe)
        factors = ops.chosen(levels[-1], lower), ops.chosen(X, feature)
        levels.append(ops.elementwise(ops.xp.multiply, *factors))
    return ops.joined(levels) if len(levels) > 1 else X


def expand_exactly(X: Array, degree: int) -> Pair:
    """`expand` in twice the precision."""
    ops = backend_of(X)
    levels = [Pair.of(X)]
    for recipe in _recipes(X.shape[-1], degree, False):
        lower, feature = (ops.asarray(indices, X) for indices in recipe)
        previous = Pair(*(ops.chosen(part, lower) for part in levels[-1]))
        levels.append(previous.times(ops.chosen(X, feature)))
    return Pair(*(ops.joined(parts) for parts in zip(*levels, strict=True)))


def _terms(features: int, order: int, interaction_only: bool) -> list[tuple[int, ...]]:
    choose = combinations if interaction_only else combinations_with_replacement
    return list(choose(range(features), order))


@lru_cache(maxsize=16)
def _recipes(features: int, degree: int, interaction_only: bool) -> list[tuple[list[int], ...]]:
    """For each order from 2: which term of the order below each term is, times which feature."""
    recipes: list[tuple[list[int], ...]] = []
    for order in range(2, (min(degree, features) if interaction_only else degree) + 1):
        place = {term: i for i, term in enumerate(_terms(features, order - 1, interaction_only))}
        terms = _terms(features, order, interaction_only)
        recipes.append(([place[term[1:]] for term in terms], [term[0] for term in terms]))
    return recipes

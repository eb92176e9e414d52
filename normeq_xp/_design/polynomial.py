"""Products of features up to a degree, in scikit-learn's order, without the constant."""

from collections.abc import Sequence
from functools import lru_cache, partial
from itertools import combinations, combinations_with_replacement, groupby
from math import comb, prod
from typing import Any, TypeVar

from .._backends import Array, backend_of, host, map_arrays, namespace
from .._backends.tree import first_array
from .._numerics.pair import Pair, exact_product

#: An array, or a `Pair` of them.
Number = TypeVar("Number")

#: A feature is multiplied about its mean if that is this many deviations from zero. The others stay
#: as they are, so that the dependences among their products stay exact.
FAR = 4

#: The steps of a product of this many elements, 128 kB, stay in cache.
PIECE = 2**14


@lru_cache(maxsize=16)
def column_count(features: int, degree: int, interaction_only: bool = False) -> int:
    if interaction_only:
        return sum(comb(features, order) for order in range(1, min(degree, features) + 1))
    return comb(features + degree, degree) - 1


def term_names(features: int, names: Sequence[str] | None, degree: int) -> tuple[str, ...]:
    """Such as `RM^2*LSTAT`, one for each column of the expansion. Without `names`, `x0^2*x1`."""
    bases = names or [f"x{i}" for i in range(features)]

    def name(term: tuple[int, ...]) -> str:
        powers = [(bases[i], len(list(run))) for i, run in groupby(term)]
        return "*".join(base if power == 1 else f"{base}^{power}" for base, power in powers)

    return tuple(map(name, terms_of(features, degree)))


def terms_of(features: int, degree: int) -> list[tuple[int, ...]]:
    """For each column of the expansion, the features that it multiplies."""
    return [term for order in range(1, degree + 1) for term in _terms(features, order, False)]


def expand(X: Number, degree: int, interaction_only: bool = False) -> Number:
    """The columns of `X` and their products. Those of a `Pair` keep twice the precision."""
    if degree == 1:
        return X
    levels, like = [X], first_array(X)
    ops, shape = backend_of(like), (like.shape[-1], degree, interaction_only)
    width = column_count(*shape)
    if (room := ops.with_room(like, width)) is not None:
        terms: Any = Pair(room, ops.with_room(X.low, width)) if isinstance(X, Pair) else room
        _fill(terms, _runs(*shape, max(PIECE // max(prod(like.shape[:-1]), 1), 1)))
        return terms  # type: ignore[no-any-return]
    for recipe in _recipes(*shape):
        lower, feature = (partial(ops.chosen, columns=ops.asarray(a, like)) for a in recipe)
        levels.append(_times(map_arrays(lower, levels[-1]), map_arrays(feature, X)))
    return map_arrays(lambda *parts: ops.joined(parts), *levels)


def slopes(params: Number, features: int, degree: int) -> tuple[Number, Array]:
    """The derivatives of polynomials in each feature: coefficients, and the powers they lack.

    `params` is `(batch, p + 1, k)`, the constant last. The coefficients are `(batch, features,
    q + 1, k)`, for the `q` terms of lower degree and the constant.
    """
    like, (raised, powers) = first_array(params), _raised(features, degree)
    ops, (batch, _, k) = backend_of(like), like.shape
    places, shape = ops.asarray(raised.ravel(), like), (batch, features, -1, k)
    return (
        map_arrays(lambda a: ops.xp.reshape(ops.xp.take(a, places, axis=1), shape), params),
        ops.asarray(powers[..., None], like, like.dtype),
    )


def recentred(params: Number, shift: Number, degree: int) -> Number:
    """The `params` of `u -> f(u + shift)`, by Taylor's series. `shift` is a row."""
    like, features = first_array(params), first_array(shift).shape[-1]
    xp, shift = namespace(like), map_arrays(lambda a: a.mT[..., None], shift)
    result = params
    for order in range(degree, 0, -1):  # Horner's rule
        coef, powers = slopes(result, features, degree)
        change = _times(_times(coef, shift), _ratio(powers, order, params))
        change = change.total() if isinstance(change, Pair) else xp.sum(change, axis=1)
        top = xp.zeros_like(like[:, powers.shape[1] :, :])
        change = map_arrays(
            lambda a, z=top: xp.concat([a[:, :-1, :], z, a[:, -1:, :]], axis=1), change
        )
        result = _plus(params, change)
    return result


def _fill(terms: Any, runs: Sequence[tuple[Any, ...]]) -> None:
    """Each run of products is written in place."""
    for new, lower, feature in runs:
        if isinstance(terms, Pair):
            a, b = (Pair(terms.high[at], terms.low[at]) for at in (lower, feature))
            terms.high[new], terms.low[new] = a.times(b)
        else:
            terms[new] = terms[lower] * terms[feature]


@lru_cache(maxsize=16)
def _runs(features: int, degree: int, interaction_only: bool, most: int) -> list[tuple[Any, ...]]:
    """The indices of up to `most` terms, of as many lower ones, and of the feature between them."""
    runs, below, start = [], 0, features
    for lower, multipliers in _recipes(features, degree, interaction_only):
        for (feature, _), run in groupby(enumerate(multipliers), lambda a: (a[1], a[0] // most)):
            (i, _), *rest = run
            spans = (start + i, len(rest)), (below + lower[i], len(rest)), (feature, 0)
            runs.append(tuple((..., slice(first, first + more + 1)) for first, more in spans))
        below, start = start, start + len(lower)
    return runs


def _times(a: Any, b: Any) -> Any:
    if isinstance(a, Pair):
        return a.times(b)
    return backend_of(a).elementwise(namespace(a).multiply, a, b)


def _plus(a: Any, b: Any) -> Any:
    return a.plus(b) if isinstance(a, Pair) else a + b


def _ratio(powers: Array, order: int, like: Any) -> Any:
    ratio = powers / order
    if not isinstance(like, Pair):
        return ratio
    high, low = exact_product(ratio, namespace(ratio).full_like(ratio, float(order)))
    return Pair(ratio, (powers - high - low) / order)


@lru_cache(maxsize=16)
def _raised(features: int, degree: int) -> tuple[Array, Array]:
    """For each feature and lower term: the place of their product, and the feature's power."""
    terms = terms_of(features, degree)
    place = {term: i for i, term in enumerate(terms)}
    lower = [*terms[: column_count(features, degree - 1)], ()]
    raised = [[place[tuple(sorted((*term, f)))] for term in lower] for f in range(features)]
    powers = [[term.count(f) + 1 for term in lower] for f in range(features)]
    return host.xp.array(raised), host.xp.array(powers)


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

"""A grid of alphas, served by one anchor after another, and the rounding of its scores.

Rounding moves a score by `eps cond`, and by eps times the ratio of y to the residuals. The alphas
at which that may matter are scored again, from anchors that are `refined`.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from .._backends import Array, backend_of, namespace
from .._design.design import Design
from .._design.rounding import negligible
from .._design.scaling import Scaling
from .._numerics.dense import (
    anywhere,
    arbitrary_column,
    epsilon,
    everywhere,
    floored,
    largest,
    norm,
    smallest,
    total,
)
from .anchor import Anchor, Training, allowed_error, anchor_at, refined_anchor
from .scores import by_runs, held_out_errors, longest_block, misfits, squares_of

#: Scores are refined once their estimated rounding is this many times the `allowed_error`.
REFINING_MARGIN = 10


def along_grid(
    training: Training,
    alphas: Array,
    evaluate: Callable[[Anchor, Array], tuple[Array, ...]],
    shapes: list[tuple[int, ...]],
    refines: bool = False,
) -> tuple[Array, ...]:
    """Join what `evaluate(anchor, alphas)` gives for the alphas that each anchor serves.

    It gives arrays `(batch, A, *shape)`. In its `alphas`, those not served repeat one that is.
    """
    ops, (design, _) = backend_of(alphas), training
    xp = ops.xp
    State = tuple[Array, Array, tuple[Array, ...]]

    def serve(state: State) -> State:
        waiting, from_zero, results = state
        lowest = smallest(xp.where(waiting, alphas, largest(alphas)))
        anchor = anchor_at(training, xp.where(from_zero, 0.0, lowest), lowest > 0, refines)
        anchor = refined_anchor(training, anchor, lowest > 0) if refines else anchor
        # At alpha 0 the least norm is in the caller's units, whatever the penalty says.
        general = anchor.is_complete & ((lowest > 0) | (not design.has_metric))
        served = waiting & ((alphas == anchor.alpha) | general & anchor.reaches(alphas))
        found = evaluate(anchor, xp.where(served, alphas, lowest))
        return waiting & ~served, from_zero & (lowest == 0), _merged(served, found, results)

    valid = training.scaling.is_valid & everywhere(alphas >= 0)
    nan = ops.full((), xp.nan, alphas)
    unknown = tuple(xp.broadcast_to(nan, (*alphas.shape[:2], *shape)) for shape in shapes)
    # Only at alpha 0 do the rows of a wide problem have a leverage of exactly 1, which
    # leave-one-out needs to know. So those start there.
    from_zero = valid if design.is_wide else xp.zeros_like(valid)
    start = valid & (alphas >= 0), from_zero, unknown
    return ops.loop(lambda state: state[0], serve, start)[2]


def errors_on(test: Design, training: Training, alphas: Array, y_unit: Array) -> Array:
    """The weighted sums of squared residuals on `test`, in `y_unit`."""
    return refined_in_doubt(_errors_on, training, alphas, test, y_unit)[0]


def _errors_on(
    training: Training, alphas: Array, refines: bool, test: Design, y_unit: Array
) -> tuple[Array, ...]:
    scaling, k = training.scaling, test.y.shape[-1]

    def squares_at(anchor: Anchor, alphas: Array) -> Array:
        if refined := anchor.refined:

            def kernel(rows: Design) -> Array:
                terms, y, _ = refined.rows(rows)
                return by_runs(
                    lambda run: squares_of(misfits(terms, anchor.coordinates(run), -y * y_unit)),
                    k,
                    anchor.removed(alphas),
                )

            return test.sum(kernel, longest_block(test, alphas.shape[1]))
        if alphas.shape[1] * k <= anchor.basis.shape[-1]:  # cheaper than rotating the rows
            return held_out_errors(test, scaling, y_unit, anchor.path(alphas))
        filters = anchor.filters(alphas)
        return held_out_errors(test, scaling, y_unit, filters, anchor.basis, anchor.coordinates)

    def evaluate(anchor: Anchor, alphas: Array) -> tuple[Array, Array]:
        squares = squares_at(anchor.in_unit(y_unit), alphas)
        # Test rows that lie far from the others magnify the fit's rounding, as they do any error.
        n = anchor.basis.shape[-1]
        probe = anchor.basis @ arbitrary_column(n, alphas) / n**0.5 + 0 * y_unit
        magnified = floored(held_out_errors(test, scaling, 0 * y_unit, probe[:, None, ...]), 1.0)
        return squares, score_noise(scaling, anchor, alphas, y_unit, squares / magnified)

    return along_grid(training, alphas, evaluate, [(k,), (1,)], refines)


def score_noise(
    scaling: Scaling, anchor: Anchor, alphas: Array, y_unit: Array, squares: Array | None
) -> Array:
    """The share by which rounding may move each alpha's fit, or its residuals of these `squares`.

    That is `eps (cond + cond² residual / coef + coef / residual)`, with coef times the norms.
    """
    xp, filters, gains = namespace(alphas), anchor.filters(alphas), anchor.gains(scaling)
    growth, energies = filters @ gains.mT, anchor.in_unit(y_unit).projections ** 2
    coef = (filters * filters * gains) @ energies
    left = (scaling.y_variation * (y_unit / scaling.units.weighted_y)) ** 2 - filters @ energies
    shares = xp.where(coef > 0, growth * growth * floored(left, 0.0) / coef, 0.0)
    if squares is not None:
        shares = shares + xp.where(squares > 0, coef / squares, 0.0)
    return epsilon(alphas) * xp.sqrt(total(gains, -1) + largest(shares, -1))


def refined_in_doubt(
    scorer: Callable[..., tuple[Array, ...]], training: Training, alphas: Array, *args: Any
) -> tuple[Array, ...]:
    """`scorer(training, alphas, refines, *args)`, less its last result, the `score_noise`."""
    *found, noise = scorer(training, alphas, False, *args)
    doubtful = noise > max(REFINING_MARGIN * allowed_error(noise), training.design.model.result_eps)
    redo = partial(_again, scorer), doubtful, tuple(found), training, alphas, *args
    return backend_of(noise).patch_seldom(anywhere(doubtful), tuple(found), redo, redo)


def _again(
    scorer: Callable[..., tuple[Array, ...]],
    wanted: Array,
    old: tuple[Array, ...],
    training: Training,
    alphas: Array,
    *args: Any,
) -> tuple[Array, ...]:
    *new, noise = scorer(training, only(wanted, alphas), True, *args)
    # A basis of mere rounding cannot be refined, and gives NaN.
    return _merged(wanted & namespace(alphas).isfinite(noise), new, old)


def only(wanted: Array, alphas: Array) -> Array:
    """With the least of the `wanted` alphas in place of the others."""
    xp = namespace(alphas)
    return xp.where(wanted, alphas, smallest(xp.where(wanted, alphas, largest(alphas))))


def _merged(wanted: Array, new: Sequence[Array], old: Sequence[Array]) -> tuple[Array, ...]:
    return tuple(
        namespace(a).where(wanted[..., None] if a.ndim > 3 else wanted, a, b)
        for a, b in zip(new, old, strict=True)
    )


def product_noise(training: Training, anchor: Anchor, alphas: Array) -> Array:
    """The share by which the rounding of the terms may move each alpha's fit, `(batch, A, 1)`."""
    xp, design, scaling = namespace(alphas), training.design, training.scaling
    formed = scaling.formed / scaling.units.weighted_x
    noise = epsilon(alphas) * xp.sqrt(
        anchor.filters(alphas) @ total((formed * anchor.basis) ** 2).mT
    )
    # Only a penalty hides what the anchor has dropped.
    dropped = negligible(norm(formed / scaling.metric), epsilon(alphas)) / xp.sqrt(alphas)
    most = xp.minimum(design.freedom(alphas[:, :1, :]), xp.full_like(anchor.alpha, design.columns))
    return xp.where(anchor.rank < most, noise + dropped, noise)

"""Products of nearly parallel features, such as a start time and an end time.

If the features have the condition number `κ`, their products have `κ ** degree` about any centre.
Floats then lose directions that a weak penalty would leave in play. So the terms are formed in
decimals and rotated there, which no ridge penalty notices. Rounded after that, they are
ill-conditioned only by their units.
"""

from decimal import Context, Decimal, localcontext

from .._backends import Array, host, namespace
from .._design.design import Design
from .._design.normal import HIDDEN_DIGITS, exact_rows
from .._design.raw_powers import raw_spread
from .._design.rounding import input_rounding
from .._design.triangle import triangle
from .._direct.factor import STABLE_NOISE
from .._direct.far_terms import linear
from .._numerics.decimals import decimals, floats
from .._numerics.dense import epsilon, floored, largest, norm, or_one, smallest, svd, total

np = host.xp

#: Under this `product_loss`, scores in floats keep five digits or so.
SLIGHT_LOSS = 1e-4

#: Over this they may keep none.
WORST_LOSS = 1e-2

#: The powers of any column lose up to a factor of six each, and so `SLIGHT_LOSS` by this degree.
HIGH_DEGREE = 15

#: Floats can agree to this many digits and still differ, so each degree may cancel as many.
DIGITS_PER_DEGREE = 17

#: In eps, with a wide margin: what a QR of many rows leaves of an exact dependence.
DEPENDENCE_NOISE = 1e3


def is_lossy(design: Design) -> Array:
    """Whether floats may lack the digits for a weak penalty."""
    return (product_loss(design) > SLIGHT_LOSS) | (design.model.degree >= HIGH_DEGREE)


def product_loss(design: Design) -> Array:
    """`eps κ ** degree`, where a dependence that holds to rounding counts only if it is lopsided.

    A duration has a tiny share in its dependence on two times, which are then nearly parallel.
    """
    mean, deviation = raw_spread(design)
    xp, n, eps = namespace(mean), mean.shape[-1], epsilon(mean)
    root = triangle(design.unexpanded, centred=True).factor[:, :n, :n]
    _, values, axes = svd(root / or_one(xp.sqrt(total(root * root))))
    rounding = STABLE_NOISE * input_rounding(design, mean) * xp.abs(mean) / or_one(deviation)
    noise = (xp.where(deviation > 0, rounding, 0.0) + DEPENDENCE_NOISE * eps) @ xp.abs(axes)
    least = smallest(xp.where(values > noise, values, 1.0))
    shares = norm(xp.where(values > noise, 0.0, axes), -1)
    least = smallest(xp.where(shares * least > largest(noise), xp.minimum(shares, least), least))
    return eps / floored(least**design.model.degree, eps)


def rotated(design: Design, like: Array) -> tuple[Design, Array]:
    """A plain problem that fits alike, and what takes its coefficients to raw ones."""
    with localcontext(Context(HIDDEN_DIGITS + DIGITS_PER_DEGREE * design.model.degree)) as context:
        terms, y, weights = exact_rows(design, -decimals(design.base)[0] if design.base else 0)
        sizes = [size.adjusted() for size in abs(terms).max(axis=0) if size] or [0]
        rounding = Decimal(1).scaleb(min(sizes) - context.prec + HIDDEN_DIGITS // 2)
        context.prec += max(sizes) - min(sizes)
        if design.model.intercept:
            terms = terms - (weights * terms).sum(axis=0) / weights.sum()
        terms = terms * (weights > 0)
        columns, axes = 0 * terms, np.full((design.columns,) * 2, Decimal(0))
        for j in range(design.columns):  # Gram-Schmidt on the rows, the largest first
            row = terms[abs(terms).max(axis=1).argmax()]
            if abs(row).max() <= rounding:
                break
            axes[:, j] = row / (row @ row).sqrt()
            columns[:, j] = terms @ axes[:, j]
            terms = terms - np.outer(columns[:, j], axes[:, j])
    columns, y, weights, axes = (floats(a[None], like) for a in (columns, y, weights, axes))
    return Design(columns, y, weights, linear(design.model, like)), axes

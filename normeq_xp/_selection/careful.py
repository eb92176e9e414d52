"""The scores of any ridge problem: in safe units, and with as many anchors as the grid needs."""

from functools import partial

from .._backends import Array, backend_of, namespace
from .._design.design import Design
from .._design.raw_powers import product_rounding, raw_spread
from .._design.rounding import input_rounding
from .._design.scatter import Scatter, all_sums
from .._direct.far_terms import CentredProducts, Rotation
from .._inputs.folds import Folds
from .._numerics.dense import anywhere, epsilon, largest
from . import leave_one_out
from .anchor import SCORE_MARGIN, Anchor, Training, allowed_error
from .departures import Departures
from .parallel import HIGH_DEGREE
from .ridge_path import along_grid, errors_on, only, product_noise, refined_in_doubt, score_noise
from .scores import FoldErrors, RidgeScores, cross_validate

#: Rotated terms only approximate leave-one-out with `standardize`, and lose digits at a high
#: degree. So there raw ones, which can be refined, serve until rounding may move a fit by this.
ROUGH_NOISE = 1e-3

#: Of this many rows, most change the scales enough to be refitted on rotated terms. So all are.
MOST_REFITTED = 100


def score(
    training: Training, sums: Scatter, alphas: Array, folds: Folds | None
) -> tuple[RidgeScores, Array | None]:
    """Also, for an expansion, the `product_noise` at each alpha."""
    design, y_unit = training.design, training.scaling.units.y

    def errors_of(train: Design, sums: Scatter, test: Design) -> tuple[Array, None]:
        return errors_on(test, Training.of(train, sums, alphas), alphas, y_unit), None

    path, *others = _on_all_rows(training, alphas, folds is None)
    noise = others.pop() if design.model.degree > 1 else None
    if folds is None:
        return RidgeScores(_mean(training, others.pop()), None, path), noise
    errors, _ = cross_validate(design, sums, folds, y_unit, errors_of)
    return RidgeScores(errors.mse, errors, path), noise


def path_noise(training: Training, alphas: Array) -> Array:
    """The `product_noise` at each alpha, without any score."""
    return _from_anchors(False, training, alphas, False)[1]


def _on_all_rows(training: Training, alphas: Array, one_out: bool) -> tuple[Array, ...]:
    """The path; if `one_out`, its squared errors; and for an expansion, its `product_noise`."""
    return refined_in_doubt(partial(_from_anchors, one_out), training, alphas)


def _from_anchors(
    one_out: bool, training: Training, alphas: Array, refines: bool
) -> tuple[Array, ...]:
    design, scaling = training.design, training.scaling
    p, k, is_expanded = design.columns, design.y.shape[-1], design.model.degree > 1

    def evaluate(anchor: Anchor, alphas: Array) -> tuple[Array, ...]:
        found, squares = [anchor.path(alphas)], None
        if one_out:
            errors, magnified = leave_one_out.errors(training, anchor, alphas)
            found, squares = [*found, errors], errors / magnified
        if is_expanded:
            found.append(product_noise(training, anchor, alphas))
        return *found, score_noise(scaling, anchor, alphas, scaling.units.y, squares)

    shapes = [(p, k), *[(k,)] * one_out, *[(1,)] * (1 + is_expanded)]
    return along_grid(training, alphas, evaluate, shapes, refines)


def _mean(training: Training, squares: Array) -> Array:
    row = training.scaling.units.row
    return squares * row * row / training.scaling.weight


def is_doubtful(design: Design, noise: Array, folds: Folds | None) -> Array:
    """The alphas at which raw products lack digits that rotated terms have."""
    xp, (mean, deviation) = namespace(noise), raw_spread(design)
    lost = product_rounding(mean, deviation, input_rounding(design, noise))
    # Near zero the noise is that of a true dependence, or of the conditioning of any basis.
    eps = epsilon(noise)
    is_far = eps * (lost / eps) ** design.model.degree > allowed_error(noise)
    is_rough = (folds is None and design.model.standardize) or design.model.degree >= HIGH_DEGREE
    limit = ROUGH_NOISE if is_rough else SCORE_MARGIN * allowed_error(noise)
    return is_far & xp.logical_not(noise + lost < limit)


def rescored(
    training: Training, alphas: Array, folds: Folds | None, scores: RidgeScores, doubtful: Array
) -> RidgeScores:
    """With the `doubtful` alphas scored on rotated terms."""
    ops, has_metric = backend_of(alphas), training.design.has_metric
    xp = ops.xp

    def redo(
        scaled: bool,
        training: Training,
        alphas: Array,
        folds: Folds | None,
        old: RidgeScores,
        wanted: Array,
    ) -> RidgeScores:
        alphas = only(wanted, alphas)
        mse, errors, path = _rotated(training, alphas, folds, scaled)
        if errors and old.folds:
            squares = xp.where(wanted[:, None, ...], errors.squares, old.folds.squares)
            errors = FoldErrors(squares, *errors[1:])
        path = xp.where(wanted[..., None], path, old.path)
        return RidgeScores(xp.where(wanted, mse, old.mse), errors, path)

    # At alpha 0 the least norm is in the caller's units, whatever the penalty says.
    for scaled in (False, True)[: 1 + has_metric]:
        wanted = doubtful & ((alphas > 0) == scaled) if has_metric else doubtful
        problem = training, alphas, folds, scores, wanted
        scores = ops.patch(anywhere(wanted), scores, partial(redo, scaled), *problem)
    return scores


def _rotated(training: Training, alphas: Array, folds: Folds | None, scaled: bool) -> RidgeScores:
    """If `scaled`, with the penalty's factors, and those of `standardize`."""
    design, scaling, xp = training.design, training.scaling, namespace(alphas)
    ones, y_unit = xp.ones_like(scaling.metric), scaling.units.y
    centred, standardised = CentredProducts.of(design), scaled and design.model.standardize
    metric = scaling.metric if standardised else ones
    roots = centred.penalty_roots(design, largest(alphas), metric) if scaled else 1.0
    rotation = Rotation.of(centred, roots * metric)

    def metric_of(rows: Design) -> Array:
        if not standardised:
            return roots * ones
        deviations = Training.of_rows(rotation.variation(rows), alphas).scaling.deviations.mT  # type: ignore[union-attr]
        return roots * xp.where(deviations > 0, deviations, metric)

    def errors_with(metric: Array, train: Design, test: Design) -> Array:
        train, test = rotation.applied(metric, train, test)[1]
        return errors_on(test, Training.of_rows(train, alphas), alphas, y_unit)

    shared = metric_of(design)
    to_raw, (rotated,) = rotation.applied(shared, design)
    whole = Training.of_rows(rotated, alphas)
    path, *squares = _on_all_rows(whole, alphas, folds is None)
    path = to_raw[:, None, ...] @ path
    if folds is not None:

        def errors_of(train: Design, _: Scatter, test: Design) -> tuple[Array, None]:
            return errors_with(metric_of(train), train, test), None

        errors, _ = cross_validate(design, all_sums(design), folds, y_unit, errors_of)
        return RidgeScores(errors.mse, errors, path)

    def change_of_scale(train: Design, test: Design) -> Array:
        return errors_with(metric_of(train), train, test) - errors_with(shared, train, test)

    if standardised:
        departures = Departures.of(design, scaling, alphas)
        departures = departures._replace(is_small=design.y.shape[1] <= MOST_REFITTED)
        marks = design.map(
            lambda rows: departures.set_aside(departures.ratios(rows), False), design.columns
        )
        marks = backend_of(design.X).computed(marks)
        squares = [leave_one_out.with_refits(design, marks, squares[0], change_of_scale)]
    return RidgeScores(_mean(training, squares[0]), None, path)

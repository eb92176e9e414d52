"""The examples of training through a fit learn, even when run small."""

import pytest

jax = pytest.importorskip("jax")
pytest.importorskip("optax")

from examples import few_shot, learned_penalties, variable_projection  # noqa: E402

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("default_promotion")]


def test_few_shot_learns_features_and_alpha():
    with jax.enable_x64(False):
        losses, alpha = few_shot.train(steps=300, tasks=16)
        assert losses[-50:].mean() < losses[:5].mean() / 2
        assert abs(alpha - 1) > 0.1


def test_learned_penalties_beat_the_best_single_alpha():
    with jax.enable_x64(False):
        factors, learned, single = learned_penalties.compare()
    assert factors[: learned_penalties.USEFUL].max() < jax.numpy.median(factors)
    assert learned < single


def test_variable_projection_learns_faster_than_adam():
    solved = variable_projection.train(variable_projection.solved_head, steps=100)
    trained = variable_projection.train(variable_projection.trained_head, steps=100)
    assert trained[-1] < trained[0]
    assert solved[-1] < min(solved[0], trained[-1]) / 10

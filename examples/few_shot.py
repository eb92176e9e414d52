"""Few-shot regression: learn features, and an alpha, under which a ridge fit to few points is good.

Each task is a sine wave of unknown height and phase, seen at 3 to 10 noisy points. Tasks with fewer
points are padded with rows of weight 0, so one `vmap` solves them all.
"""

import jax
import jax.numpy as jnp
import optax

import normeq_xp as nq

FEWEST_SHOTS, MOST_SHOTS, QUERIES = 3, 10, 20
WIDTH = 32


def draw_task(key):
    keys = jax.random.split(key, 5)
    x = jax.random.uniform(keys[0], (MOST_SHOTS + QUERIES, 1), minval=-5, maxval=5)
    height = jax.random.uniform(keys[1], minval=0.5, maxval=3)
    phase = jax.random.uniform(keys[2], maxval=2 * jnp.pi)
    y = height * jnp.sin(x[:, 0] + phase) + 0.1 * jax.random.normal(keys[3], (len(x),))
    shots = jax.random.randint(keys[4], (), FEWEST_SHOTS, MOST_SHOTS + 1)
    return x, y, jnp.arange(MOST_SHOTS) < shots


def initial_params(key):
    first, bias, second = jax.random.split(key, 3)
    return {
        "first": jax.random.normal(first, (1, WIDTH)),
        "bias": 2 * jax.random.normal(bias, (WIDTH,)),
        "second": jax.random.normal(second, (WIDTH, WIDTH)) / WIDTH**0.5,
        "log_alpha": jnp.zeros(()),
    }


def task_loss(params, x, y, seen):
    features = jnp.tanh(jnp.tanh(x @ params["first"] + params["bias"]) @ params["second"])
    alpha = jnp.exp(params["log_alpha"])
    fit = nq.ridge(features[:MOST_SHOTS], y[:MOST_SHOTS], alpha, weights=seen)
    return jnp.where(fit.ok, nq.mse(y[MOST_SHOTS:], fit.predict(features[MOST_SHOTS:])), 0.0)


def train(steps=1000, tasks=32):
    """The loss at each step, always on tasks never seen before, and the learned alpha."""
    optimiser = optax.adam(1e-2)

    def mean_loss(params, key):
        batch = jax.vmap(draw_task)(jax.random.split(key, tasks))
        return jax.vmap(task_loss, (None, 0, 0, 0))(params, *batch).mean()

    def step(carry, key):
        params, state = carry
        loss, gradient = jax.value_and_grad(mean_loss)(params, key)
        updates, state = optimiser.update(gradient, state)
        return (optax.apply_updates(params, updates), state), loss

    params, keys = initial_params(jax.random.key(0)), jax.random.split(jax.random.key(1), steps)
    (params, _), losses = jax.lax.scan(step, (params, optimiser.init(params)), keys)
    return losses, jnp.exp(params["log_alpha"])


if __name__ == "__main__":
    losses, alpha = train()
    last = losses[-50:].mean()
    print(f"The mean squared error on new tasks went from {losses[0]:.3f} to {last:.3f}.")
    print(f"alpha went from 1 to {alpha:.3f}.")

"""Learn a penalty for each feature, by the gradient of the exact leave-one-out error.

Only the first few features matter. One alpha must shrink them all alike, but factors can grow on
the others until those drop out. No rows are held back for validation.
"""

import jax
import jax.numpy as jnp
import optax

import normeq_xp as nq

ROWS, FEATURES, USEFUL = 120, 40, 5


def draw(key, rows):
    of_x, of_noise = jax.random.split(key)
    X = jax.random.normal(of_x, (rows, FEATURES))
    return X, X[:, :USEFUL].sum(axis=1) + jax.random.normal(of_noise, (rows,))


def learn(X, y, steps=15):
    """The factors, for an alpha of 1. Stopping early keeps them from fitting the noise."""
    optimiser = optax.adam(0.2)

    def left_out_error(logs):
        return nq.ridge_cv(X, y, [1.0], penalty=jnp.exp(logs)).mse[0]

    def step(carry, _):
        logs, state = carry
        updates, state = optimiser.update(jax.grad(left_out_error)(logs), state)
        return (optax.apply_updates(logs, updates), state), None

    logs = jnp.full(FEATURES, jnp.log(10.0))
    (logs, _), _ = jax.lax.scan(step, (logs, optimiser.init(logs)), length=steps)
    return jnp.exp(logs)


def compare():
    """The factors, and the errors on new rows with them and with the best single alpha."""
    (X, y), (new_X, new_y) = draw(jax.random.key(0), ROWS), draw(jax.random.key(1), 2000)
    factors = learn(X, y)
    fits = nq.ridge(X, y, 1.0, penalty=factors), nq.ridge_cv(X, y).fit
    return factors, *(nq.mse(new_y, fit.predict(new_X)) for fit in fits)


if __name__ == "__main__":
    factors, learned, single = compare()
    useful, others = jnp.median(factors[:USEFUL]), jnp.median(factors[USEFUL:])
    print(f"The median factor is {useful:.3g} for the useful features, {others:.3g} for the rest.")
    print(f"The error on new rows is {learned:.2f}, and {single:.2f} with the best single alpha.")

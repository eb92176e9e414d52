"""Variable projection: solve for a network's last layer at each step, and train only the others.

The same network, from the same start, is also trained by Adam alone.
"""

import jax
import jax.numpy as jnp
import optax

import normeq_xp as nq

WIDTH, ALPHA = 32, 1e-4


def draw_data(key, rows):
    X = jax.random.uniform(key, (rows, 2), minval=-1, maxval=1)
    return X, jnp.sin(4 * X[:, 0]) * jnp.cos(3 * X[:, 1]) + X.prod(axis=1)


def hidden(params, X):
    return jnp.tanh(X @ params["weights"] + params["bias"])


def solved_head(params, features, y):
    fit = nq.ridge(features, y, ALPHA)
    return fit.coef, fit.intercept


def trained_head(params, features, y):
    return params["coef"], params["intercept"]


def train(head, steps=1000):
    """The mean squared error on held-out points, before each step."""
    keys = jax.random.split(jax.random.key(0), 4)
    (X, y), (X_test, y_test) = draw_data(keys[0], 500), draw_data(keys[1], 500)
    params = {
        "weights": jax.random.normal(keys[2], (2, WIDTH)),
        "bias": jax.random.normal(keys[3], (WIDTH,)),
        "coef": jnp.zeros(WIDTH),
        "intercept": jnp.zeros(()),
    }
    optimiser = optax.adam(2e-2)

    def loss(params):
        features = hidden(params, X)
        coef, intercept = head(params, features, y)
        held_out = nq.mse(y_test, hidden(params, X_test) @ coef + intercept)
        return nq.mse(y, features @ coef + intercept), held_out

    def step(carry, _):
        params, state = carry
        gradient, held_out = jax.grad(loss, has_aux=True)(params)
        updates, state = optimiser.update(gradient, state)
        return (optax.apply_updates(params, updates), state), held_out

    return jax.lax.scan(step, (params, optimiser.init(params)), length=steps)[1]


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    solved, trained = train(solved_head), train(trained_head)
    print("Held-out mean squared error\n step  last layer solved  all by Adam")
    for step in 0, 10, 100, 999:
        print(f"{step:>5}  {solved[step]:>17.1e}  {trained[step]:>11.1e}")

"""JAX's custom rules for a value with the derivatives of a model, and for an implicit root."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from .jax_programs import call_compiled, join, split
from .tree import Array

# In JAX 0.10, differentiating a `scan` drops the custom rules in its body, and a second derivative
# is then wrong. A rule directly inside a checkpoint survives, and this one recomputes nothing.
_keeping_rules = partial(
    jax.checkpoint, policy=jax.checkpoint_policies.everything_saveable, prevent_cse=False
)


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _substitute(model: Any, layout: Any, value: Any, arrays: list[Array], constants: Any) -> Any:
    return value


substitute = _keeping_rules(_substitute, static_argnums=(0, 1))


@partial(_substitute.defjvp, symbolic_zeros=True)
def _substitute_jvp(model: Any, layout: Any, primals: Any, tangents: Any) -> Any:
    _, arrays, constants = primals
    zero = jax.custom_derivatives.SymbolicZero
    moving = {i: t for i, t in enumerate(tangents[1]) if not isinstance(t, zero)}

    def of_moving(moved: dict[int, Array]) -> Any:
        inputs = join(layout, [moved.get(i, a) for i, a in enumerate(arrays)])
        return call_compiled(model, inputs, constants)

    _, tangent = jax.jvp(of_moving, ({i: arrays[i] for i in moving},), (moving,))
    return substitute(model, layout, *primals), tangent


def root_at(equations: Callable[[Array], Array], zero: Array, rough: Array) -> Array:
    def solve(jacobian: Callable[[Array], Array], b: Array) -> Array:
        return lax.cond(jnp.any(rough), lambda: b + (b - jacobian(b)), lambda: b)

    def newton(equations: Callable[[Array], Array], zero: Array) -> Array:
        # Zero too, but with the root's derivative where JAX drops the rule of `custom_root`. The
        # misfit lends only its batch axes to the value, so XLA need not compute it.
        misfit = equations(zero)
        layout, arrays = split(misfit)
        return substitute(_negated, layout, jnp.where(False, misfit, zero), arrays, None)

    def root() -> Array:
        linear_solve = partial(lax.custom_linear_solve, solve=solve, transpose_solve=solve)
        return lax.custom_root(equations, zero, newton, linear_solve)

    return _keeping_rules(root)()


def _negated(misfit: Array, _: None) -> Array:
    return -misfit

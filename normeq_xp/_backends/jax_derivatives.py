"""JAX's rules for a value with a model's derivatives or with none, and for an implicit root."""

from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
from jax import lax
from jax.interpreters import ad, batching, mlir

from .jax_batches import in_any_task
from .jax_programs import call_compiled, join, primitive_named, split
from .tree import Array

# In JAX 0.10, differentiating a `scan` drops the custom rules in its body, and a second derivative
# is then wrong. A rule directly inside a checkpoint survives, and this one recomputes nothing.
_keeping_rules = partial(
    jax.checkpoint, policy=jax.checkpoint_policies.everything_saveable, prevent_cse=False
)


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _substitute(model: Any, layout: Any, value: Any, arrays: list[Array], constants: Any) -> Any:
    return value


def substitute(model: Any, layout: Any, *args: Any) -> Any:
    # JAX keeps a function's traces as long as the function, so this one is made anew.
    return _keeping_rules(lambda *args: _substitute(model, layout, *args))(*args)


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


def _elementwise(name: str, function: Callable[..., Array]) -> Any:
    primitive = primitive_named(name)
    primitive.def_impl(function)
    primitive.def_abstract_eval(lambda a, **_: a)
    mlir.register_lowering(primitive, mlir.lower_fun(function, multiple_results=False))
    batching.defvectorized(primitive)
    return primitive


def _refuse(*_: Any, message: str, forward: bool) -> NoReturn:
    raise TypeError(message)


def _no_tangent(tangent: Array, *, message: str, forward: bool) -> Array:
    return _refuse(message=message, forward=forward) if forward else tangent * jnp.nan


# A custom rule would raise as it is traced, used or not. A primitive raises only when it is run, or
# transposed with a cotangent.
refusing_zero = _elementwise("zero", lambda a, **_: jnp.zeros_like(a))
_tangent = _elementwise("no_tangent", _no_tangent)
for _primitive in refusing_zero, _tangent:
    ad.defjvp(_primitive, lambda tangent, _, **options: _tangent.bind(tangent, **options))
ad.primitive_transposes[_tangent] = lambda cotangent, _, **options: (
    [None] if isinstance(cotangent, ad.Zero) else _refuse(**options)
)


def root_at(equations: Callable[[Array], Array], zero: Array, rough: Array, given: Any) -> Array:
    needed = in_any_task(jnp.any(rough))

    def solve(jacobian: Callable[[Array], Array], b: Array) -> Array:
        return lax.cond(needed, lambda: b + (b - (given or jacobian)(b)), lambda: b)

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

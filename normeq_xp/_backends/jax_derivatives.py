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
from .jax_sharding import varying_alike
from .portable.derivatives import Map, same
from .tree import Array, arrays_in, map_arrays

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


def _tied(parts: Any) -> Any:
    # JAX cannot differentiate or transpose a solve unless all parts move, or seem to.
    knot = sum(jnp.sum(a, axis=1, keepdims=True) for a in arrays_in(parts))
    return map_arrays(partial(jnp.where, False, knot), parts)


def symmetric_map(function: Map, given: Any) -> Any:
    # JAX would use the matrix, `same`, only for the derivatives of its own constants.
    found = lax.custom_linear_solve(same, _tied(given), lambda _, b: function(b), symmetric=True)
    return _tied(found)


def root_at(
    equations: Map, zero: Any, inverse: Map, is_rough: Array | None, jacobian: Map | None
) -> Any:
    wanted = None if jacobian is None else in_any_task(jnp.any(is_rough))

    def corrected(b: Any) -> Any:
        if jacobian is None:
            return b
        b = varying_alike(b, is_rough)
        return lax.cond(
            wanted, lambda: map_arrays(lambda a, j: a + (a - j), b, jacobian(b)), lambda: b
        )

    def solve(inverse: Map, _: Map, b: Any) -> Any:
        return inverse(corrected(b))

    def transposed(b: Any) -> Any:
        return jax.linear_transpose(inverse, b)(b)[0]

    def newton(equations: Map, zero: Any) -> Any:
        # Zero too, but with the root's derivative where JAX drops the rule of `custom_root`. The
        # misfit lends only its batch axes to the value, so XLA need not compute it.
        misfit = inverse(equations(zero))
        layout, arrays = split(misfit)
        value = map_arrays(partial(jnp.where, False), misfit, zero)
        return substitute(_negated, layout, value, arrays, None)

    def root() -> Any:
        solves = {"solve": partial(solve, inverse), "transpose_solve": partial(solve, transposed)}
        linear = partial(lax.custom_linear_solve, **solves)
        return _tied(lax.custom_root(lambda a: _tied(equations(_tied(a))), zero, newton, linear))

    return _keeping_rules(root)()


def _negated(misfit: Any, _: None) -> Any:
    return map_arrays(jnp.negative, misfit)

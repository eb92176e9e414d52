"""PyTorch's rules for a value with the derivatives of a model, or with none."""

from typing import Any

import torch

from .tree import Array


class Substitute(torch.autograd.Function):  # type: ignore[misc]
    """The value of one tensor with the derivatives of another."""

    generate_vmap_rule = True

    @staticmethod
    def forward(value: Array, model: Array) -> Array:
        return value.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Array) -> None:
        """Nothing is kept, but `torch.func` needs this to be apart from `forward`."""

    @staticmethod
    def backward(ctx: Any, gradient: Array) -> tuple[None, Array]:
        return None, gradient

    @staticmethod
    def jvp(ctx: Any, of_value: Array, of_model: Array) -> Array:
        return of_model


class OnDemand(torch.autograd.Function):  # type: ignore[misc]
    """A value with the derivatives of `model(*inputs)`, which runs only if they are asked for."""

    generate_vmap_rule = True

    @staticmethod
    def forward(model: Any, value: Array, *inputs: Array) -> Array:
        return value.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Array) -> None:
        ctx.model = inputs[0]
        ctx.save_for_backward(*inputs[2:])
        ctx.save_for_forward(*inputs[2:])

    @staticmethod
    def backward(ctx: Any, gradient: Array) -> tuple[Array, ...]:
        return None, None, *torch.func.vjp(ctx.model, *ctx.saved_tensors)[1](gradient)

    @staticmethod
    def jvp(ctx: Any, _: None, of_value: Array, *tangents: Array) -> Array:
        return torch.func.jvp(ctx.model, tuple(ctx.saved_tensors), tangents)[1]


class RefusingZero(torch.autograd.Function):  # type: ignore[misc]
    """Zeros, with `orders` derivatives of zero. The next raises, in forward mode if `forward`."""

    generate_vmap_rule = True

    @staticmethod
    def forward(a: Array, message: str, forward: bool, orders: int) -> Array:
        return torch.zeros_like(a)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Array) -> None:
        a, ctx.message, ctx.in_forward_mode, ctx.orders = inputs
        ctx.save_for_backward(a)
        ctx.save_for_forward(a)
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(ctx: Any, gradient: Array | None) -> tuple[Array, None, None, None]:
        return None if gradient is None else gradient * _slope(ctx), None, None, None

    @staticmethod
    def jvp(ctx: Any, tangent: Array, *_: None) -> Array:
        return tangent * (_slope(ctx) if ctx.in_forward_mode else torch.nan)


def _slope(ctx: Any) -> Array:
    if ctx.orders == 0:
        raise TypeError(ctx.message)
    return RefusingZero.apply(*ctx.saved_tensors, ctx.message, True, ctx.orders - 1)

"""PyTorch: factors that do not wait for the device, and derivatives through autograd."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch
from array_api_compat import torch as xp

from .portable import Backend
from .tree import Array, Result, Tree, arrays_in, map_arrays

#: On the CPU a block should stay in cache, yet be long enough for PyTorch's own threads: 8 MB.
CPU_BLOCK_ELEMENTS = 2**20


class _Substitute(torch.autograd.Function):  # type: ignore[misc]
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


def _is_differentiated(a: Array) -> bool:
    backward = torch.is_grad_enabled() and a.requires_grad
    return bool(backward or torch.autograd.forward_ad.unpack_dual(a).tangent is not None)


class TorchBackend(Backend):
    def scope(self, like: Array) -> AbstractContextManager[Any]:
        return torch.autocast(like.device.type, enabled=False)  # type: ignore[no-any-return]

    def asarray(self, values: Any, like: Array, dtype: Any = None) -> Array:
        # A copy, because PyTorch cannot share memory that is read-only or runs backwards.
        values = values.copy() if hasattr(values, "flags") else values
        return super().asarray(values, like, dtype)

    def block_elements(self, array: Array) -> int:
        return CPU_BLOCK_ELEMENTS if array.is_cpu else super().block_elements(array)

    def cholesky(self, a: Array) -> Array:
        factor, failure = torch.linalg.cholesky_ex(a, upper=True)
        return torch.where(failure[:, None, None] == 0, factor, torch.nan)

    def invert_upper(self, r: Array) -> Array:
        return torch.linalg.solve_triangular(r, self.eye(r.shape[-1], r), upper=True)

    def qr_upper(self, a: Array) -> Array:
        return torch.linalg.qr(a, mode="r").R

    def stop_gradient(self, array: Array) -> Array:
        return array.detach()

    def with_derivatives(
        self, value: Result, model: Callable[[Tree, Any], Result], inputs: Tree, constants: Any
    ) -> Result:
        if not any(map(_is_differentiated, arrays_in(inputs))):
            return value
        return map_arrays(_Substitute.apply, value, self.call(model, inputs, constants))


BACKEND = TorchBackend(xp)

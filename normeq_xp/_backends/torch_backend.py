"""PyTorch: factors that do not wait for the device, and derivatives through autograd."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from array_api_compat import torch as xp

from .portable import Backend
from .portable.derivatives import Map, same
from .torch_derivatives import OnDemand, RefusingZero, Substitute
from .tree import Array, Result, Tree, arrays_in, map_arrays, with_arrays

#: On the CPU a block should stay in cache, yet be long enough for PyTorch's own threads: 8 MB.
CPU_BLOCK_ELEMENTS = 2**20

#: Each Newton step with a fixed Jacobian makes one more order of derivative right.
HIGHEST_DERIVATIVE = 3

LACKING_FACTORISATIONS = {"mps"}

_FACTORISATIONS = {getattr(torch.linalg, f) for f in ("eigh", "eigvalsh", "qr", "svd", "svdvals")}

_PRODUCTS = {torch.matmul, torch.Tensor.matmul, torch.Tensor.__matmul__}


class _ProductsInFloat64(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Keeps float32 products out of TF32 and bfloat16. Unlike the setting, it is per thread."""

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in _PRODUCTS and all(a.dtype == torch.float32 for a in args):
            return function(*(a.double() for a in args)).float()
        return function(*args, **(kwargs or {}))


def _has_coarse_products(like: Array) -> bool:
    library = {"cpu": torch.backends.mkldnn, "cuda": torch.backends.cuda}.get(like.device.type)
    if library is None:
        return False
    if hasattr(torch.backends, "fp32_precision"):  # from 2.9, each library has its own setting
        return library.matmul.fp32_precision in ("tf32", "bf16")
    return bool(torch.get_float32_matmul_precision() != "highest")


class _FactorsOnHost(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Apple's MPS lacks these factorisations, so there the matrix visits the host."""

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function not in _FACTORISATIONS:
            return function(*args, **(kwargs or {}))
        a, *rest = args
        found = function(a.cpu(), *rest, **(kwargs or {}))
        if isinstance(found, tuple):
            return type(found)([part.to(a.device) for part in found])
        return found.to(a.device)


class TorchBackend(Backend):
    differentiates = True

    @contextmanager
    def scope(self, like: Array) -> Iterator[None]:
        products = _ProductsInFloat64() if _has_coarse_products(like) else nullcontext()
        factors = _FactorsOnHost() if like.device.type in LACKING_FACTORISATIONS else nullcontext()
        with torch.autocast(like.device.type, enabled=False), products, factors:
            yield

    def asarray(self, values: Any, like: Array, dtype: Any = None) -> Array:
        # A copy, because PyTorch cannot share memory that is read-only or runs backwards.
        values = values.copy() if hasattr(values, "flags") else values
        return super().asarray(values, like, dtype)

    def to_host(self, array: Array) -> Array:
        try:
            return array.numpy(force=True)  # DLPack would need its device to be the current one
        except RuntimeError:  # under `torch.func`, a tensor has no memory of its own
            return np.reshape(array.tolist(), array.shape)

    def has_batched_qr(self, like: Array) -> bool:
        return not like.is_cuda

    def block_elements(self, array: Array) -> int:
        return CPU_BLOCK_ELEMENTS if array.is_cpu else super().block_elements(array)

    def sum_by_group(self, a: Array, codes: Array, count: int) -> Array:
        return a.new_zeros((len(a), count, a.shape[2])).index_add(1, codes, a)

    def cholesky(self, a: Array) -> Array:
        factor, failure = torch.linalg.cholesky_ex(a, upper=True)
        return torch.where(failure[:, None, None] == 0, factor, torch.nan)

    def solve(self, a: Array, b: Array) -> Array:
        solution, failure = torch.linalg.solve_ex(a, b)
        return torch.where(failure[:, None, None] == 0, solution, torch.nan)

    def solve_upper(self, r: Array, b: Array) -> Array:
        return torch.linalg.solve_triangular(r, b, upper=True)

    def invert_upper(self, r: Array) -> Array:
        return self.solve_upper(r, self.eye(r.shape[-1], r))

    def eigh(self, a: Array) -> tuple[Array, Array]:
        return tuple(torch.linalg.eigh(a))

    def qr_upper(self, a: Array) -> Array:
        return torch.linalg.qr(a, mode="r")[1]

    def stop_gradient(self, array: Array) -> Array:
        return array.detach()

    def with_derivatives(
        self, value: Result, model: Callable[[Tree, Any], Result], inputs: Tree, constants: Any
    ) -> Result:
        if not any(map(self.may_move, arrays_in(inputs))):
            return value
        return map_arrays(Substitute.apply, value, self.call(model, inputs, constants))

    def with_derivatives_on_demand(
        self, value: Array, model: Callable[[Tree, Any], Array], inputs: Tree, constants: Any
    ) -> Array:
        arrays = arrays_in(inputs)
        # Forward mode pushes its tangents at once.
        if any(torch.autograd.forward_ad.unpack_dual(a).tangent is not None for a in arrays):
            return self.with_derivatives(value, model, inputs, constants)
        places = [i for i, a in enumerate(arrays) if self.may_move(a)]

        def of_moving(*moved: Array) -> Array:
            leaves = dict(enumerate(arrays)) | dict(zip(places, moved, strict=True))
            return self.call(model, with_arrays(inputs, leaves.values()), constants)

        return OnDemand.apply(of_moving, value, *(arrays[i] for i in places)) if places else value

    def may_move(self, array: Array) -> bool:
        backward = torch.is_grad_enabled() and array.requires_grad
        return bool(backward or torch.autograd.forward_ad.unpack_dual(array).tangent is not None)

    def refusing_zero(self, a: Array, message: str, forward: bool) -> Array:
        return RefusingZero.apply(a, message, forward, 0)

    def implicit_root(
        self,
        equations: Map,
        zero: Tree,
        inverse: Map = same,
        is_rough: Array | None = None,
        jacobian: Map | None = None,
    ) -> Tree:
        root = zero
        # Newton, for the derivatives only. A step adds an order, or corrects one of the first two.
        for _ in range(HIGHEST_DERIVATIVE):
            slopes = inverse(map_arrays(lambda a: a - a.detach(), equations(root)))
            root = map_arrays(torch.sub, root, slopes)
        message = f"In PyTorch a fit has derivatives only up to order {HIGHEST_DERIVATIVE}."
        return map_arrays(
            lambda a: a - RefusingZero.apply(a, message, True, HIGHEST_DERIVATIVE), root
        )


BACKEND = TorchBackend(xp)

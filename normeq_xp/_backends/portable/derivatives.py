"""Giving a value the derivatives of a formula other than the one that computed it."""

from collections.abc import Callable
from typing import Any

from ..tree import Array, Result, Tree
from .arrays import Arrays

#: Each Newton step with a fixed Jacobian makes one more order of derivative right.
HIGHEST_DERIVATIVE = 3


class Derivatives(Arrays):
    def with_derivatives(
        self, value: Result, model: Callable[[Tree, Any], Result], inputs: Tree, constants: Any
    ) -> Result:
        """`value`, with the derivatives in `inputs` of `model(inputs, constants)`."""
        return value

    def implicit_root(
        self, equations: Callable[[Array], Array], zero: Array, rough: Array
    ) -> Array:
        """`zero`, differentiable as the root of `equations`, whose Jacobian there is I.

        Where `rough` it is only nearly I. Elsewhere a backend may skip the steps that correct that.
        """
        root = zero
        for _ in range(HIGHEST_DERIVATIVE):  # the later steps also correct the earlier ones
            misfit = equations(root)
            root = root - (misfit - self.stop_gradient(misfit))  # Newton, for the derivative only
        return root

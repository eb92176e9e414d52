"""Giving a value the derivatives of another formula, or none. A derivative is right or raises."""

from collections.abc import Callable
from typing import Any

from ..tree import Array, Result, Tree, arrays_in, map_arrays
from .control import Control

Map = Callable[[Any], Any]


def same(tree: Tree) -> Tree:
    return tree


class Derivatives(Control):
    #: Whether the library takes derivatives. If so, it has `may_move` and `refusing_zero`.
    differentiates = False

    def with_derivatives(
        self, value: Result, model: Callable[[Tree, Any], Result], inputs: Tree, constants: Any
    ) -> Result:
        """`value`, with the derivatives in `inputs` of `model(inputs, constants)`."""
        return value

    def with_derivatives_on_demand(
        self, value: Array, model: Callable[[Tree, Any], Array], inputs: Tree, constants: Any
    ) -> Array:
        """The same, for a costly model of an array that is seldom differentiated."""
        return self.with_derivatives(value, model, inputs, constants)

    def without_derivatives(
        self, value: Result, inputs: Any, name: str, *, whole: bool = False
    ) -> Result:
        """`value`, whose derivative in `inputs` raises a TypeError that says `name` has none.

        Reverse mode raises only if it reaches `value`. Forward mode cannot know what will be read:
        it raises if `value` is the `whole` of a result, and otherwise gives it a tangent of NaN.
        """
        if not self.differentiates:
            return value
        moving = [a for a in arrays_in(inputs) if self.may_move(a)]
        if not moving:
            return value
        message = f"{name} has no derivatives. Differentiate ols or ridge, or stop the gradient."
        xp, total = self.xp, sum(self.xp.sum(a) for a in moving)
        zero = self.refusing_zero(total, message, whole)

        def marked(a: Array) -> Array:
            if not xp.isdtype(a.dtype, "real floating"):
                return a
            return self.stop_gradient(a) - xp.astype(zero, a.dtype)

        return map_arrays(marked, value)

    def on_host(self, function: Callable[..., Array], *arrays: Array) -> Array:
        """A NumPy `function` of small arrays. Its result has the shape and type of the last."""
        values = self.run_on_host(function, *map(self.stop_gradient, arrays))
        return self.without_derivatives(values, arrays, "A statistic from SciPy", whole=True)

    def may_move(self, array: Array) -> bool:
        """Whether a derivative in `array` may be asked for."""
        return False

    def refusing_zero(self, a: Array, message: str, forward: bool) -> Array:
        """Zeros like `a`, whose derivative raises `message`: in forward mode only if `forward`."""
        raise NotImplementedError

    def patch_symmetric(
        self, needed: Array, given: Tree, function: Callable[..., Tree], *args: Any
    ) -> Tree:
        """`patch_seldom` of `given` by `function(given, *args)`, with derivatives in `given`.

        The function is linear and its own transpose, so those need only call it again.
        """
        return self.patch(needed, given, function, given, *args)

    def implicit_root(
        self,
        equations: Map,
        zero: Tree,
        inverse: Map = same,
        is_rough: Array | None = None,
        jacobian: Map | None = None,
    ) -> Tree:
        """`zero`, differentiable as the root of `equations`, whose Jacobian `inverse` undoes.

        If the equations are whitened, but only roughly, the problems marked `is_rough` get a
        correction first, as others may. That is by `jacobian`: symmetric, and cheap to compile.
        """
        return zero

"""Arrays from all along a named axis of `shard_map`, `pmap` or `vmap`."""

from typing import Any

import jax.numpy as jnp
from jax import lax

from .tree import Array, Tree, map_arrays


def gathered(tree: Tree, axis_name: Any) -> Tree:
    """Each array stacked along a new first axis, as by `all_gather`.

    It is done by a sum with zeros, because `shard_map` knows a sum to be the same on every device.
    """

    def placed(a: Array) -> Array:
        return jnp.zeros((lax.axis_size(axis_name), *a.shape), a.dtype).at[place].set(a)

    place = lax.axis_index(axis_name)
    return lax.psum(map_arrays(placed, tree), axis_name)  # type: ignore[no-any-return]

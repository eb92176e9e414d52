"""Results as pytrees, which `jax.export` can serialise too."""

import dataclasses
from ast import literal_eval
from functools import cache
from typing import Any, get_args, get_type_hints

import jax
import jax.export


@cache
def register_dataclass(cls: type) -> None:
    """Make `cls` a pytree. Fields with `static` in their metadata are not leaves."""
    fields = dataclasses.fields(cls)
    jax.tree_util.register_dataclass(
        cls,
        data_fields=[field.name for field in fields if not field.metadata.get("static")],
        meta_fields=[field.name for field in fields if field.metadata.get("static")],
    )
    jax.export.register_pytree_node_serialization(
        cls,
        serialized_name=f"normeq_xp.{cls.__name__}",
        serialize_auxdata=lambda static: repr(static).encode(),
        deserialize_auxdata=lambda stored: literal_eval(bytes(stored).decode()),
    )
    for kind in get_type_hints(cls).values():
        _name_tuples(kind)


@cache
def _name_tuples(kind: Any) -> None:
    """Give `jax.export` a name for each named tuple that a field of this type can hold."""
    parts = get_args(kind)
    if not parts and hasattr(kind, "_fields"):
        name = f"normeq_xp.{kind.__name__}"
        jax.export.register_namedtuple_serialization(kind, serialized_name=name)
        parts = tuple(get_type_hints(kind).values())
    for part in parts:
        _name_tuples(part)

"""Memory that the blocks of one pass share.

An allocator hands large arrays back to the system as they are freed, and faulting them in again
for each block can double the time of a pass.
"""

import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from math import prod
from typing import Any

import numpy as np

from .tree import Array

#: Allocators keep arrays under this many elements, 128 kB, for reuse by themselves.
SMALLEST_BUFFER = 2**14


class _Buffers(threading.local):
    def __init__(self) -> None:
        self.lent: list[tuple[Array, Callable[[], Array | None]]] = []

    def take(self, count: int, dtype: Any) -> Array:
        """A flat array, in the least buffer whose last array is gone, with all its views."""
        size = count * np.dtype(dtype).itemsize
        free = [i for i, (a, user) in enumerate(self.lent) if len(a) >= size and user() is None]
        if free:
            buffer, _ = self.lent.pop(min(free, key=lambda i: len(self.lent[i][0])))
        else:
            buffer = np.empty(size, np.uint8)
        array = np.frombuffer(buffer.data, dtype, count)  # so views refer to it, not to `buffer`
        self.lent.append((buffer, weakref.ref(array)))
        return array


_buffers: ContextVar[_Buffers | None] = ContextVar("buffers", default=None)


@contextmanager
def shared_buffers() -> Iterator[None]:
    token = _buffers.set(_Buffers())
    try:
        yield
    finally:
        _buffers.reset(token)


def buffer_of(shape: tuple[int, ...], dtype: Any) -> Array | None:
    """None outside a pass, or if it would be small."""
    buffers = _buffers.get()
    if buffers is None or (count := prod(shape)) < SMALLEST_BUFFER:
        return None
    return buffers.take(count, dtype).reshape(shape)


def buffer_like(a: Array, columns: int, dtype: Any) -> Array | None:
    """An `out` with the rows and the order of `a`, if there is a `buffer_of` that size."""
    if _buffers.get() is None:
        return None
    if a.shape[-1] == 1 or abs(a.strides[-2]) >= abs(a.strides[-1]):
        return buffer_of((*a.shape[:-1], columns), dtype)
    out = buffer_of((*a.shape[:-2], columns, a.shape[-2]), dtype)
    return out if out is None else out.mT

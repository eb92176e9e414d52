"""Run blocks on as many threads as the user allows BLAS, with BLAS itself held to one.

BLAS gains little from threads on a thin block, and nothing on the work between its calls.
"""

import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import cache, reduce
from itertools import pairwise, takewhile
from typing import Any

from threadpoolctl import ThreadpoolController

from .tree import Result

_inside_fold = ContextVar("inside_fold", default=False)


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas").lib_controllers


def _set_threads(counts: list[int]) -> None:
    for library, count in zip(_blas(), counts, strict=True):
        library.set_num_threads(count)


class _Loan:
    """BLAS's thread count is one setting for the process, so concurrent calls share one loan."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.borrowers: set[object] = set()
        self.counts: list[int] | None = None  # each library's own, until it has them back

    def borrow(self, borrower: object) -> int:
        with self.lock:
            self.borrowers.add(borrower)
            if self.counts is None:
                self.counts = [library.num_threads for library in _blas()]
                _set_threads([1] * len(self.counts))
            return min(self.counts, default=1)

    def give_back(self, borrower: object) -> None:
        """Safe to call again, however far it or `borrow` got."""
        with self.lock:
            self.borrowers.discard(borrower)
            if not self.borrowers and self.counts is not None:
                _set_threads(self.counts)
                self.counts = None

    def cancel_in_child(self) -> None:
        """The borrowers are threads, and a fork leaves them behind."""
        self.lock, self.borrowers = threading.Lock(), set()
        self.give_back(None)


_loan = _Loan()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_loan.cancel_in_child)


@contextmanager
def blas_threads_borrowed() -> Iterator[int]:
    """Hold BLAS to one thread, and yield the number that it had."""
    borrower = object()
    try:
        yield _loan.borrow(borrower)
        _loan.give_back(borrower)
    finally:
        _loan.give_back(borrower)  # Ctrl-C can land anywhere, even in the line above


def fold_on_threads(
    task: Callable[[int], Result], merge: Callable[[Result, Result], Result], items: range
) -> Result:
    """`reduce(merge, map(task, items))`, in an order that depends only on the thread count."""
    if len(items) == 1 or _inside_fold.get():
        return reduce(merge, map(task, items))
    abandoned = threading.Event()

    def fold(share: range) -> Result:
        _inside_fold.set(True)
        return reduce(merge, map(task, takewhile(lambda _: not abandoned.is_set(), share)))

    with blas_threads_borrowed() as threads, ThreadPoolExecutor(threads) as pool:
        count = min(threads, len(items))
        edges = [len(items) * i // count for i in range(count + 1)]
        own, *others = (items[start:stop] for start, stop in pairwise(edges))
        try:
            futures = [pool.submit(copy_context().run, fold, share) for share in others]
            first = copy_context().run(fold, own)
            return reduce(merge, (future.result() for future in futures), first)
        finally:
            abandoned.set()  # after Ctrl-C or an error, the others stop at their next block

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

from .portable import Result

_inside_fold = ContextVar("inside_fold", default=False)


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


class _Loan:
    """BLAS's thread count is one setting for the process, so concurrent calls share one loan."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.borrowers = 0
        self.threads = 1
        self.limiter: Any = None

    def borrow(self) -> int:
        with self.lock:
            if self.borrowers == 0:
                counts = [library.num_threads for library in _blas().lib_controllers]
                self.threads = min(counts, default=1)
                self.limiter = _blas().limit(limits=1)
            self.borrowers += 1
            return self.threads

    def give_back(self) -> None:
        with self.lock:
            self.borrowers -= 1
            if self.borrowers == 0:
                self.limiter.restore_original_limits()

    def cancel_in_child(self) -> None:
        """The borrowers are threads, and a fork leaves them behind."""
        if self.borrowers:
            self.limiter.restore_original_limits()
        self.lock, self.borrowers = threading.Lock(), 0


_loan = _Loan()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_loan.cancel_in_child)


@contextmanager
def blas_threads_borrowed() -> Iterator[int]:
    """Hold BLAS to one thread, and yield the number that it had."""
    threads = _loan.borrow()
    try:
        yield threads
    finally:
        _loan.give_back()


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

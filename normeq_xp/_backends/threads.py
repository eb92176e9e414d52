"""Run blocks on as many threads as the user allows BLAS, with BLAS itself held to one.

BLAS gains little from threads on a thin block, and nothing on the work between its calls. But its
limit may be one setting for the whole process, and a thread that saved ours would restore it for
good. So a program with threads of its own keeps its setting, and BLAS does the threading.
"""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import copy_context
from functools import cache, reduce
from itertools import pairwise, takewhile
from typing import Any

from threadpoolctl import ThreadpoolController

from .tree import Result

#: Threads older than this module serve the program's host, such as a notebook's kernel. But a
#: plain one that is no daemon, such as a pool's, works for the program.
_HOST_THREADS = {t for t in threading.enumerate() if t.daemon or type(t) is not threading.Thread}

#: From this many multiplications on, SciPy's threads gain more than a fight with NumPy's costs.
LEAST_WORK_TO_FIGHT = 4e9


class _Loan(threading.local):
    threads: int | None = None  #: how many this thread may run, while it has borrowed BLAS's


_loan, _lent = _Loan(), threading.Lock()


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


def blas_processors() -> set[str | None]:
    """What each BLAS takes the processor for, if it says."""
    return {getattr(library, "architecture", None) for library in _blas().lib_controllers}


def _is_alone(in_callback: bool = False) -> bool:
    main = threading.main_thread()  # not alive at shutdown, when no thread can start
    is_main = (in_callback or threading.get_ident() == main.ident) and main.is_alive()
    # Dask's default pool works only for the main thread, and only while that waits for it.
    dask_pool = getattr(sys.modules.get("dask.threaded"), "default_pool", None)
    others = set(threading.enumerate()).difference(getattr(dask_pool, "_threads", ()))
    # A native thread that has once run Python, such as XLA's in a callback, is listed for good.
    return is_main and all(isinstance(t, threading._DummyThread) for t in others - _HOST_THREADS)


def _allowed_threads() -> int:
    if counts := [library.num_threads for library in _blas().lib_controllers]:
        return int(min(counts))
    limit = os.environ.get("VECLIB_MAXIMUM_THREADS", "")  # Apple's Accelerate has no controller
    return (int(limit) if limit.isdecimal() else os.cpu_count()) or 1


@contextmanager
def blas_threads_borrowed(*, in_callback: bool = False) -> Iterator[int]:
    """Hold BLAS to one thread if that is safe, and yield how many may run in its place.

    A callback from a compiled program works for the main thread, which as a rule waits for it.
    """
    if _loan.threads or not _is_alone(in_callback):
        yield _loan.threads or 1
        return
    # The limit sets nothing, so that Ctrl-C cannot come before its restorer.
    with _lent, _blas().limit(limits=None):
        threads = _allowed_threads()
        try:
            for library in _blas().lib_controllers:
                library.set_num_threads(1)
            _loan.threads = threads
            yield threads
        finally:
            _loan.threads = None


def scipy_threads(work: float) -> AbstractContextManager[Any]:
    """The scope for a call to SciPy's LAPACK that makes so many multiplications.

    NumPy and SciPy may each bring a BLAS, whose threads spin for 0.1 s after a call. Meanwhile the
    other's wait for a core at every step, and take many times as long as one thread would.
    """
    would_fight = work < LEAST_WORK_TO_FIGHT and len(_blas().lib_controllers) > 1
    return blas_threads_borrowed() if would_fight else nullcontext()


def fold_on_threads(
    task: Callable[[int], Result], merge: Callable[[Result, Result], Result], items: range
) -> Result:
    """`reduce(merge, map(task, items))`, in an order that depends only on the thread count."""
    if len(items) == 1:
        return task(items[0])
    abandoned = threading.Event()

    def fold(share: range) -> Result:
        return reduce(merge, map(task, takewhile(lambda _: not abandoned.is_set(), share)))

    def help_with(share: range) -> Result:
        with _blas().limit(limits=1):  # under MKL or OpenMP each thread has its own limit
            return fold(share)

    with blas_threads_borrowed() as threads:
        count = min(threads, len(items))
        if count == 1:
            return fold(items)
        edges = [len(items) * i // count for i in range(count + 1)]
        own, *others = (items[start:stop] for start, stop in pairwise(edges))
        with ThreadPoolExecutor(len(others)) as pool:
            try:
                _loan.threads = 1  # a fold inside this one finds them all busy
                futures = [pool.submit(copy_context().run, help_with, share) for share in others]
                return reduce(merge, (future.result() for future in futures), fold(own))
            finally:
                abandoned.set()  # after Ctrl-C or an error, the others stop at their next block
                _loan.threads = threads

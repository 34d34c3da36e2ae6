"""A pool of threads for kernels that release the GIL.

numba's own `prange` is not used: its threading layers are unsafe after a fork or when called from
several threads, and joblib does both.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

from joblib import cpu_count, effective_n_jobs
from threadpoolctl import ThreadpoolController

_controller = cache(ThreadpoolController)  # finding the libraries takes longer than a small fit


class _SerialBlas:
    """Keeps BLAS on one thread until the last of several concurrent fits has finished."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0

    def __enter__(self) -> None:
        with self._lock:
            if self._users == 0:
                self._limit = _controller().limit(limits=1, user_api="blas")
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if self._users == 0:
                self._limit.restore_original_limits()


serial_blas = _SerialBlas()


@dataclass(frozen=True)
class Threads:
    """An ordered map over a pool, or over the calling thread alone."""

    count: int = 1
    pool: ThreadPoolExecutor | None = None

    def map(self, function: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
        if self.pool is None or len(items) == 1:
            yield from map(function, items)
            return
        # Few tasks are queued at a time, since each result holds an n×k array.
        pending: deque[Future] = deque()
        for item in items:
            pending.append(self.pool.submit(function, item))
            if len(pending) >= 2 * self.count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def thread_count(n_jobs: int | None) -> int:
    if n_jobs is None:
        return effective_n_jobs(None)
    # joblib would count processes, which it refuses, with a warning, inside a pool's worker.
    return n_jobs if n_jobs > 0 else max(cpu_count() + 1 + n_jobs, 1)


@contextmanager
def use_threads(n_jobs: int | None) -> Iterator[Threads]:
    """`n_jobs` threads as scikit-learn counts them, with BLAS kept from starting more."""
    count = thread_count(n_jobs)
    pool = ThreadPoolExecutor(count, "skwlra") if count > 1 else None
    try:
        with serial_blas:
            yield Threads(count, pool)
    finally:
        if pool is not None:
            pool.shutdown(cancel_futures=True)

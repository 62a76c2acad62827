"""Keeping NumPy's linear algebra to one thread while ours are at work."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from threading import Lock
from typing import Any

_lock = Lock()
_users = 0
_limit: Any = None


@cache
def _controller() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Our threads already fill the cores. The limit is process-wide, so the last user lifts it."""
    global _users, _limit
    with _lock:
        if not _users:
            _limit = _controller().limit(limits=1, user_api="blas")
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _limit.restore_original_limits()


def blas_threads_for(n_rows: int, n_terms: int) -> AbstractContextManager[None]:
    """One thread for small data: once woken, OpenBLAS's others spin for longer than such a job."""
    return one_blas_thread() if n_rows * n_terms**2 < 2**28 else nullcontext()

"""The one block runner: threads by default, or whichever joblib backend the user has set."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from threading import Condition
from typing import Any

import numpy as np
from joblib import Parallel, cpu_count, delayed, effective_n_jobs
from joblib.parallel import MultiprocessingBackend, get_active_backend

from genboot.blas import one_blas_thread
from genboot.errors import GenbootError
from genboot.report.progress import progress_bar

_TASK_SECONDS = 0.05  # long enough to hide joblib's overhead, short enough for Ctrl-C
_NOT_WORTH_THREADS = 0.01


def block_size(n_rows: int, weights: int = 2**18) -> int:
    """Replicates to a block of about so many weights, but enough to fill vector registers."""
    size = 1 << (weights // n_rows or 1).bit_length()
    least = min(64, max(16, 1 << (2**22 // n_rows).bit_length()))
    return min(max(size, least), 2048)


def split(indices: range, size: int) -> list[range]:
    """Consecutive blocks of at most `size`."""
    return [indices[first : first + size] for first in range(0, len(indices), size)]


def run_blocks[Block, Result](
    job: Callable[[Block], Result],
    blocks: Sequence[Block],
    seconds: float,
    n_jobs: int | None = None,
    progress: bool | None = False,
    description: str = "",
    local: bool = False,
) -> Iterator[Result]:
    """Yield `job(block)` for each block, in order.

    Args:
        job: It goes to each worker once, so it carries the data and the blocks do not.
        blocks: Small descriptions of the work, such as ranges of replicates.
        seconds: Rough time for one block, which sets how many make a task.
        n_jobs: As in joblib. By default every core, or what `joblib.parallel_config` says.
        progress: As for `progress_bar`.
        description: The progress bar's label.
        local: Whether to keep to this process, whatever the backend.
    """
    if n_jobs is not None and (not isinstance(n_jobs, int) or n_jobs == 0):
        raise GenbootError(f"n_jobs must be a whole number other than 0, or None, not {n_jobs!r}.")
    backend = get_active_backend(prefer="threads")[0]
    configured = get_active_backend()[1]  # with a preference, joblib would answer 1 for "not set"
    threads = local or getattr(backend, "uses_threads", False)
    # With short blocks, a spare thread keeps the cores busy while others wait on XLA's own.
    workers = n_jobs or configured or (cpu_count() + (seconds < 0.03) if threads else -1)
    if threads and (len(blocks) == 1 or seconds * len(blocks) < _NOT_WORTH_THREADS):
        workers = 1
    balanced = -(-len(blocks) // (8 * effective_n_jobs(workers)))
    size = max(1, min(balanced, int(_TASK_SECONDS * (1 if threads else 10) / seconds)))
    tasks = [blocks[first : first + size] for first in range(0, len(blocks), size)]

    gate = _Gate()
    shared = partial(gate.run, job) if threads else job
    if not threads and hasattr(backend, "client"):
        # On every Dask worker at once, so that losing one worker loses no data.
        shared = backend.client.scatter([job], broadcast=True, hash=False)[0]
    # Once glibc has freed one large array it keeps such memory, rather than faulting in fresh pages
    # for every temporary of every block. That is a fifth of a small job's time.
    np.empty(31 * 2**20, np.uint8)
    # The multiprocessing backend forks, which JAX does not survive, so loky's processes stand in.
    chosen = "threading" if threads else "loky" if type(backend) is MultiprocessingBackend else None
    parallel = Parallel(
        workers,
        backend=chosen,
        return_as="generator" if chosen or backend.supports_return_generator else "list",
        batch_size=1,
        pre_dispatch="4*n_jobs",
    )
    with progress_bar(len(blocks), description, progress) as advance, one_blas_thread():
        try:
            for results in parallel(delayed(_run)(shared, task) for task in tasks):
                advance(len(results))
                yield from results
        finally:
            gate.close()


class _Gate:
    """Lets the caller stop the threads and wait for them.

    joblib abandons its threads on Ctrl-C, and one that is inside XLA at exit aborts the process.
    """

    def __init__(self) -> None:
        self._changed, self._open, self._inside = Condition(), True, 0

    def run(self, job: Callable[[Any], Any], block: Any) -> Any:
        with self._changed:
            if not self._open:
                return None
            self._inside += 1
        try:
            return job(block)
        finally:
            with self._changed:
                self._inside -= 1
                self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self._open = False
            self._changed.wait_for(lambda: not self._inside)


def _run(job: Callable[[Any], Any], blocks: Sequence[Any]) -> list[Any]:
    with one_blas_thread():
        return [job(block) for block in blocks]

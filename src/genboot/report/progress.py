"""A progress bar that appears only when someone is waiting for it."""

import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

_PATIENCE_SECONDS = 0.5


@contextmanager
def progress_bar(
    total: int, description: str, show: bool | None
) -> Iterator[Callable[[int], None]]:
    """Yield `advance(count)`, which any thread may call.

    Args:
        total: The count at which the work is done.
        description: What is being counted.
        show: None shows the bar in a terminal or a notebook, once the work has taken half a
            second, and removes it at the end.
    """
    if not (_is_watched() if show is None else show):
        yield lambda count: None
        return

    due = time.monotonic() + _PATIENCE_SECONDS
    lock = threading.Lock()
    bar = _open_bar(total, description, done=0, leave=True) if show else None
    done = 0

    def advance(count: int) -> None:
        nonlocal bar, done
        with lock:
            done += count
            if bar is not None:
                bar.update(count)
            elif done < total and time.monotonic() >= due:
                bar = _open_bar(total, description, done, leave=False)

    try:
        yield advance
    finally:
        if bar is not None:
            bar.close()


def _is_watched() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


def _open_bar(total: int, description: str, done: int, leave: bool) -> Any:
    with warnings.catch_warnings():
        # Without ipywidgets tqdm warns, then draws a perfectly good text bar.
        warnings.filterwarnings("ignore", message="IProgress not found")
        from tqdm.auto import tqdm

    return tqdm(
        total=total,
        desc=description,
        initial=done,
        leave=leave,
        dynamic_ncols=True,
        bar_format="{l_bar}{bar}| {remaining} left",
    )

"""A progress bar that appears only when someone is waiting for it."""

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_PATIENCE_SECONDS = 0.5


@contextmanager
def progress_bar(
    total: int, description: str, show: bool | None
) -> Iterator[Callable[[int], object]]:
    """Yield `advance(count)`, for work that is done when the counts reach `total`.

    If `show` is None, the bar appears only in a terminal or a notebook, after half a second, and is
    removed at the end.
    """
    if not (_is_watched() if show is None else show):
        yield lambda count: None
        return

    with warnings.catch_warnings():
        # Without ipywidgets tqdm warns, then draws a perfectly good text bar.
        warnings.filterwarnings("ignore", message="IProgress not found")
        from tqdm.auto import tqdm

    with tqdm(
        total=total,
        desc=description,
        delay=0 if show else _PATIENCE_SECONDS,
        leave=bool(show),
        dynamic_ncols=True,
        bar_format="{l_bar}{bar}| {remaining} left",
    ) as bar:
        yield bar.update


def _is_watched() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())

"""Numba's compiled code, kept on disk where that works. A cache never stops or changes a job.

Numba has no setting for any of this, so its cache's classes are extended.
"""

import gc
import hashlib
import inspect
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from numba import njit
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.runtime import rtsys

from genboot import __version__


def cached_kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """`njit` with these options, a cache, and the GIL released."""
    options.setdefault("no_cfunc_wrapper", True)

    def decorate(function: Callable[..., Any]) -> Any:
        dispatcher: Any = njit(nogil=True, **options)(function)
        with suppress(RuntimeError, OSError):  # Numba found no folder that it can write to
            dispatcher._cache = _Cache(function)
        with suppress(AttributeError):  # NUMBA_DISABLE_JIT leaves a plain function
            dispatcher.compile = _collector_paused()(dispatcher.compile)
        return dispatcher

    return decorate


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Python's garbage collector would take a seventh of the time to compile or load a kernel."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


@cache
def _stamp(path: Path) -> tuple[str, str]:
    """Numba looks only at a kernel's own file, but compiles in what that imports from others."""
    sources = [path]
    for source in sources:
        sources += [other for other in _imported(source) if other not in sources]
    return __version__, hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()


@cache
def _imported(path: Path) -> list[Path]:
    names = re.findall(r"^from genboot\.([\w.]+) import", path.read_text("utf-8"), re.MULTILINE)
    stems = [Path(__file__).parent.joinpath(*name.split(".")) for name in dict.fromkeys(names)]
    return [stem / "__init__.py" if stem.is_dir() else stem.with_suffix(".py") for stem in stems]


class _Cache(FunctionCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        stamp = _stamp(Path(inspect.getfile(function)))
        self._cache_file = _Files(self.cache_path, self._impl.filename_base, stamp)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Numba would first import all that its compiler needs. Loading needs only its runtime."""
        rtsys.initialize(target_context)
        return self._load_overload(sig, target_context)

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):
            super().save_overload(sig, data)


class _Files(IndexDataCacheFile):
    """What cannot be read counts as absent, and so is written anew.

    Numba writes the index first, so after a failed write it may point at older code. Each entry
    therefore says what it was compiled for.
    """

    def save(self, key: Any, data: Any) -> None:
        super().save(key, ((self._source_stamp, key), data))

    def load(self, key: Any) -> Any:
        with suppress(Exception):  # a damaged pickle may raise anything
            label, data = super().load(key)
            if label == (self._source_stamp, key):
                return data
        return None

    def _load_index(self) -> Any:
        with suppress(Exception):
            return super()._load_index()
        return {}

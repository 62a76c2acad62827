"""The genboot command. Nothing heavy is imported until a job starts, so `--help` is quick."""

import contextlib
import gc
import io
import logging
import os
import re
import shutil
import sys
import warnings
from pathlib import Path

_CACHE_BYTES = 100 * 2**20
_CACHE_FAULT = re.compile(r"Error (reading|writing) persistent compilation cache entry for '(\w+)'")


def main() -> None:
    """Set up the process, which the library never does, and run the command line."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    # Importing JAX and pandas makes a million lasting objects, which the collector would rescan.
    gc.set_threshold(200_000)
    _keep_compiled_code()
    # Without a folder for its cache, matplotlib uses a temporary one and says so at length.
    logging.getLogger("matplotlib").setLevel(logging.ERROR)

    from genboot.cli.app import app

    try:
        app(prog_name="genboot")
    finally:
        gc.freeze()


def mend_cache(warning: str) -> bool:
    """Whether JAX warns of its cache. It never overwrites an entry, so a bad one is deleted.

    The warning names only the function, whose entries for other shapes therefore go too.
    """
    fault, folder = _CACHE_FAULT.match(warning), os.environ.get("JAX_COMPILATION_CACHE_DIR")
    if fault and fault[1] == "reading" and folder:
        with contextlib.suppress(OSError):
            for entry in Path(folder).glob(f"{fault[2]}-*-cache"):
                entry.unlink()
    return bool(fault)


def _keep_compiled_code() -> None:
    """Turn on JAX's cache. Numba's moves to the user's folder by itself when ours is read-only."""
    from platformdirs import user_cache_path

    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    warnings.filterwarnings("always", _CACHE_FAULT.pattern)  # for `mend_cache`
    if "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    with contextlib.suppress(OSError, RuntimeError):  # Without a home the job still runs.
        folder = user_cache_path("genboot") / "jax"
        # JAX's own size limit stops caching for good if one entry lacks its time stamp.
        if folder.is_dir() and sum(f.stat().st_size for f in folder.iterdir()) > _CACHE_BYTES:
            shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True, exist_ok=True)
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)

"""The genboot command. Nothing heavy is imported until a job starts, so `--help` is quick."""

import contextlib
import gc
import io
import os
import shutil
import sys
import warnings

_CACHE_BYTES = 100 * 2**20


def main() -> None:
    """Set up the process, which the library never does, and run the command line."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    # Importing JAX and pandas makes a million lasting objects, which the collector would rescan.
    gc.set_threshold(200_000)
    _keep_compiled_code()

    from genboot.cli.app import app

    try:
        app(prog_name="genboot")
    finally:
        gc.freeze()


def _keep_compiled_code() -> None:
    """Turn on JAX's cache. Numba's moves to the user's folder by itself when ours is read-only."""
    from platformdirs import user_cache_path

    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    # An entry that an interrupt cut short, or a full disk, costs only a compilation.
    warnings.filterwarnings("ignore", message="Error (reading|writing) persistent compilation")
    if "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    with contextlib.suppress(OSError):  # Without a home the job still runs.
        folder = user_cache_path("genboot") / "jax"
        # JAX's own size limit stops caching for good if one entry lacks its time stamp.
        if folder.is_dir() and sum(f.stat().st_size for f in folder.iterdir()) > _CACHE_BYTES:
            shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True, exist_ok=True)
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)

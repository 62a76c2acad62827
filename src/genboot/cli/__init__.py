"""The genboot command. Nothing heavy is imported until a job starts, so `--help` is quick."""

import gc
import io
import os
import sys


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

    try:
        folder = user_cache_path("genboot", ensure_exists=True)
    except OSError:
        return  # Without a home the job still runs, and compiles each time.
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(folder / "jax"))
    os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(100 * 2**20))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")

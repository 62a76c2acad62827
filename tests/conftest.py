import gc
import json
import os
from pathlib import Path

import jax
import pandas as pd
import pytest


@pytest.fixture(scope="session", autouse=True)
def compiled_code(tmp_path_factory):
    """Compiling is most of the tests' time, so each function is compiled once for all workers."""
    folder = tmp_path_factory.getbasetemp()
    shared = folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder
    jax.config.update("jax_compilation_cache_dir", str(shared / "jax"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


@pytest.fixture(scope="session", autouse=True)
def rare_collections():
    """The collector would rescan the libraries' millions of objects all through the compiling."""
    gc.freeze()
    gc.set_threshold(100_000)


@pytest.fixture(scope="session")
def reference():
    """Load a case of R's answers from the folder that GENBOOT_REFERENCE names, or one beside it."""
    folder = os.environ.get("GENBOOT_REFERENCE")
    if not folder:
        pytest.skip("GENBOOT_REFERENCE is not set")

    def load(name, beside=None):
        path = (Path(folder).with_name(beside) if beside else Path(folder)) / name
        if not path.is_dir():
            pytest.skip(f"{path.parent.name} has no case {name}")
        return json.loads((path / "case.json").read_text()), pd.read_csv(path / "data.csv")

    return load

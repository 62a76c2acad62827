import json
import os
from pathlib import Path

import pandas as pd
import pytest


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

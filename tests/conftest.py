import json
import os
from pathlib import Path

import pandas as pd
import pytest


@pytest.fixture(scope="session")
def reference():
    """Load a case of R's answers from the folder that GENBOOT_REFERENCE names."""
    folder = os.environ.get("GENBOOT_REFERENCE")
    if not folder:
        pytest.skip("GENBOOT_REFERENCE is not set")

    def load(name):
        case = json.loads((Path(folder) / name / "case.json").read_text())
        return case, pd.read_csv(Path(folder) / name / "data.csv")

    return load

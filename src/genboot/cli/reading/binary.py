"""Parquet, Stata, SPSS and SAS files, whose columns have types."""

import contextlib
import io

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api import types

from genboot.cli.reading.layout import TEXT, Grid

READSTAT = {
    ".dta": "read_dta",
    ".sav": "read_sav",
    ".zsav": "read_sav",
    ".por": "read_por",
    ".sas7bdat": "read_sas7bdat",
    ".xpt": "read_xport",
}


def parquet_grid(data: bytes, last_row: int | None) -> Grid:
    """Read Parquet. Only an ordered dictionary or a pandas categorical declares an order."""
    import pyarrow.parquet

    table = pyarrow.parquet.ParquetFile(pa.BufferReader(data)).read()
    declared = {
        column["field_name"]
        for column in (table.schema.pandas_metadata or {}).get("columns", [])
        if column["pandas_type"] == "categorical" and column["numpy_type"].startswith("int")
    }
    factors = [
        field.name
        for field in table.schema
        if pa.types.is_dictionary(field.type) and not (field.type.ordered or field.name in declared)
    ]
    # As NumPy's types, integers beside a missing value would become floats.
    frame = table.to_pandas(types_mapper=_nullable)
    if named := [name for name in frame.index.names if name and name not in frame.columns]:
        frame = frame.reset_index(named)
    return Grid(*_numbered(frame.astype(dict.fromkeys(factors, object)), last_row), ",", factors)


def readstat_grid(data: bytes, suffix: str, encoding: str, last_row: int | None) -> Grid:
    """Read Stata, SPSS or SAS. The codes that the file declares missing arrive as NaN."""
    import pyreadstat

    # These files state their encoding, so only the user's own choice overrules it.
    options = {} if encoding == "utf-8" or suffix == ".por" else {"encoding": encoding}
    read = getattr(pyreadstat, READSTAT[suffix])
    frame, about = read(io.BytesIO(data), dates_as_pandas_datetime=True, **options)
    for name, column in frame.items():
        if types.infer_dtype(column) not in ("integer", "floating"):
            continue
        stored = about.readstat_variable_types[name]
        if stored == "float":
            frame[name] = column.astype("float32")
        elif stored != "double" or suffix != ".dta":  # SPSS and SAS have no type for integers.
            with contextlib.suppress(TypeError, OverflowError), np.errstate(invalid="ignore"):
                frame[name] = column.astype("Int64")
    return Grid(*_numbered(frame, last_row), ",", value_labels=about.variable_value_labels)


def _nullable(kind: pa.DataType) -> pd.api.extensions.ExtensionDtype | None:
    if kind == pa.uint64():
        return pd.UInt64Dtype()
    return pd.Int64Dtype() if pa.types.is_integer(kind) else None


def _numbered(frame: pd.DataFrame, last_row: int | None) -> tuple[list[str], pd.DataFrame]:
    frame = frame.iloc[:last_row]
    # As text, a decimal keeps every digit.
    text = [
        name for name, column in frame.items() if types.infer_dtype(column) in ("string", "decimal")
    ]
    frame = frame.astype(dict.fromkeys(text, "string")).astype(dict.fromkeys(text, TEXT))
    return [str(name) for name in frame.columns], frame.set_axis(range(1, len(frame) + 1))

"""Parquet, Stata, SPSS and SAS files, whose columns have types."""

import contextlib
import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
from pandas.api import types

from genboot.cli.reading.layout import TEXT, Dialect, Grid

READSTAT = {".dta": "dta", ".sav": "sav", ".zsav": "sav", ".por": "por"}
READSTAT |= {".sas7bdat": "sas7bdat", ".xpt": "xport"}
# As NumPy's types, long integers beside a missing value would become floats.
_NULLABLE = {pa.from_numpy_dtype(kind): pd.Int64Dtype() for kind in "bhiqBHI"}
_NULLABLE[pa.uint64()] = pd.UInt64Dtype()


def parquet_grid(data: bytes, dialect: Dialect) -> Grid:
    """Read Parquet. Only an ordered dictionary or a pandas categorical declares an order."""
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
        if not any(key.startswith(b"_PL_ENUM") for key in field.metadata or ())  # polars 1's Enum
    ]
    frame = table.to_pandas(types_mapper=_NULLABLE.get)
    if named := [name for name in frame.index.names if name and name not in frame.columns]:
        frame = frame.reset_index(named)
    return Grid(
        *_numbered(frame.astype(dict.fromkeys(factors, object)), dialect.last_row), ",", factors
    )


def readstat_grid(data: bytes, suffix: str, dialect: Dialect) -> Grid:
    """Read Stata, SPSS or SAS. The codes that the file declares missing arrive as NaN."""
    import pyreadstat

    # These files state their encoding, so only the user's own choice overrules it.
    options = (
        {} if dialect.encoding == "utf-8" or suffix == ".por" else {"encoding": dialect.encoding}
    )
    read = getattr(pyreadstat, f"read_{READSTAT[suffix]}")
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
    return Grid(*_numbered(frame, dialect.last_row), ",", value_labels=about.variable_value_labels)


def _numbered(frame: pd.DataFrame, last_row: int | None) -> tuple[list[str], pd.DataFrame]:
    frame = frame.iloc[:last_row]
    # As text, a decimal keeps every digit.
    text = [
        name for name, column in frame.items() if types.infer_dtype(column) in ("string", "decimal")
    ]
    frame = frame.astype(dict.fromkeys(text, "string")).astype(dict.fromkeys(text, TEXT))
    return [str(name) for name in frame.columns], frame.set_axis(range(1, len(frame) + 1))

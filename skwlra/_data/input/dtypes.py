"""The dtypes of pandas, polars and Arrow columns, translated to those of narwhals."""

from functools import lru_cache
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dtypes import DType
from narwhals.stable.v2.dependencies import get_pyarrow, is_pandas_dataframe, is_polars_dataframe

# By the start of their names, the types that narwhals does not recognise or takes for text.
_BY_NAME = {
    "object": nw.Object(),
    "Object": nw.Unknown(),  # polars cannot work with its objects
    "Time": nw.Time(),
    "decimal": nw.Decimal(),
    "date64": nw.Date(),
    "period": nw.Date(),
}


def is_frame(data: Any) -> bool:
    """Whether this is an eager frame of one of those libraries. None of them is imported."""
    is_arrow = (arrow := get_pyarrow()) and isinstance(data, arrow.Table | arrow.RecordBatch)
    return is_arrow or is_pandas_dataframe(data) or is_polars_dataframe(data)


def native_dtypes(frame: Any) -> list[Any]:
    return list(frame.dtypes) if hasattr(type(frame), "dtypes") else frame.schema.types


def is_sparse(native: Any) -> bool:
    return hasattr(native, "fill_value")


def leaves_out(native: Any, missing: float) -> bool:
    """Whether this is a sparse dtype whose absent cells hold NaN or the `missing` value."""
    fill = getattr(native, "fill_value", None)
    return is_sparse(native) and (nw.dependencies.get_pandas().isna(fill) or fill == missing)


@lru_cache(typed=True)  # a frame may have thousands of columns, of few types
def dtype_of(native: Any) -> DType:
    """A sparse column has the dtype of its values."""
    native = native.subtype if is_sparse(native) else native
    if isinstance(native, np.dtype) and native.kind in "iuf":  # of any byte order and length
        native = np.dtype(f"{native.kind}{min(native.itemsize, 8)}")
    named = (dtype for start, dtype in _BY_NAME.items() if str(native).startswith(start))
    return next(named, None) or nw.Schema.from_native({"": native})[""]


@lru_cache(typed=True)
def kind_of(native: Any) -> str:
    """One of "real", "whole", "labels", "dates", "objects" and "other"."""
    dtype = dtype_of(native)
    if dtype.is_integer() or dtype == nw.Boolean:
        return "whole"
    if dtype.is_numeric() or str(native).lower().startswith("null"):
        return "real"
    if dtype in (nw.Date, nw.Datetime, nw.Duration):
        return "dates"
    if dtype in (nw.String, nw.Categorical, nw.Enum):
        return "labels"
    return "objects" if dtype == nw.Object else "other"

"""The numbers in a pandas, polars or Arrow frame, as a NumPy or sparse array."""

from functools import partial
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from skwlra._data.input.dense import REAL_KINDS, read_objects
from skwlra._data.input.dtypes import dtype_of, is_frame, kind_of, leaves_out, native_dtypes
from skwlra._data.input.labels import Labels, column_labels
from skwlra._utils.typing import Array

_NARROW: dict[Any, type] = {nw.Float16(): np.float16, nw.Float32(): np.float32}


def unwrap_frame(data: Any, name: str, missing: float) -> tuple[Any, Labels]:
    """A frame's numbers (NaN for nulls) and labels. Anything else comes back as it is."""
    if not is_frame(data):
        return data, Labels(name)
    is_pandas, natives = nw.dependencies.is_pandas_dataframe(data), native_dtypes(data)
    labels = Labels(name, (data.index, data.columns) if is_pandas else (None, column_labels(data)))
    for at, native in enumerate(natives):
        if kind_of(native) not in ("real", "whole", "objects") and not _is_blank(data, at, native):
            raise ValueError(
                f"{name} must hold real numbers, but {labels.position(1, at)} has dtype "
                f"{native}. Drop that column, or convert it to numbers."
            )
    is_single = all(dtype_of(native) == nw.Float32 for native in natives)
    precision = np.float32 if is_single else np.float64

    # Whole frames convert many times faster than their columns, and often without a copy.
    if nw.dependencies.is_polars_dataframe(data):
        double = nw.dependencies.get_polars().Float64
        return (data if is_single else data.cast(double)).to_numpy(), labels
    if is_pandas and all(native.kind in REAL_KINDS for native in natives):
        if data.size and all(leaves_out(native, missing) for native in natives):
            return _stored_cells(data, precision), labels
        return data.to_numpy(dtype=precision, na_value=np.nan), labels
    numbers = np.empty(data.shape, precision, order="F")
    for at, column in enumerate((each for _, each in data.items()) if is_pandas else data.columns):
        values, place = np.asarray(column), partial(labels.place, column=at)
        numbers[:, at] = read_objects(values, name, place) if values.dtype == object else values
    return numbers, labels


def _is_blank(frame: Any, at: int, native: Any) -> bool:
    """Whether it is text without a value, as polars reads an empty column of a file."""
    is_text = dtype_of(native) == nw.String and nw.dependencies.is_polars_dataframe(frame)
    return is_text and not frame.to_series(at).count()


def column_precisions(data: Any) -> list[type] | None:
    """The type in which each column of a frame stores its numbers, or None for anything else."""
    if not is_frame(data):
        return None
    return [_NARROW.get(dtype_of(native), np.float64) for native in native_dtypes(data)]


def _stored_cells(frame: Any, precision: type) -> Any:
    # `frame.sparse.to_coo()` refuses a NaN fill value in some versions of pandas.
    columns = [series.array for _, series in frame.items()]
    values: Array = np.concatenate([column.sp_values for column in columns], dtype=precision)
    rows = np.concatenate([column.sp_index.to_int_index().indices for column in columns])
    indptr = np.cumsum([0, *(column.npoints for column in columns)])
    return sparse.csc_array((values, rows, indptr), shape=frame.shape)

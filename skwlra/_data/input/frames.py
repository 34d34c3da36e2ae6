"""Frames of pandas, polars and Arrow as arrays. None is imported: its frames prove it loaded."""

import sys
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from skwlra._data.input.dense import REAL_KINDS, read_objects
from skwlra._data.input.labels import Labels, first_difference
from skwlra._utils.typing import Array


def unwrap_frame(data: Any, name: str, missing: float) -> tuple[Any, Labels]:
    """A frame's numbers (NaN for nulls) and labels. Anything else comes back as it is."""
    if (pandas := sys.modules.get("pandas")) and isinstance(data, pandas.DataFrame):
        labels = Labels(name, (data.index, data.columns))
        return _pandas_numbers(pandas, data, labels, missing), labels
    if (polars := sys.modules.get("polars")) and isinstance(data, polars.DataFrame):
        labels = Labels(name, (None, data.columns))
        return _polars_numbers(polars, data, labels), labels
    if _is_arrow_table(data):
        labels = Labels(name, (None, data.column_names))
        return _arrow_numbers(data, labels), labels
    return data, Labels(name)


def _is_frame(data: Any, library: str) -> bool:
    return library in sys.modules and isinstance(data, sys.modules[library].DataFrame)


def _is_arrow_table(data: Any) -> bool:
    arrow = sys.modules.get("pyarrow")
    return arrow is not None and isinstance(data, arrow.Table | arrow.RecordBatch)


def column_labels(data: Any) -> list[str] | None:
    """A frame's column labels as text, or None for anything else."""
    if _is_arrow_table(data):
        return data.column_names
    is_frame = _is_frame(data, "pandas") or _is_frame(data, "polars")
    return [str(label) for label in data.columns] if is_frame else None


def check_column_order(labels: list[str] | None, fitted: list[str] | None) -> None:
    """scikit-learn only compares labels that are strings."""
    if labels and fitted and labels != fitted and sorted(labels) == sorted(fitted):
        raise ValueError(
            "The feature names should match those that were passed during fit.\n"
            "Feature names must be in the same order as they were in fit."
        )


def frame_axes(data: Any) -> tuple[Any, Any]:
    """The row and column labels of a frame or a Series as they are, and None where it has none."""
    if (pandas := sys.modules.get("pandas")) and isinstance(data, pandas.DataFrame | pandas.Series):
        return data.index, data.columns if data.ndim == 2 else None
    names = column_labels(data)
    return None, None if names is None else np.array(names, dtype=object)


def axis_labels(data: Any) -> tuple[Any, Any]:
    """The same, with None for labels that only count from zero."""
    rows, columns = (None if _counts(axis) else axis for axis in frame_axes(data))
    return rows, columns


def _counts(axis: Any) -> bool:
    return hasattr(axis, "equals") and axis.equals(sys.modules["pandas"].RangeIndex(len(axis)))


def check_paired(labels: Any, name: str, X: Any, axis: int, own: str = "index") -> None:
    """Refuse an argument's labels if pairing them with an axis of X by position may be wrong.

    pandas' default labels name nothing, unless the other side has some of them out of order.
    """
    expected = frame_axes(X)[axis]
    if labels is None or expected is None or len(labels) != len(expected):
        return
    if _counts(labels) != _counts(expected):
        named = np.asarray(expected if _counts(labels) else labels).tolist()
        positions = range(len(named))
        is_numbered = all(isinstance(label, int | float) for label in named)
        if not is_numbered or named == sorted(named) or set(named).isdisjoint(positions):
            return
    if first_difference(expected, labels) is not None:
        raise ValueError(
            f"The {own} of {name} differs from the {('row', 'column')[axis]} labels of X. Put them "
            f"in one order, as with {name}.reindex, or pass {name}.to_numpy() to pair them by "
            "position."
        )


def column_precisions(data: Any) -> list[type] | None:
    """The type in which each column of a frame stores its numbers, or None for anything else."""
    if _is_frame(data, "pandas"):
        dtypes = (getattr(dtype, "subtype", dtype) for dtype in data.dtypes)
        return [getattr(dtype, "numpy_dtype", dtype).type for dtype in dtypes]
    if _is_frame(data, "polars"):
        narrow = {"Float16": np.float16, "Float32": np.float32}
        return [narrow.get(str(dtype), np.float64) for dtype in data.dtypes]
    if _is_arrow_table(data):
        narrow = {"halffloat": np.float16, "float": np.float32}
        return [narrow.get(str(dtype), np.float64) for dtype in data.schema.types]
    return None


def _pandas_numbers(pandas: Any, frame: Any, labels: Labels, missing: float) -> Any:
    dtypes = list(frame.dtypes)
    for column, dtype in enumerate(dtypes):
        if isinstance(dtype, pandas.ArrowDtype):  # pandas has no `type` for some of these
            is_numeric = _is_arrow_number(dtype.pyarrow_dtype)
        else:
            is_numeric = dtype.kind in REAL_KINDS or dtype.type is np.object_
        if not is_numeric:
            raise _not_numeric(labels, column, dtype)
    is_object = [dtype.kind not in REAL_KINDS for dtype in dtypes]
    is_single = all(_is_float32(getattr(dtype, "subtype", dtype)) for dtype in dtypes)
    precision = np.float32 if is_single else np.float64

    if frame.size and all(
        isinstance(dtype, pandas.SparseDtype)
        and dtype.kind in REAL_KINDS
        and (pandas.isna(dtype.fill_value) or dtype.fill_value == missing)
        for dtype in dtypes
    ):
        return _stored_cells(frame, precision)
    if not any(is_object):
        return frame.to_numpy(dtype=precision, na_value=np.nan)

    numbers = np.empty(frame.shape, order="F")
    for column, (_, series) in enumerate(frame.items()):
        if is_object[column]:
            place = partial(labels.place, column=column)
            numbers[:, column] = read_objects(series.to_numpy(object), labels.name, place)
        else:
            numbers[:, column] = series.to_numpy(dtype=np.float64, na_value=np.nan)
    return numbers


def _is_float32(dtype: Any) -> bool:
    return dtype.kind == "f" and dtype.itemsize == 4


def _stored_cells(frame: Any, precision: type) -> Any:
    # `frame.sparse.to_coo()` refuses a NaN fill value in some versions of pandas.
    columns = [series.array for _, series in frame.items()]
    values: Array = np.concatenate([column.sp_values for column in columns], dtype=precision)
    rows = np.concatenate([column.sp_index.to_int_index().indices for column in columns])
    indptr = np.cumsum([0, *(column.npoints for column in columns)])
    return sparse.csc_array((values, rows, indptr), shape=frame.shape)


def _polars_numbers(polars: Any, frame: Any, labels: Labels) -> Any:
    dtypes = frame.dtypes
    for column, dtype in enumerate(dtypes):
        if not (dtype.is_numeric() or dtype in (polars.Boolean, polars.Null)):
            raise _not_numeric(labels, column, dtype)
    is_single = all(dtype == polars.Float32 for dtype in dtypes)
    return frame.cast(polars.Float32 if is_single else polars.Float64).to_numpy()


def _is_arrow_number(dtype: Any) -> bool:
    kinds = "integer", "floating", "decimal", "boolean", "null"
    return any(getattr(sys.modules["pyarrow"].types, f"is_{kind}")(dtype) for kind in kinds)


def _arrow_numbers(table: Any, labels: Labels) -> Array:
    is_single = all(dtype == "float32" for dtype in table.schema.types)
    numbers = np.empty(table.shape, np.float32 if is_single else np.float64, order="F")
    for column, values in enumerate(table.columns):
        if not _is_arrow_number(values.type):
            raise _not_numeric(labels, column, values.type)
        numbers[:, column] = values.to_numpy(zero_copy_only=False)  # NumPy reads None as NaN
    return numbers


def _not_numeric(labels: Labels, column: int, dtype: Any) -> ValueError:
    return ValueError(
        f"{labels.name} must hold real numbers, but {labels.position(1, column)} has dtype "
        f"{dtype}. Drop that column, or convert it to numbers."
    )

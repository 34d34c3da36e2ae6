"""Writing imputed values into the holes of a frame's columns, in each column's own dtype.

The functions return native series, and leave the user's frame as it is.
"""

from decimal import Decimal
from importlib import import_module
from numbers import Integral
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.stable.v2.dependencies import get_pandas

from skwlra._data.input import native
from skwlra._data.input.columns import Column, Columns, as_objects
from skwlra._data.input.dtypes import kind_of
from skwlra._utils.typing import Array

# What a library picks when it is given bare values, as for a row that arrives as a dict.
_INFERRED = {
    "pandas": ("object", "str", "float64", "int64", "bool"),
    "polars": ("Null", "String", "Float64", "Int64", "Boolean"),
}


def with_values(column: Column, holes: Array, values: Array) -> Any:
    """The column with one of the `values` in each hole. Fractions turn integers into floats."""
    if not holes.any():
        return column.series
    if holes.all() and not (column.dtype.is_numeric() or column.dtype == nw.Boolean):
        return native.series_like(column.series, values, None)  # there is no type to keep
    if kind_of(column.native_dtype) == "whole" and np.any(values % 1):
        column = column.as_floats()
    filled = column.values.copy()
    filled[holes] = _in_dtype(values, column, holes)
    return native.series_like(column.series, filled, column.native_dtype)


def with_labels(column: Column, holes: Array, labels: list[Any], codes: Array) -> Any:
    """The column with the label of one of the `codes` in each hole."""
    labels = labels if column.library == "pandas" else list(map(str, labels))
    filled, dtype = column.as_labels(), column.native_dtype
    filled[holes] = np.fromiter(labels, object, len(labels))[codes]
    if (own := column.categories) is not None:
        if not set(filled[holes]) <= set(own):  # these rows were given fewer categories
            dtype = native.categorical(column.series, labels + own, column.dtype == nw.Enum)
    elif column.kind != "labels" or (
        column.dtype == nw.String and not all(isinstance(label, str) for label in labels)
    ):
        dtype = object if column.library == "pandas" else str
    elif not holes.any():
        return column.series
    return native.series_like(column.series, filled, dtype)


def _in_dtype(values: Array, column: Column, holes: Array) -> Any:
    """Rounded and clipped to what the column can hold. Objects get the type of the others."""
    dtype = column.dtype
    if dtype == nw.Boolean:
        return values > 0.5
    if dtype.is_integer():
        signed = dtype.is_signed_integer()
        end = 2.0 ** (int(str(dtype).partition("Int")[2]) - signed)
        values = np.clip(np.rint(values.astype(np.float64)), -end * signed, np.nextafter(end, 0))
        return list(map(int, values.tolist()))
    if dtype.is_decimal():
        exact = getattr(column.native_dtype, "pyarrow_dtype", column.native_dtype)
        return _decimals(values, exact.scale, exact.precision)
    if dtype.is_float():
        return values
    objects = column.values[~holes]
    if all(isinstance(x, Decimal) for x in objects):
        return _decimals(values, max(-x.as_tuple().exponent for x in objects))
    if all(isinstance(x, Integral) for x in objects) and np.all(values % 1 == 0):
        return list(map(int, values.tolist()))
    return values.tolist()


def _decimals(values: Array, places: int, digits: int | None = None) -> list[Decimal]:
    most = np.inf if digits is None else 10.0 ** (digits - places) * (1 - 10.0 ** -min(digits, 15))
    return [Decimal(f"{x:.{max(places, 0)}f}") for x in np.clip(values, -most, most)]


def in_fitted_type(column: Column, filled: Any, wanted: Any) -> Any:
    """In the `stored_type` of fit, if its own was inferred and no given value changes."""
    if wanted == str(filled.dtype) or str(column.native_dtype) not in _INFERRED[column.library]:
        return filled
    cast, given = native.try_cast(filled, wanted), ~column.holes
    is_same = as_objects(cast)[given].tolist() == as_objects(filled)[given].tolist()
    return cast if is_same and cast.count() == filled.count() else filled


def joined(columns: Columns, series: list[Any], names: list[str], library: str) -> Any:
    """Filled `columns` as a frame of a `library`, or for "default" as an array of objects."""
    if library == columns.library == "pandas":  # whose names may repeat
        frame = get_pandas().DataFrame(dict(enumerate(series)), columns.frame.index)
        return frame.set_axis(names, axis=1)
    if library != columns.library:
        series = list(map(as_objects, series))
        if library == "default":
            return np.column_stack(series)
        if library == "polars":  # which knows none of pandas' marks for a hole
            series = [np.where(get_pandas().isna(each), np.array(None), each) for each in series]
        series = [each.tolist() for each in series]
    return import_module(library).DataFrame(dict(zip(names, series, strict=True)))

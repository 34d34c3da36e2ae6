"""The few operations on columns for which narwhals has no expression.

These are pandas' columns of Python objects, parsing that forgives errors, and a library's own
dtypes: narwhals does not tell pandas' int64 from its nullable Int64. Series here are native ones.
"""

from contextlib import suppress
from decimal import Decimal
from numbers import Real
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.stable.v2.dependencies import get_pandas, get_polars, get_pyarrow, is_pandas_series

from skwlra._utils.typing import Array

_NUMBERS = ("floating", "integer", "mixed-integer-float", "decimal", "empty")
_LABELS = ("string", "boolean", "mixed", "mixed-integer", "bytes")
_DATES = ("date", "datetime", "datetime64", "timedelta", "timedelta64", "period")


def series_like(series: Any, values: Array, dtype: Any) -> Any:
    """Floats or objects as a series of the same library and index. None keeps their dtype."""
    if not is_pandas_series(series):
        return type(series)(values.tolist() if values.dtype == object else values, dtype=dtype)
    if hasattr(dtype, "pyarrow_dtype"):  # pandas cannot build all of Arrow's types
        arrow = get_pyarrow().array(values, dtype.pyarrow_dtype, from_pandas=True)
        values = get_pandas().arrays.ArrowExtensionArray(arrow)
    return type(series)(values, series.index, dtype, copy=False)


def categorical(series: Any, labels: list[Any], is_ordered: bool) -> Any:
    """The dtype of these categories in the library of `series`, without repeats."""
    labels = list(dict.fromkeys(labels))
    if is_pandas_series(series):
        return get_pandas().CategoricalDtype(labels, is_ordered)
    return get_polars().Enum(labels)


def try_cast(series: Any, wanted: Any) -> Any:
    """To a `Column.stored_type`, with any new labels added. What does not fit stays as it is."""
    is_pandas, is_named = is_pandas_series(series), isinstance(wanted, str)
    own = ValueError if is_pandas else get_polars().exceptions.PolarsError
    with suppress(own, AttributeError, NotImplementedError, OverflowError, TypeError):
        dtype = wanted
        if not is_named:
            labels = nw.from_native(series, series_only=True).drop_nulls().to_list()
            dtype = categorical(series, wanted[0] + labels, wanted[1])
        if not is_pandas:
            return series.cast(getattr(get_polars(), dtype) if is_named else dtype)
        with np.errstate(all="ignore"):
            return series.astype(dtype)
    return series


def kind_of_objects(values: Array) -> str:
    """Objects have no dtype to say what they may hold, so their values say it."""
    types = get_pandas().api.types
    held = types.infer_dtype(values)
    if held == "mixed" and all(isinstance(x, Decimal | Real) for x in values):
        held = "decimal"
    if held in _NUMBERS:
        with np.errstate(invalid="ignore"):  # an infinity is named when the frame is read
            is_whole = held not in ("empty", "decimal") and all(x % 1 == 0 for x in values)
        return "whole" if is_whole else "real"
    if held in _DATES:
        return "dates"
    return "labels" if held in _LABELS and all(map(types.is_hashable, values)) else "other"


def times(series: Any) -> Array:
    """Dates in UTC or durations, as NumPy's. Text that spells no date is NaT."""
    if not is_pandas_series(series):
        with suppress(get_polars().exceptions.ComputeError):  # no value has a known format
            is_text = not series.dtype.is_temporal()
            return (
                series.cast(str).str.to_datetime(strict=False) if is_text else series
            ).to_numpy()
        return np.full(len(series), "NaT", "datetime64[us]")
    pandas = get_pandas()
    held = pandas.api.types.infer_dtype(series, skipna=True)
    if series.dtype.kind == "m" or held.startswith("timedelta"):
        return pandas.to_timedelta(series).astype("timedelta64[us]").to_numpy()
    if held == "period":
        series = pandas.PeriodIndex(series).to_timestamp().to_series()
    dates = pandas.to_datetime(series, errors="coerce", utc=True, format="ISO8601")
    return dates.astype("datetime64[us, UTC]").dt.tz_localize(None).to_numpy()

"""Single columns of pandas and polars frames: what they hold, and copies without holes."""

import sys
from contextlib import suppress
from decimal import Decimal
from importlib import import_module
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from skwlra._utils.typing import Array

_NUMBERS = ("floating", "integer", "mixed-integer-float", "decimal", "empty")
_LABELS = ("string", "boolean", "mixed", "mixed-integer", "bytes")
_DATES = ("date", "datetime", "datetime64", "timedelta", "timedelta64", "period")
# What a library picks when it is given bare values, as for a row that arrives as a dict.
_PANDAS_INFERRED = ("object", "str", "float64", "int64", "bool")
_POLARS_INFERRED = ("Null", "String", "Float64", "Int64", "Boolean")


class Labelled(NamedTuple):
    """A column of categories."""

    labels: list[Any]
    codes: Array  # positions among the labels, and −1 in the holes
    is_ordered: bool


class PandasColumns:
    library = "pandas"

    def __init__(self, frame: Any) -> None:
        self.frame, self._pandas = frame, sys.modules["pandas"]
        self._dtypes = list(frame.dtypes)

    def _series(self, at: int) -> Any:
        series = self.frame.iloc[:, at]
        if _needs_objects(series.dtype):
            values = series.array.__arrow_array__().to_pylist()
            return self._pandas.Series(values, series.index, object)
        return series

    def _in_own_type(self, at: int, array: Any) -> Any:
        dtype = self._dtypes[at]
        if not _needs_objects(dtype):
            return array
        arrow = sys.modules["pyarrow"].array(np.asarray(array), dtype.pyarrow_dtype)
        return self._pandas.arrays.ArrowExtensionArray(arrow)

    def kind(self, at: int) -> str:
        """One of "real", "whole", "labels", "dates" and "other"."""
        dtype, types = self._dtypes[at], self._pandas.api.types
        if _needs_objects(dtype):
            return "real" if str(dtype).startswith("decimal") else "labels"
        if dtype.kind in "biuf":
            return "real" if dtype.kind == "f" else "whole"
        if dtype.kind in "mM" or isinstance(dtype, self._pandas.PeriodDtype):
            return "dates"
        if dtype.type is not np.object_:
            arrow = str(dtype).startswith("dictionary")
            return (
                "labels"
                if dtype == "category" or arrow or types.is_string_dtype(dtype)
                else "other"
            )
        values = self._series(at).dropna()
        held = types.infer_dtype(values)
        if held == "mixed" and all(isinstance(x, Decimal | Real) for x in values):
            held = "decimal"
        if held in _NUMBERS:
            # Objects have no dtype to say what they may hold, so their values say it.
            with np.errstate(invalid="ignore"):  # an infinity is named when the frame is read
                is_whole = held not in ("empty", "decimal") and all(x % 1 == 0 for x in values)
            return "whole" if is_whole else "real"
        if held in _DATES:
            return "dates"
        return "labels" if held in _LABELS and all(map(types.is_hashable, values)) else "other"

    def seconds(self, at: int) -> Array:
        """Of dates since 1970, or of durations. Anything else is NaN."""
        series, pandas = self._series(at), self._pandas
        held = pandas.api.types.infer_dtype(series, skipna=True)
        if series.dtype.kind == "m" or held.startswith("timedelta"):
            return pandas.to_timedelta(series).dt.total_seconds().to_numpy(float, na_value=np.nan)
        if held == "period":
            series = pandas.PeriodIndex(series).to_timestamp().to_series()
        elif self.kind(at) not in ("dates", "labels"):
            return np.full(len(series), np.nan)
        dates = pandas.to_datetime(series, errors="coerce", utc=True, format="ISO8601")
        since = dates.astype("datetime64[us, UTC]").dt.tz_localize(None).to_numpy()
        return (since - np.datetime64(0, "us")) / np.timedelta64(1, "s")

    def type_of(self, at: int) -> Any:
        """The dtype in builtins: its name, or a category's labels and whether they are ordered."""
        dtype = self._dtypes[at]
        if isinstance(dtype, self._pandas.CategoricalDtype):
            return dtype.categories.tolist(), bool(dtype.ordered)
        return str(dtype)

    def in_type(self, at: int, array: Any, wanted: Any) -> Any:
        """The filled column in a `type_of`, if its own was inferred and no given value changes."""
        if str(self._dtypes[at]) not in _PANDAS_INFERRED or wanted == str(array.dtype):
            return array
        series = self._pandas.Series(array, dtype=array.dtype)
        with suppress(TypeError, ValueError, OverflowError, NotImplementedError):
            if not isinstance(wanted, str):
                labels = list(dict.fromkeys([*wanted[0], *series.dropna()]))
                wanted = self._pandas.CategoricalDtype(labels, wanted[1])
            with np.errstate(all="ignore"):
                cast = series.astype(wanted)
            given = ~self.holes(at)
            if cast[given].tolist() == series[given].tolist() and cast.isna().equals(series.isna()):
                return cast.array
        return array

    def holes(self, at: int) -> Array:
        return self._series(at).isna().to_numpy()

    def labelled(self, at: int) -> Labelled:
        series = self._series(at)
        if series.dtype == "category":
            return Labelled(
                series.cat.categories.tolist(), series.cat.codes.to_numpy(), series.cat.ordered
            )
        codes, labels = self._pandas.factorize(series)
        return Labelled(labels.tolist(), codes, False)

    def with_numbers(self, numbers: dict[int, Array]) -> Any:
        frame = self.frame.copy(deep=False)
        for at, values in numbers.items():
            frame.isetitem(at, values)
        return frame

    def unchanged(self, at: int) -> Any:
        return self.frame.iloc[:, at].array.copy()

    def with_values(self, at: int, holes: Array, values: Array) -> Any:
        """`values` has one for every row."""
        series, dtype = self._series(at), self._dtypes[at]
        if dtype.kind not in "biuf":
            if holes.all() and not _needs_objects(dtype):  # there are no objects to keep
                return values
            objects = series.to_numpy(object, copy=True)
            objects[holes] = _like(values[holes], objects[~holes], dtype)
            return self._in_own_type(at, objects)
        dense = getattr(dtype, "subtype", dtype)
        array = series.astype(dense).array.copy()
        array[holes] = _in_type(values[holes], np.dtype(getattr(dense, "numpy_dtype", dense)))
        return array if dense is dtype else self._pandas.array(np.asarray(array), dtype)

    def with_labels(self, at: int, holes: Array, labels: list[Any], codes: Array) -> Any:
        series, fills = self._series(at), np.fromiter(labels, object, len(labels))[codes]
        if series.dtype == "category":
            own = series.cat.categories.tolist()
            if not set(fills) <= set(own):  # these rows were given fewer categories
                known = set(labels)
                series = series.cat.set_categories(labels + [x for x in own if x not in known])
        elif self.kind(at) != "labels":  # it was read without any of its labels
            series = series.astype(object)
        array = series.array.copy()
        if holes.any():
            array[holes] = fills
        return self._in_own_type(at, array)

    def joined(self, arrays: list[Any], names: list[str]) -> Any:
        pandas, index = self._pandas, self.frame.index
        # With its dtype spelled out, a column of objects is not taken for strings.
        columns = (
            pandas.Series(a, dtype=object if a.dtype.name == "object" else None) for a in arrays
        )
        frame = pandas.DataFrame(dict(enumerate(columns)), pandas.RangeIndex(len(index)))
        return frame.set_axis(index).set_axis(names, axis=1)

    @staticmethod
    def as_objects(array: Any) -> Array:
        return np.asarray(array, dtype=object)


class PolarsColumns:
    library = "polars"

    def __init__(self, frame: Any) -> None:
        self.frame, self._polars = frame, sys.modules["polars"]
        self._dtypes = frame.dtypes

    def kind(self, at: int) -> str:
        dtype, polars = self._dtypes[at], self._polars
        if dtype.is_integer() or dtype == polars.Boolean:
            return "whole"
        if dtype.is_numeric() or dtype == polars.Null:
            return "real"
        if dtype in (polars.Date, polars.Datetime, polars.Duration):
            return "dates"
        return "labels" if dtype in (polars.String, polars.Categorical, polars.Enum) else "other"

    def seconds(self, at: int) -> Array:
        series, polars = self.frame.to_series(at), self._polars
        if series.dtype == polars.String:
            with suppress(polars.exceptions.ComputeError):
                series = series.str.to_datetime(strict=False)
        if series.dtype == polars.Duration:
            return series.dt.total_microseconds().to_numpy() / 1e6
        if series.dtype in (polars.Date, polars.Datetime):
            return series.dt.epoch("us").to_numpy() / 1e6
        return np.full(len(series), np.nan)

    def type_of(self, at: int) -> Any:
        dtype = self._dtypes[at]
        if dtype == self._polars.Enum:
            return dtype.categories.to_list(), True
        return "Categorical" if dtype == self._polars.Categorical else str(dtype)

    def in_type(self, at: int, array: Any, wanted: Any) -> Any:
        polars = self._polars
        if str(self._dtypes[at]) not in _POLARS_INFERRED or wanted == str(array.dtype):
            return array
        with suppress(AttributeError, TypeError, polars.exceptions.PolarsError):
            if isinstance(wanted, str):
                cast = array.cast(getattr(polars, wanted))
            else:
                cast = array.cast(polars.Enum([*dict.fromkeys([*wanted[0], *array.drop_nulls()])]))
            given = polars.Series(~self.holes(at))
            if cast.filter(given).to_list() == array.filter(given).to_list():
                return cast
        return array

    def holes(self, at: int) -> Array:
        series = self.frame.to_series(at)
        return (series.fill_nan(None) if series.dtype.is_float() else series).is_null().to_numpy()

    def labelled(self, at: int) -> Labelled:
        series, polars = self.frame.to_series(at), self._polars
        is_ordered = series.dtype == polars.Enum
        if not is_ordered:
            series = series.cast(polars.String)
            series = series.cast(polars.Enum(series.drop_nulls().unique(maintain_order=True)))
        codes = series.to_physical().cast(polars.Int64).fill_null(-1).to_numpy()
        return Labelled(series.dtype.categories.to_list(), codes, is_ordered)

    def with_numbers(self, numbers: dict[int, Array]) -> Any:
        names = self.frame.columns
        return self.frame.with_columns(
            self._polars.Series(names[at], a) for at, a in numbers.items()
        )

    def unchanged(self, at: int) -> Any:
        return self.frame.to_series(at)

    def _merged(self, series: Any, holes: Array, fills: Any) -> Any:
        return fills.cast(series.dtype).zip_with(self._polars.Series(holes), series)

    def with_values(self, at: int, holes: Array, values: Array) -> Any:
        series, polars = self.frame.to_series(at), self._polars
        if series.dtype == polars.Null:
            return polars.Series(values)
        if str(series.dtype).endswith("128"):  # NumPy has no such integers
            values = np.maximum(
                np.rint(values), 0 if series.dtype.is_unsigned_integer() else -np.inf
            )
        elif self.kind(at) == "whole":
            values = _in_type(values, series.head(0).to_numpy().dtype)
        elif series.dtype == polars.Decimal:
            places, digits = series.dtype.scale, series.dtype.precision
            fills = polars.Series(_decimals(values[holes], places, digits), dtype=series.dtype)
            spread = fills.extend_constant(None, 1).gather(np.where(holes, holes.cumsum() - 1, -1))
            return self._merged(series, holes, spread)
        return self._merged(series, holes, polars.Series(values))

    def with_labels(self, at: int, holes: Array, labels: list[Any], codes: Array) -> Any:
        series, polars = self.frame.to_series(at), self._polars
        fills, everywhere = polars.Series(list(map(str, labels))), np.zeros(len(holes), np.int64)
        everywhere[holes] = codes
        if series.dtype == polars.Enum:
            own = series.dtype.categories.to_list()
            if not set(fills.gather(codes)) <= set(own):
                series = series.cast(polars.String).cast(
                    polars.Enum([*dict.fromkeys([*fills, *own])])
                )
        elif self.kind(at) != "labels":
            series = series.cast(polars.String)
        fills = fills.gather(everywhere).scatter(np.flatnonzero(~holes), None)
        return self._merged(series, holes, fills)

    def joined(self, arrays: list[Any], names: list[str]) -> Any:
        return self._polars.DataFrame(dict(zip(names, arrays, strict=True)))

    @staticmethod
    def as_objects(array: Any) -> Array:
        return np.fromiter(
            array.to_list() if hasattr(array, "to_list") else array, object, len(array)
        )


Columns = PandasColumns | PolarsColumns


def _needs_objects(dtype: Any) -> bool:
    """pandas can hold these types of Arrow's, but hardly work with them."""
    return str(dtype).startswith(("decimal", "string_view"))


def _decimals(values: Array, places: int, digits: int | None = None) -> list[Decimal]:
    most = np.inf if digits is None else 10.0 ** (digits - places) * (1 - 10.0 ** -min(digits, 15))
    return [Decimal(f"{x:.{max(places, 0)}f}") for x in np.clip(values, -most, most)]


def _like(values: Array, objects: Array, dtype: Any) -> list[Any]:
    """Numbers in the type of a column's other objects."""
    if _needs_objects(dtype):
        return _decimals(values, dtype.pyarrow_dtype.scale, dtype.pyarrow_dtype.precision)
    if all(isinstance(x, Decimal) for x in objects):
        return _decimals(values, max(-x.as_tuple().exponent for x in objects))
    if all(isinstance(x, Integral) for x in objects) and np.all(values % 1 == 0):
        return [round(x) for x in values.tolist()]
    return values.tolist()


def _in_type(values: Array, dtype: np.dtype) -> Array:
    if dtype.kind == "b":
        return values > 0.5
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        highest = np.nextafter(limits.max + 1.0, 0)  # the limit itself may round up
        values = np.clip(np.rint(values.astype(np.float64)), limits.min, highest)
    return values.astype(dtype)


def in_other_form(objects: list[Array], names: list[str], library: str) -> Any:
    """Columns as a frame of a `library` that they did not come from, or else as one array."""
    if library == "default":
        return np.column_stack(objects)
    if library == "polars":  # which knows none of pandas' marks for a hole
        isna, null = sys.modules["pandas"].isna, np.array(None)
        objects = [np.where(isna(each), null, each) for each in objects]
    columns = {name: each.tolist() for name, each in zip(names, objects, strict=True)}
    return import_module(library).DataFrame(columns)


def columns_of(X: Any) -> Columns | None:
    """None for anything but a frame."""
    for kind in (PandasColumns, PolarsColumns):
        if (library := sys.modules.get(kind.library)) and isinstance(X, library.DataFrame):
            return kind(X)
    return None

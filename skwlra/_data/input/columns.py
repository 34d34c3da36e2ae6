"""The columns of a pandas or polars frame, read by position through narwhals."""

from functools import cached_property
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.stable.v2.dependencies import get_polars, is_pandas_dataframe, is_polars_dataframe

from skwlra._data.input import native
from skwlra._data.input.dtypes import dtype_of, kind_of, native_dtypes
from skwlra._utils.typing import Array


class Labelled(NamedTuple):
    """A column of categories."""

    labels: list[Any]
    codes: Array  # positions among the labels, and −1 in the holes
    is_ordered: bool


class Column:
    """The column at a position. Its values are fetched only where its dtype does not suffice."""

    def __init__(self, frame: Any, at: int, native_dtype: Any, library: str) -> None:
        self.frame, self.at, self.library = frame, at, library
        self.native_dtype, self.dtype = native_dtype, dtype_of(native_dtype)

    @cached_property
    def series(self) -> Any:
        """The native one. narwhals cannot wrap the whole frame, since pandas' labels may repeat."""
        return (
            self.frame.iloc[:, self.at]
            if self.library == "pandas"
            else self.frame.to_series(self.at)
        )

    @cached_property
    def values(self) -> Array:
        """Floats, or else Python objects, which hold any integer, decimal or label exactly."""
        return np.asarray(self.series) if self.dtype.is_float() else as_objects(self.series)

    @cached_property
    def holes(self) -> Array:
        if self.dtype.is_float():  # to polars, NaN is no null
            return np.isnan(self.values)
        return np.asarray(nw.from_native(self.series, series_only=True).is_null().to_native())

    @property
    def kind(self) -> str:
        """As `kind_of`, but objects are told apart by their values."""
        kind = kind_of(self.native_dtype)
        return native.kind_of_objects(self.values[~self.holes]) if kind == "objects" else kind

    @property
    def categories(self) -> list[Any] | None:
        """The labels that the dtype itself lists, if it does."""
        listed: Any = getattr(self.native_dtype, "categories", None)
        return listed.to_list() if hasattr(listed, "to_list") else None

    @property
    def stored_type(self) -> Any:
        """The dtype in builtins: its name, or its categories and whether they are ordered."""
        if (categories := self.categories) is not None:
            return categories, self.dtype == nw.Enum
        name = str(self.native_dtype)
        return "Categorical" if name.startswith("Categorical") else name

    def seconds(self) -> Array:
        """Of dates since 1970, or of durations. Anything else is NaN."""
        if self.kind not in ("dates", "labels"):
            return np.full(len(self.series), np.nan)
        times = native.times(self.series)
        return (times - np.zeros((), times.dtype)) / np.timedelta64(1, "s")

    def as_floats(self) -> "Column":
        frame = nw.from_native(self.series, series_only=True).cast(nw.Float64).to_frame()
        return Columns(frame.to_native())[0]

    def as_labels(self) -> Array:
        """The values as objects. polars' labels are text, even if a served row has numbers."""
        is_own = self.library == "pandas" or self.kind == "labels"
        return self.values.astype(object) if is_own else as_objects(self.series.cast(str))

    def labelled(self) -> Labelled:
        given, codes = self.as_labels()[~self.holes].tolist(), np.full(len(self.holes), -1)
        places = {label: at for at, label in enumerate(self.categories or dict.fromkeys(given))}
        codes[~self.holes] = np.fromiter(map(places.__getitem__, given), int, len(given))
        return Labelled(list(places), codes, self.dtype == nw.Enum)


class Columns:
    """A frame, in which `columns[at]` is the `Column` at that position."""

    def __init__(self, frame: Any) -> None:
        self.frame, self.dtypes = frame, native_dtypes(frame)
        self.library = "pandas" if is_pandas_dataframe(frame) else "polars"

    def __getitem__(self, at: int) -> Column:
        return Column(self.frame, int(at), self.dtypes[at], self.library)

    def with_numbers(self, numbers: dict[int, Array]) -> Any:
        """The frame, with `numbers` in place of the columns at their positions."""
        if self.library == "polars":
            names, series = self.frame.columns, get_polars().Series
            return self.frame.with_columns(series(names[at], a) for at, a in numbers.items())
        frame = self.frame.copy(deep=False)
        for at, values in numbers.items():
            frame.isetitem(at, values)
        return frame


def as_objects(series: Any) -> Array:
    values = series.tolist() if isinstance(series, np.ndarray) else series.to_list()
    return np.fromiter(values, object, len(values))


def columns_of(X: Any) -> Columns | None:
    """None for anything but a pandas or polars frame."""
    return Columns(X) if is_pandas_dataframe(X) or is_polars_dataframe(X) else None

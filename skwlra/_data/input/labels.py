"""The row and column labels of frames, by which error messages point at a cell."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from narwhals.stable.v2.dependencies import get_pandas, is_pandas_dataframe, is_pandas_series

from skwlra._data.input.dtypes import is_frame

AXES = ("row", "column")


@dataclass(frozen=True)
class Labels:
    """An argument's name and, for a frame, its labels: a pandas Index or a list per axis."""

    name: str
    axes: tuple[Any, Any] = (None, None)
    origin: tuple[int, int] = (0, 0)  # where it begins, if it is a block of a larger matrix

    def place(self, row: int, column: int) -> str:
        return f"{self.position(0, row)}, {self.position(1, column)}"

    def position(self, axis: int, index: int) -> str:
        label = "" if self.axes[axis] is None else f" ({self.label(axis, index)!r})"
        return f"{AXES[axis]} {index + self.origin[axis]}{label}"

    def label(self, axis: int, index: int) -> Any:
        label = self.axes[axis][index]
        return label.item() if isinstance(label, np.number) else label


def column_labels(data: Any) -> list[str] | None:
    """A frame's column labels as text, or None for anything else."""
    if not is_frame(data):
        return None
    is_arrow = hasattr(type(data), "column_names")
    return list(map(str, data.column_names if is_arrow else data.columns))


def frame_axes(data: Any) -> tuple[Any, Any]:
    """The row and column labels of a frame or a Series as they are, and None where it has none."""
    if is_pandas_dataframe(data) or is_pandas_series(data):
        return data.index, data.columns if data.ndim == 2 else None
    names = column_labels(data)
    return None, None if names is None else np.array(names, dtype=object)


def axis_labels(data: Any) -> tuple[Any, Any]:
    """The same, with None for labels that only count from zero."""
    rows, columns = (None if is_default_index(axis) else axis for axis in frame_axes(data))
    return rows, columns


def is_default_index(axis: Any) -> bool:
    return hasattr(axis, "equals") and axis.equals(get_pandas().RangeIndex(len(axis)))

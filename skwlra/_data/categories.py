"""Ordinal encoding of a frame's categorical columns, and decoding after imputation.

Each label becomes its position among the column's *levels*, and a date becomes seconds. The frame
is then read like any other. Unlike `OrdinalEncoder`, this takes labels of mixed types, keeps the
order of an ordered category, and leaves identifiers and free text out.
"""

import math
from dataclasses import dataclass, field
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from skwlra._data.imputed import with_labels, with_values
from skwlra._data.input.columns import Column, Columns, Labelled
from skwlra._utils.typing import Array
from skwlra._utils.warn import warn_caller

# With more distinct labels than this for each value, a column holds identifiers or free text.
_MOST_DISTINCT, _FEW_LABELS = 0.8, 4
_MOSTLY = 0.8
# The code of a value that the model cannot use.
FOREIGN = -1


def _number(label: Any) -> float:
    try:
        return float(label)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def _labelled(columns: Columns, at: int, marker: float | None) -> Labelled:
    """A label that spells the `marker` is a hole."""
    column = columns[at].labelled()
    if marker is None:
        return column
    is_hole = np.array([*(_number(label) == marker for label in column.labels), True])
    return column._replace(codes=np.where(is_hole[column.codes], -1, column.codes))


def _levels(column: Labelled, name: Any, argument: str) -> list[Any] | None:
    counts = np.bincount(column.codes[column.codes >= 0], minlength=len(column.labels))
    used = [column.labels[at] for at in np.flatnonzero(counts)]
    if column.is_ordered:
        return used
    text = [label for label in used if not math.isfinite(_number(label))]
    if 0 < len(text) <= min(_FEW_LABELS, (1 - _MOSTLY) * len(used) - 1):
        raise ValueError(
            f"Column {name!r} of {argument} holds numbers, and text such as {text[0]!r}. If "
            "that marks a hole, pass it to read_csv as na_values (null_values in polars). If the "
            "values are labels, make the column an ordered category, or give them names."
        )
    if len(used) > max(_MOST_DISTINCT * counts.sum(), _FEW_LABELS):
        return None
    # Ties go by name, so that the order of the rows and the kind of frame do not matter.
    ranked = sorted(np.flatnonzero(counts), key=lambda at: (-counts[at], str(column.labels[at])))
    return [column.labels[at] for at in ranked]


def _spellings(label: Any) -> set[Any]:
    """What is left of a label in a file."""
    text, number = str(label).casefold().removesuffix(" 00:00:00"), _number(label)
    return {text} if math.isnan(number) else {text, number}


@np.errstate(over="ignore")
def _check_spelling(new: list[Any], levels: list[Any], column: Column, argument: str) -> None:
    """A file turns the text "4" into a number. As a new label, it would say nothing of its row."""
    if not new:
        return
    known = {key: level for level in levels for key in _spellings(level)}
    if is_single := column.dtype == nw.Float32:
        known |= {float(np.float32(level)): level for level in levels if isinstance(level, float)}
    # The labels of a polars column are text, whatever it holds.
    is_converted = is_single or (column.library == "polars" and column.kind != "labels")
    for label in new:
        for level in (known[key] for key in _spellings(label) & known.keys()):
            if is_converted or type(label) is not type(level):
                raise ValueError(
                    f"Column {column.frame.columns[column.at]!r} of {argument} holds {label!r}, "
                    f"where fit had the label {level!r}. Give the column the type that it had in "
                    "fit."
                )


def _seconds(column: Column, argument: str) -> Array:
    seconds = column.seconds()
    if (unread := np.isnan(seconds) & ~column.holes).any():
        warn_caller(
            f"Column {column.frame.columns[column.at]!r} of {argument} holds "
            f"{column.values[unread].tolist()[0]!r}, where fit had dates or durations. That says "
            "nothing about its row. Give the column the type that it had in fit.",
            UserWarning,
        )
    return seconds


@dataclass(frozen=True)
class Categories:
    """By position, the columns that hold no numbers. Stored by field."""

    levels: dict[int, list[Any]]  # the most common first, unless they are ordered
    ordered: list[int]
    skipped: list[int]  # those that are never filled
    dates: list[int] = field(default_factory=list)  # those of them that still inform their rows

    @classmethod
    def of(
        cls, columns: Columns | None, argument: str = "X", marker: float | None = None
    ) -> "Categories":
        found, names = cls({}, [], []), list(columns.frame.columns) if columns else []
        for at, name in enumerate(names):
            assert columns is not None
            if (kind := columns[at].kind) not in ("real", "whole"):
                column = _labelled(columns, at, marker) if kind == "labels" else None
                if column and (levels := _levels(column, name, argument)):
                    found.levels[at] = levels
                    found.ordered.extend([at] * column.is_ordered)
                else:
                    found.skipped.append(at)
                    found.dates.extend([at] * (kind == "dates"))
        if names and len(found.skipped) == len(names):
            raise ValueError(
                f"{argument} has no column of numbers or categories. Dates, free text and "
                "identifiers cannot be filled."
            )
        return found

    @property
    def positions(self) -> list[int]:
        return [*self.levels, *self.skipped]

    def encoded(
        self, X: Any, columns: Columns | None, marker: float | None, argument: str = "X"
    ) -> Any:
        """X with codes. Each has a fraction added, so that none is the `marker` of a hole."""
        if not self.positions:
            return X
        if columns is None:
            raise ValueError(
                f"{argument} must be a DataFrame, as in fit, where column {min(self.positions)} "
                f"held no numbers. Got {type(X).__name__}."
            )
        numbers = {at: np.where(columns[at].holes, np.nan, FOREIGN) for at in self.skipped}
        numbers |= {at: _seconds(columns[at], argument) for at in self.dates}
        for at, levels in self.levels.items():
            column = _labelled(columns, at, marker)
            labels = levels if columns.library == "pandas" else map(str, levels)
            places = {label: place for place, label in enumerate(labels)}
            codes = np.array([*(places.get(label, FOREIGN) for label in column.labels), np.nan])
            numbers[at] = codes[column.codes]
            new = [column.labels[code] for code in np.unique(column.codes[numbers[at] == FOREIGN])]
            _check_spelling(new, levels, columns[at], argument)
        fraction = 0.25 if marker is not None and marker % 1 == 0.5 else 0.5
        return columns.with_numbers({at: codes + fraction for at, codes in numbers.items()})

    def decoded(self, column: Column, holes: Array, filled: Array) -> Any:
        """The native series, with the `filled` values or codes in its holes."""
        if (at := column.at) in self.skipped:
            if column.holes.any():
                warn_caller(
                    f"Column {column.frame.columns[at]!r} keeps its holes. Dates, free text, "
                    "identifiers and columns that had no label in fit cannot be filled.",
                    UserWarning,
                )
            return column.series
        if at in self.levels:
            return with_labels(column, holes, self.levels[at], filled[holes].astype(np.int64))
        return with_values(column, holes, filled[holes])

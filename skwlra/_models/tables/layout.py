"""What a fitted imputer knows of the table's columns."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from skwlra._data.categories import Categories
from skwlra._data.imputed import in_fitted_type, joined
from skwlra._data.input.columns import Columns
from skwlra._data.input.dtypes import kind_of
from skwlra._data.source import Source
from skwlra._models.tables.draws import OneHotGroup
from skwlra._models.tables.encoding import Encoding
from skwlra._models.tables.filling import Filler, holes_of
from skwlra._models.tables.ranges import Ranges
from skwlra._utils.typing import Array


def _typed_whole(columns: Columns | None, count: int, *, objects: bool = True) -> Array:
    """A few served objects may be whole by chance, so only those of the training rows count."""
    if columns is None:
        return np.zeros(count, bool)
    kinds = (columns[at].kind for at in range(count)) if objects else map(kind_of, columns.dtypes)
    return np.array([kind == "whole" for kind in kinds])


@dataclass(frozen=True)
class Layout:
    """What the table's columns hold."""

    categories: Categories
    ranges: Ranges
    most_indicators: int | None
    types: dict[str, list[Any]]  # of the training frame's columns, under its library's name

    @classmethod
    def of(cls, stored: dict[str, Any]) -> "Layout":
        parts = Categories(**stored["categories"]), Ranges(**stored["ranges"])
        return cls(*parts, stored["most_indicators"], stored["types"])

    @classmethod
    def learnt(
        cls,
        categories: Categories,
        ranges: Ranges,
        most_indicators: int | None,
        columns: Columns | None,
    ) -> "Layout":
        """Later rows may come without their dtypes, as a single row with a hole does."""
        count = len(ranges.lows)
        typed = _typed_whole(columns, count)
        ranges = replace(
            ranges, is_rounded=ranges.is_rounded | typed, is_whole=ranges.is_whole | typed
        )
        types = (
            {columns.library: [columns[at].stored_type for at in range(count)]} if columns else {}
        )
        return cls(categories, ranges, most_indicators, types)

    def passing(self, columns: Columns, empty: Array) -> "Layout":
        """With those columns passed through that were `empty` in fit, and now hold no numbers."""
        known = self.categories
        more = [at for at in map(int, empty) if columns[at].kind not in ("real", "whole")]
        skipped = sorted({*known.skipped, *more})
        layout = replace(self, categories=replace(known, skipped=skipped))
        vars(layout)["encoding"] = self.encoding  # the model's columns stay as they are
        return layout

    @property
    def stored(self) -> dict[str, Any]:
        parts = {"categories": vars(self.categories), "ranges": vars(self.ranges)}
        return parts | {"most_indicators": self.most_indicators, "types": self.types}

    @cached_property
    def encoding(self) -> Encoding:
        return Encoding.of(self.categories, len(self.ranges.lows), self.most_indicators)

    @property
    def is_level(self) -> Array:
        """Which of the model's columns have two values."""
        encoding = self.encoding
        return (encoding.is_nominal | (self.ranges.is_binary & ~encoding.is_coded))[encoding.owners]

    def bounds(self, lows: Array, highs: Array) -> list[Array]:
        """From the user's, which do not apply to codes."""
        lows, highs = self.ranges.within(lows, highs)
        lows[self.categories.positions] = highs[self.categories.positions] = 0
        lows[self.categories.dates], highs[self.categories.dates] = -np.inf, np.inf
        for at, levels in self.categories.levels.items():
            highs[at] = len(levels) - 1
        return [lows, highs]

    def drawn_bounds(self, bounds: list[Array]) -> list[Array]:
        """For draws. An ordered category reaches half a step beyond its last level."""
        encoding, whole = self.encoding, self.ranges.is_whole | self.encoding.is_coded
        margins = np.where(encoding.is_nominal, np.inf, 0.499 * whole)
        return [bounds[0] - margins, bounds[1] + margins]

    def whole(self, columns: Columns | None, *, sampling: bool) -> Array:
        """The columns whose fills are rounded. A served dtype cannot overrule fractions in fit."""
        typed = _typed_whole(columns, len(self.ranges.lows), objects=False) & self.ranges.is_whole
        seen = self.ranges.is_whole if sampling else self.ranges.is_rounded
        return np.flatnonzero(seen | typed | self.encoding.is_coded)

    def choices(self) -> list[OneHotGroup]:
        encoding, ranges = self.encoding, self.ranges
        binary = np.flatnonzero(ranges.is_binary & ~encoding.is_coded)
        pairs = [(at, ranges.lows[at], ranges.highs[at]) for at in binary]
        pairs += [(at, 0.0, 1.0) for at in np.flatnonzero(encoding.is_nominal)]
        return [OneHotGroup(encoding.span(int(at)), low, high) for at, low, high in pairs]

    def decoded(
        self, columns: Columns, source: Source, filler: Filler, names: list[str], library: str
    ) -> Any:
        """The filled frame, or for another library's output an array of objects."""
        filled, holes = filler.completed(source), holes_of(source.entries)
        arrays, types = [], self.types.get(columns.library)
        for at in filler.kept:
            column = columns[at]
            array = self.categories.decoded(column, holes[:, at], filled[:, at])
            arrays.append(in_fitted_type(column, array, types[at]) if types else array)
        arrays += [holes[:, at].astype(filled.dtype) for at in filler.indicated]
        return joined(columns, arrays, names, library)

"""From the table's columns to the model's, where a category has an indicator for each level.

The first level, which is the most common, is the one without an indicator. Where the levels are
many, the rare ones share the last indicator, and `Effects` tells them apart.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from skwlra._data.categories import Categories
from skwlra._data.entries import Entries
from skwlra._utils.typing import Array

# More would slow the models down, and no level depends on having an indicator of its own.
MOST_INDICATORS = 16


class Rare(NamedTuple):
    """For each row, what `Effects` says of the levels that share an indicator."""

    codes: Array  # of the most likely of them
    chances: Array  # of that level
    totals: Array  # the chance of any of them


@dataclass(frozen=True)
class Encoding:
    widths: Array  # how many of the model's columns each of the table's has
    is_coded: Array
    n_levels: Array  # of the unordered categories, and zero for other columns

    @classmethod
    def of(cls, categories: Categories, n_columns: int, most_indicators: int | None) -> "Encoding":
        widths, n_levels = np.ones(n_columns, int), np.zeros(n_columns, int)
        is_coded = np.zeros(n_columns, bool)
        widths[categories.skipped], is_coded[categories.positions] = 0, True
        widths[categories.dates], is_coded[categories.dates] = 1, False
        for at, levels in categories.levels.items():
            if at not in categories.ordered:
                widths[at], n_levels[at] = np.clip(len(levels) - 1, 1, most_indicators), len(levels)
        return cls(widths, is_coded, n_levels)

    @cached_property
    def is_nominal(self) -> Array:
        return self.n_levels > 0

    @cached_property
    def has_rare_levels(self) -> Array:
        return self.n_levels > self.widths + 1

    @cached_property
    def starts(self) -> Array:
        return np.cumsum(self.widths) - self.widths

    @cached_property
    def owners(self) -> Array:
        """The table's column for each of the model's."""
        return np.repeat(np.arange(len(self.widths)), self.widths)

    @cached_property
    def numbers(self) -> Array:
        """The model's columns that are no indicators."""
        return np.flatnonzero(~self.is_nominal[self.owners])

    def classes(self, at: int, chances: Array) -> Array:
        """The expected indicators of a category, from the chances of its levels."""
        width = self.widths[at]
        return np.column_stack([chances[:, 1:width], chances[:, width:].sum(axis=1)])

    def span(self, at: int) -> slice:
        return slice(self.starts[at], self.starts[at] + self.widths[at])

    def expanded(self, entries: Entries) -> Entries:
        if not self.is_coded.any():
            return entries
        coded = self.is_coded[entries.indices]
        if entries.sides is not None and (wrong := coded & (entries.sides != 0)).any():
            raise ValueError(
                f"below or above marks a cell of column {entries.indices[wrong][0]}, which holds "
                "no numbers."
            )
        values = np.where(coded, np.floor(entries.values), entries.values)
        repeats = self.widths[entries.indices] * ~(coded & (values < 0))
        ends = np.append(0, np.cumsum(repeats))
        origin = np.repeat(np.arange(entries.size), repeats)
        columns, within = entries.indices[origin], np.arange(len(origin)) - ends[origin]
        is_on = np.minimum(values[origin], self.widths[columns]) == within + 1
        values = np.where(self.is_nominal[columns], is_on, values[origin])
        return replace(
            entries,
            indptr=ends[entries.indptr],
            indices=self.starts[columns] + within,
            values=values,
            weights=None if entries.weights is None else entries.weights[origin],
            sides=None if entries.sides is None else entries.sides[origin],
            n_columns=len(self.owners),
        )

    def codes(self, entries: Entries) -> Array:
        """Each row's level of each unordered category, or −1, from the table's entries."""
        own = np.flatnonzero(self.is_nominal[entries.indices])
        places = (np.cumsum(self.is_nominal) - 1)[entries.indices[own]]
        codes = np.full((entries.shape[0], self.is_nominal.sum()), -1)
        codes[entries.row_indices()[own], places] = np.floor(entries.values[own])
        return codes

    def collapsed(self, matrix: Array, rare: dict[int, Rare] | None = None) -> Array:
        """With the code of each category's most likely level."""
        if not self.is_coded.any():
            return matrix
        table = matrix[:, np.minimum(self.starts, matrix.shape[1] - 1)]
        for at in np.flatnonzero(self.is_nominal).tolist():
            shares = level_shares(matrix[:, self.span(at)])
            table[:, at] = likeliest(shares, (rare or {}).get(at))
        return table


def level_shares(indicators: Array) -> Array:
    """The chance of each level, from the expected values of their indicators."""
    shares = np.maximum(np.column_stack([1 - indicators.sum(axis=1), indicators]), 0.0)
    return shares / shares.sum(axis=1, keepdims=True)


def likeliest(shares: Array, rare: Rare | None) -> Array:
    """The code of each row's most likely level, given its `level_shares`."""
    if rare is None:
        return shares.argmax(axis=1)
    chances = rare.chances * np.minimum(shares[:, -1] / np.maximum(rare.totals, 1e-300), 1)
    common = shares[:, :-1]
    return np.where(chances > common.max(axis=1), rare.codes, common.argmax(axis=1))

"""Which values each column can take, as far as its entries show."""

from dataclasses import dataclass, field
from functools import reduce

import numpy as np

from skwlra._data.source import Block, Source
from skwlra._utils.typing import Array

# Fewer entries may all be positive, or whole, by chance.
_LEAST_ENTRIES = 5
# An end of the range is a floor or a ceiling if this share of the entries lies within this many
# standard deviations of it. That is 17 times the density of a uniform column.
PILE, _LEAST_PILE, _NEAR = 0.05, 5, 0.01
# Rounding a best guess adds at most 1/4 to its squared error. From this variance on, that is under
# a tenth of the squared error of the column's mean.
_LEAST_ROUNDED_VARIANCE = 2.5
# Answers on a scale of up to so many steps are filled with their expected values.
_MOST_STEPS = 10


def _extremes(block: Block) -> Array:
    """Each column's greatest of minus its values, of its values, and of two flags."""
    entries, found = block.own_entries, np.full((4, block.entries.n_columns), -np.inf)
    values = entries.values.astype(np.float64)
    limited = np.zeros(entries.size) if entries.sides is None else np.abs(entries.sides) * 1.0
    for row, numbers in enumerate((-values, values, np.abs(values - np.rint(values)), limited)):
        np.maximum.at(found[row], entries.indices, numbers)
    return found


def _moments(block: Block, least: Array, spans: Array) -> tuple[Array, ...]:
    """The sums of the values and of their squares, with each column scaled from 0 to 1."""
    entries = block.own_entries
    values = (entries.values - least[entries.indices]) / spans[entries.indices]
    return entries.column_sums(values), entries.column_sums(values**2)


def _near_ends(block: Block, ends: Array, margins: Array) -> tuple[Array, ...]:
    """For each end, how many entries are at it, and then how many are within the margin."""
    entries = block.own_entries
    distances = np.abs(entries.values - ends[:, entries.indices])
    marks = np.vstack([distances == 0, distances <= margins[entries.indices]])
    return tuple(map(entries.column_sums, marks))


@dataclass(frozen=True)
class Ranges:
    """Stored by field."""

    lows: Array
    highs: Array
    is_whole: Array
    is_rounded: Array  # in best guesses too, and not only in draws
    is_binary: Array
    # The value and the count of each column whose few entries are equal, if it is to be drawn.
    lone: dict[int, tuple[float, int]] = field(default_factory=dict)

    @classmethod
    def of(
        cls, source: Source, *, low_values_missing: bool, own_units: bool, draws: bool
    ) -> "Ranges":
        """Among columns with their `own_units`, one that has shown a single value keeps it.

        In `draws` it varies if its entries are few, unless that value is zero and so shows no unit.
        """
        minus_least, greatest, fraction, limited = reduce(np.maximum, source.map(_extremes))
        least, counts = -minus_least, source.column_counts
        spans, known = np.where(least < greatest, greatest - least, 1.0), counts >= _LEAST_ENTRIES
        means, squares = source.sum(_moments, least, spans) / np.maximum(counts, 1)
        stds = spans * np.sqrt(np.maximum(squares - means**2, 0))
        found = source.sum(_near_ends, np.stack([least, greatest]), _NEAR * stds)
        at_ends, near_ends = np.split(np.array(found), 2)
        varies, exact = known & (least < greatest), (limited <= 0) & (not low_values_missing)
        floor, ceiling = exact & (near_ends >= np.maximum(PILE * counts, _LEAST_PILE))
        is_constant = own_units & exact & (least == greatest)
        is_lone = draws & is_constant & ~known & (least != 0)
        floor, ceiling = (each | is_constant & ~is_lone for each in (floor, ceiling))
        is_binary = varies & exact & (at_ends.sum(axis=0) == counts) & (counts >= 2 * _LEAST_PILE)
        is_whole = known & exact & (fraction == 0)

        lows = np.where(known & (least >= 0), least / 10, -np.inf)
        lows = np.where(floor | is_binary, least, np.where(is_whole, np.ceil(lows), lows))
        highs = np.where(ceiling | is_binary, greatest, np.inf)
        is_scale = is_binary | (ceiling & (greatest - least <= _MOST_STEPS))
        is_rounded = is_whole & ~is_scale & (stds >= _LEAST_ROUNDED_VARIANCE**0.5)
        lone = {at: (float(least[at]), int(counts[at])) for at in np.flatnonzero(is_lone).tolist()}
        return cls(lows, highs, is_whole, is_rounded, is_binary, lone)

    def within(self, lows: Array, highs: Array) -> list[Array]:
        """The user's bounds where they are finite, and elsewhere these, unless the two clash."""
        own_lows = np.where(np.isfinite(lows) | (self.lows > highs), lows, self.lows)
        own_highs = np.where(np.isfinite(highs) | (self.highs < lows), highs, self.highs)
        return [own_lows, own_highs]


def rounded(values: Array, lows: Array, highs: Array) -> Array:
    """To the nearest whole number between the bounds, if there is one."""
    return np.clip(np.clip(np.rint(values), np.ceil(lows), np.floor(highs)), lows, highs)

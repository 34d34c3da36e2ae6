"""How far from the training values a new entry may lie, and still say something of its row."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Self

import numpy as np

from skwlra._data.entries import Entries
from skwlra._data.source import Block, Source
from skwlra._utils.typing import Array

# In multiples of the column's greatest deviation in training.
FARTHEST = 10.0
# In units of the spread of n values, a new one has Student's t distribution with n − 1 degrees of
# freedom. Up to this n, its variance is infinite.
TOO_FEW_FOR_SPREAD = 3
# By how much a row's far entries must outweigh its near ones, in explained shares. A column of
# pure noise has less.
_MARGIN = 0.25

# Each entry less its prediction from the rest of its row.
LeftOutErrors = Callable[[Entries], Array]


@dataclass(frozen=True)
class Spreads:
    """How each column's training entries deviate from its centre."""

    source: Source
    centers: Array
    greatest: Array

    @classmethod
    def of(cls, source: Source, centers: Array) -> Self:
        return cls(source, centers, reduce(np.maximum, source.map(_greatest_deviations, centers)))

    def sums(self, power: int) -> Array:
        """Of an even power of the deviations, in units of the greatest."""
        units = np.where(self.greatest > 0, self.greatest, 1.0)
        return np.maximum(self.source.sum(_power_sums, self.centers, units, power)[0], 1.0)

    @cached_property
    def squares(self) -> Array:
        return self.sums(2)

    @property
    def shares_of_others(self) -> Array:
        """What is left of the squares without the farthest entry, which a model can fit by chance.

        Without one of n entries the mean moves too, so the squares fall by n/(n − 1) of its own.
        """
        lost = 1 + 1 / np.maximum(self.source.column_counts - 1, 1)
        return np.maximum(1 - lost / self.squares, 0.0)

    def radii(self, scales: Array) -> Array:
        return FARTHEST * np.maximum(self.greatest, scales) * (self.source.column_counts > 0)


@dataclass(frozen=True)
class TrustedRange:
    """The range of each column within which its loadings are known. Stored by field.

    A column that was nearly constant in training has loadings that are all chance, and an
    ordinary value there may be a billion deviations away.
    """

    centers: Array
    radii: Array  # zero for a column without entries
    explained_shares: Array  # the share of each column's variance that the model explains

    @classmethod
    def of(cls, source: Source, centers: Array, scales: Array, explained_shares: Array) -> Self:
        """From the training entries. The model's `scales` stand in where those hardly vary.

        What a model explains of such a column comes from its prior, and it can explain any single
        entry by chance. So neither counts in the explained shares.
        """
        spreads = Spreads.of(source, centers)
        shares = explained_shares * (spreads.greatest > scales) * spreads.shares_of_others
        return cls(centers, spreads.radii(scales), shares)

    @classmethod
    def of_components(cls, source: Source, centers: Array, scales: Array, variances: Array) -> Self:
        """For a model that explains those `variances` of the scaled columns."""
        spreads = Spreads.of(source, centers)
        sums = spreads.squares * (spreads.greatest / scales) ** 2
        explained = np.minimum(variances * source.column_counts, sums)
        return cls(centers, spreads.radii(scales), explained / np.where(sums > 0, sums, 1.0))

    @classmethod
    def of_short_columns(cls, source: Source, centers: Array, t_ratios: Array) -> Self | None:
        """For columns of up to three entries, whose loadings are `t_ratios` times their errors.

        A new value has an infinite variance there, and so has what a line extrapolates from it. So
        the line is followed only until its error is as large as the column's deviations.
        """
        if not (is_short := source.column_counts <= TOO_FEW_FOR_SPREAD).any():
            return None
        deviations = Spreads.of(source, centers).greatest * t_ratios.clip(1)
        radii = np.where(is_short, np.nextafter(deviations, np.inf), np.inf)
        return cls(centers, radii, np.zeros_like(radii))

    def covers(self, entries: Entries, left_out: LeftOutErrors | None = None) -> Array:
        """Which entries count. Far ones do if most of their row agrees that it is far out, or if
        the model's `left_out` errors show that the row hangs together.
        """
        columns, radii = entries.indices, self.radii[entries.indices]
        near = np.abs(entries.values - self.centers[columns]) < radii
        if near.all():
            return near
        rows = entries.row_indices()
        votes = entries.row_sums(np.where(near, -1, 1) * self.explained_shares[columns])
        is_far_row, doubted = votes > _MARGIN, np.unique(rows[~near & (radii > 0)])
        if left_out and len(doubted):
            is_far_row[doubted] |= self._hang_together(entries.take_rows(doubted), left_out)
        return near | (is_far_row[rows] & (radii > 0))

    def _hang_together(self, entries: Entries, left_out: LeftOutErrors) -> Array:
        """The rows in which the others predict half of each entry's distance, or miss it by less
        than a training value's. A strong source takes only its own columns out of range.

        A near entry in a column of noise is no witness, since its loadings are chance.
        """
        entries = entries.at(np.flatnonzero(self.radii[entries.indices]))
        columns, radii = entries.indices, self.radii[entries.indices]
        distances = np.abs(entries.values - self.centers[columns])
        with np.errstate(over="ignore", invalid="ignore"):
            fits = np.abs(left_out(entries)) < np.maximum(distances / 2, radii / FARTHEST)
        is_witness = (distances >= radii) | (self.explained_shares[columns] > _MARGIN)
        return entries.row_sums(1.0 * (is_witness & ~fits)) == 0

    def within(self, entries: Entries, left_out: LeftOutErrors | None = None) -> Entries:
        """The entries that count. A limit far out on the safe side says little, and may stay."""
        covered = self.covers(entries, left_out)
        covered = covered if entries.sides is None else covered | (entries.sides != 0)
        return entries if covered.all() else entries.at(np.flatnonzero(covered))


def _greatest_deviations(block: Block, centers: Array) -> Array:
    entries = block.own_entries
    return entries.column_maxima(np.abs(entries.values - centers[entries.indices]))


def _power_sums(block: Block, centers: Array, units: Array, power: int) -> tuple[Array]:
    entries, columns = block.own_entries, block.own_entries.indices
    return (entries.column_sums(((entries.values - centers[columns]) / units[columns]) ** power),)

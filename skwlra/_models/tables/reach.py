"""How far beyond its training values a column's relation to the others is followed."""

from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from skwlra._data.entries import Entries
from skwlra._data.source import Block, Source
from skwlra._data.trusted_range import TrustedRange, greatest_deviations
from skwlra._prediction.protocols import PosteriorModel
from skwlra._utils.typing import Array


def _powers(block: Block, centers: Array, units: Array) -> tuple[Array, Array]:
    entries = block.own_entries
    squares = ((entries.values - centers[entries.indices]) / units[entries.indices]) ** 2
    return entries.column_sums(squares), entries.column_sums(squares**2)


@dataclass(frozen=True)
class Reach:
    """A value beyond its column's radius counts as one at the radius. Stored by field."""

    centers: Array
    radii: Array

    @classmethod
    def of(cls, source: Source, posterior: PosteriorModel) -> "Reach":
        """A line is followed until its error is as large as the training values' own range.

        That is t times their greatest deviation, if its slope is t standard errors. Far values have
        errors in proportion to their deviations d, so that by White's variance (Econometrica 48,
        1980) t² is R² / (1 − R²) times (Σd²)² / Σd⁴. A model can fit any one entry by chance, so
        the farthest one's share of Σd² is no evidence. In a column of mostly zeros it may be all.
        """
        centers, explained = posterior.center, posterior.explained_shares()
        deviations = reduce(np.maximum, source.map(greatest_deviations, centers))
        units = np.where(deviations > 0, deviations, 1.0)
        squares, fourths = np.maximum(source.sum(_powers, centers, units), 1.0)
        # Without one of n entries the mean moves too, so the squares fall by n/(n − 1) of its own.
        others = squares - 1 - 1 / np.maximum(source.column_counts - 1, 1)
        odds = explained / np.maximum(1 - explained, np.finfo(float).eps)
        with np.errstate(over="ignore"):
            radii = deviations * np.sqrt(np.maximum(odds * others * squares / fourths, 1.0))
        return cls(centers, radii)

    def within(self, entries: Entries, posterior: Any, weight_unit: float | Array) -> Entries:
        """A value stays if the rest of its row predicts half of its deviation, and so does a limit,
        which says little if it is far out. One that is not trusted is left out, since it would look
        credible at the radius.
        """
        centers, radii = self.centers[entries.indices], self.radii[entries.indices]
        deviations = entries.values - centers
        is_exact = np.ones(entries.size, bool) if entries.sides is None else entries.sides == 0
        if not (beyond := (np.abs(deviations) > radii) & is_exact).any():
            return entries
        doubted = entries.row_sums(1.0 * beyond) > 0
        judged = entries.by_entry(doubted) & is_exact
        with np.errstate(over="ignore", invalid="ignore"):
            errors = posterior.errors_of(weight_unit)(entries.take_rows(np.flatnonzero(doubted)))[0]
            beyond[judged] &= ~(np.abs(errors) < np.abs(deviations[judged]) / 2)
        values = np.where(beyond, centers + np.copysign(radii, deviations), entries.values)
        kept = np.flatnonzero(~beyond | TrustedRange(**posterior.trusted_range).covers(entries))
        return replace(entries, values=values.astype(entries.dtype)).at(kept)

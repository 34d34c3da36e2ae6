"""What a new value far from its column's training values may say of its row."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from skwlra._data.entries import Entries
from skwlra._data.source import Source
from skwlra._data.trusted_range import Spreads
from skwlra._models.tables.fences import Fences
from skwlra._prediction.protocols import PosteriorModel
from skwlra._selection.search import CLEAR
from skwlra._utils.typing import Array


class Reach(NamedTuple):
    """How far each column's relation to the others is followed."""

    radii: Array
    shrinkages: Array  # the factors on what lies beyond

    @classmethod
    def of(cls, source: Source, posterior: PosteriorModel) -> "Reach":
        """A line whose slope is t standard errors counts in full until its error is as large as the
        training values' deviations, and then by the factor 1 − 1/t² of James and Stein.

        Far values have errors in proportion to their deviations d, so that by White's variance
        (Econometrica 48, 1980) t² is R² / (1 − R²) times (Σd²)² / Σd⁴. The farthest one's share of
        Σd² is no evidence. In a column of mostly zeros it may be all.
        """
        spreads, explained = Spreads.of(source, posterior.center), posterior.explained_shares()
        counts = spreads.shares_of_others * spreads.squares**2 / spreads.sums(4)
        odds = explained / np.maximum(1 - explained, np.finfo(float).eps)
        t_squares = np.maximum(odds * counts, 1.0)
        with np.errstate(over="ignore"):
            return cls(spreads.greatest * np.sqrt(t_squares), 1 - 1 / t_squares)

    def excesses(self, deviations: Array, columns: Array) -> Array:
        """The part of each deviation that does not count."""
        radii = self.radii[columns]
        return (deviations - np.clip(deviations, -radii, radii)) * (1 - self.shrinkages[columns])


def _are_shared(posterior: PosteriorModel) -> Array:
    """The columns that are mostly signal, and whose correlation with the others is over a half.

    The first may hold of noise that has a component to itself.
    """
    loadings, own = posterior.prior_loadings()
    return (np.sum(loadings**2, axis=1) > own) & (posterior.explained_shares() > 0.5**2)


def credible(
    entries: Entries,
    fences: Fences,
    reach: Reach,
    posterior: PosteriorModel,
    weight_unit: float | Array,
) -> Entries:
    """The entries that may inform their rows: a limit, and any that the row predicts to a half.

    Another one beyond its fence may if its row predicts even more. It also may if its row does not
    speak against it, and most of its column's variance is shared with the others: that is how a
    relation extrapolates from a single value. Neither is proof, so both go only as far as any
    loadings are trusted, and as the column's `reach` allows.
    """
    columns, outside = entries.indices, fences.outside(entries)
    deviations = entries.values - posterior.center[columns]
    is_exact = np.ones(entries.size, bool) if entries.sides is None else entries.sides == 0
    is_far = outside | is_exact & (np.abs(deviations) > reach.radii[columns])
    if not len(at := np.flatnonzero(is_far)):
        return entries
    errors_of, is_doubted = posterior.errors_of(weight_unit), entries.row_sums(1.0 * is_far) > 0
    judged, own = entries.take_rows(np.flatnonzero(is_doubted)), entries.by_entry(is_doubted)
    alone = replace(entries.at(at), indptr=np.arange(len(at) + 1))
    columns, deviations, values = columns[at], deviations[at], entries.values.copy()
    with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
        errors, stds = (each[is_far[own & is_exact]] for each in errors_of(judged))
        # The difference is twice the log Bayes factor for its being unrelated to its row.
        plausible = (errors / stds) ** 2 < np.divide(*errors_of(alone)) ** 2 + CLEAR**2
        predicted, reached = np.abs(errors / deviations) < 0.5, errors / deviations < 0.5
    plausible = ~outside[at] | reached | plausible & _are_shared(posterior)[columns]
    plausible &= np.abs(deviations) < posterior.trusted_radii[columns]
    values[at] -= (plausible & ~predicted) * reach.excesses(deviations, columns)
    kept = np.delete(np.arange(entries.size), at[~(predicted | plausible)])
    return replace(entries, values=values).at(kept)

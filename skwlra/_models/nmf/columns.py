"""What a gap is expected to hold before anything is fitted: its column's mean."""

from dataclasses import dataclass

import numpy as np

from skwlra._backend.cells import standardized
from skwlra._backend.gap_prior import GapPrior
from skwlra._data.entries import Entries
from skwlra._data.source import Block, Source
from skwlra._robust.weights import WEIGHT_CAP
from skwlra._selection.search import CLEAR
from skwlra._utils.typing import Array

# A gap of B times an entry's weight lets at most 1/(4·B) of the noise's variance through from the
# rest of its row. At this B, that adds 0.5% to the error of the column's mean.
HEAVIEST = 25.0
# In typical weights: for a weighted mean, and for a level one. In the second, only entries with
# over ten times the typical error bar count for less.
_CAPS = WEIGHT_CAP, 10.0**-2


def _capped(block: Block, scaling: Array, typical: Array) -> tuple[Entries, Array, Array, Array]:
    """The entries, their values and weights, and a row of weights for each of `_CAPS`."""
    entries = block.own_entries
    values, weights = standardized(entries, scaling)
    return entries, values, weights, np.minimum(weights, np.outer(_CAPS, typical[entries.indices]))


def _totals(block: Block, scaling: Array, typical: Array) -> tuple[Array, ...]:
    entries, values, weights, capped = _capped(block, scaling, typical)
    terms = weights > 0, weights, *capped, *(capped * values)
    return tuple(entries.column_sums(each) for each in terms)


def _squares(
    block: Block, scaling: Array, typical: Array, masses: Array, means: Array
) -> tuple[Array, ...]:
    """One over the effective count, the variance of the two means' difference, and about each."""
    entries, values, _, capped = _capped(block, scaling, typical)
    shares, deviations = capped / masses[:, entries.indices], values - means[:, entries.indices]
    pulls = shares * deviations
    terms = shares[0] ** 2, (pulls[1] - pulls[0]) ** 2, *(pulls * deviations)
    return tuple(entries.column_sums(each) for each in terms)


def _shrunk(means: Array, errors: Array) -> Array:
    """Means with those squared standard `errors`, moved towards the others by empirical Bayes.

    None moves by more than its standard error, so that a column may truly differ from the rest.
    """
    between = max(np.var(means) - errors.mean(), np.finfo(float).tiny)
    moves = errors / (errors + between) * (means.mean() - means)
    return means + np.clip(moves, -np.sqrt(errors), np.sqrt(errors))


@dataclass(frozen=True)
class Columns:
    """In the solvers' units. The last two fields are about the `seen` columns alone."""

    seen: Array
    means: Array
    shifts: Array  # by which those exceed the weighted means, where weights follow the values
    weights: Array  # of an entry, on average
    densities: Array  # the weight of the entries, for each row

    @classmethod
    def of(cls, source: Source, scaling: Array, typical: Array) -> "Columns":
        """`typical` holds each column's typical weight."""
        counts, whole_masses, *totals = source.sum(_totals, scaling, typical)
        seen, (masses, sums) = counts > 0, np.split(np.array(totals), 2)
        masses[:, ~seen] = 1.0
        squares = source.sum(_squares, scaling, typical, masses, sums / masses)
        shares, scatter, about_weighted, about_level = np.array(squares)[:, seen]
        counts, (weighted, level) = counts[seen], (sums / masses)[:, seen]

        # Weights that follow the values bias a weighted mean. So the level one takes over, as far
        # as it clearly differs (the test of DuMouchel and Duncan, 1983).
        apart = (level - weighted) ** 2
        bias = np.maximum(apart - CLEAR**2 * scatter, 0.0) / np.where(apart > 0, apart, 1.0)
        variances = about_weighted + bias * (about_level - about_weighted)
        variances /= np.maximum(1 - shares, np.finfo(float).eps)

        weights, several = masses[0, seen] / counts, counts > 1
        usual = (np.median((weights * variances)[several]) if several.any() else 0.0) / weights
        errors = np.where(several, variances, usual) * shares
        means, shifts = np.zeros((2, len(seen)))
        shifts[seen] = bias * (level - weighted)
        means[seen] = np.maximum(_shrunk(weighted + shifts[seen], errors), 0.0)
        return cls(seen, means, shifts, weights, whole_masses[seen] / source.filled_shape[0])

    def prior(self, strength: float) -> GapPrior:
        """A gap weighs `strength` entries, as far as its column's entries bear that out.

        Together, a column's gaps never outweigh its entries by more than `HEAVIEST`.
        """
        weights, most = np.zeros(len(self.seen)), HEAVIEST * self.densities
        weights[self.seen] = 1 / (1 / (self.weights * strength) + 1 / most)
        return GapPrior(self.means, weights)

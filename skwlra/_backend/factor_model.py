"""A factor model of the rows, which says what their gaps are expected to hold."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from skwlra._backend.cells import in_cells, matrix_of, standardized
from skwlra._backend.conflicts import reconciled
from skwlra._backend.regression import Regression
from skwlra._backend.truncation import truncated
from skwlra._backend.uncertain_design import FLOAT64
from skwlra._data.entries import Entries
from skwlra._data.scaling import make_scaling
from skwlra._data.source import Block
from skwlra._data.trusted_range import TrustedRange
from skwlra._utils.typing import Array

# The degrees of freedom that Lange, Little and Taylor (1989) advise where they are not fitted.
_FREEDOM = 4


def _width(squares: Array, counts: Array | int) -> Array:
    """The factor on the variance of so many numbers under Student's t, if it is above one."""
    return np.maximum((_FREEDOM + squares) / (_FREEDOM + counts), 1.0)


def prior_widths(scores: Array) -> Array:
    """That factor for each row of standard scores."""
    return _width(np.sum(scores**2, axis=1), scores.shape[1])


class FactorModel(NamedTuple):
    """A row is means + loadings·scores + noise, for scores of unit size.

    An entry of weight w has the variance noise / w + uncertainty.
    """

    means: Array
    loadings: Array
    noises: Array
    uncertainties: Array  # what the errors of each column's own mean and loadings add
    usual_weights: Array  # of each column's training entries
    trusted_range: dict[str, Array]  # the fields of a `TrustedRange`
    conflict_bounds: Array | None = None  # in variances, for each column's squared residuals

    def log_weights(self, entries: Entries, scaling: Array) -> tuple[Array, Array]:
        """Beside the usual ones, and which entries have any weight."""
        ratios = standardized(entries, scaling)[1] / self.usual_weights[entries.indices]
        return np.log(ratios, out=np.zeros(len(ratios)), where=ratios > 0), 1.0 * (ratios > 0)

    def _whitened(self, entries: Entries, scaling: Array) -> Entries:
        """Deviations from the means with their precisions, in each column's `_units`."""
        values, weights = standardized(entries, scaling)
        judged = replace(entries, values=values, weights=weights, sides=None)
        if entries.sides is not None:
            at, nearest = np.flatnonzero(entries.sides * (weights > 0)), values.copy()
            columns, limits = entries.indices[at], values[at]
            nearest[at] = np.minimum(limits, self.means[columns])  # only a low limit is far out
            judged = replace(judged, values=nearest, weights=weights.copy())
            values[at], weights[at] = self._for_limits(columns, limits, weights[at])
        left_out = self._plain_errors if self.loadings.size else None
        covered = TrustedRange(**self.trusted_range).covers(judged, left_out)
        return self._in_units(replace(judged, values=values, weights=weights * covered))

    @property
    def signal_variances(self) -> Array:
        """All of each column's variance but its noise."""
        return self.uncertainties + np.sum(self.loadings**2, axis=1)

    def _for_limits(self, columns: Array, limits: Array, weights: Array) -> tuple[Array, Array]:
        """The values and weights of entries that say what lying below those `limits` does.

        Each alone would cut its column's Gaussian down to the centre and the spread of its part
        between the limit and about zero, as a site of expectation propagation does (Minka, 2001).
        """
        means, noises = self.means[columns], self.noises[columns] / weights
        wholes = noises + self.signal_variances[columns]
        stds, lows = np.sqrt(wholes), np.minimum(limits, 0.0) - np.sqrt(noises)
        draws = means + np.outer([-1, 0, 1], stds)
        low, middle, high = truncated(*np.broadcast_arrays(draws, means, stds, lows, limits))
        removed = np.maximum(1 - ((high - low) / stds / 2) ** 2, np.finfo(float).eps ** 0.5)
        added = wholes * (1 - removed) / removed
        return means + (middle - means) / removed, weights / (1 + added / noises)

    def _reconciled(
        self, white: Entries, residuals: Array, regression: Regression, signals: Array
    ) -> Entries:
        if (bounds := self.conflict_bounds) is None:
            return white

        def residuals_of(rows: Entries) -> Array:
            scores = regression.solve(Block.of(rows))
            return rows.values - in_cells(rows, scores, regression.design)

        def limits_of(rows: Entries) -> tuple[Array, Array]:
            noises = 1 / rows.new_weights()
            return bounds[rows.indices] * noises, rows.values**2 / (noises + signals[rows.indices])

        is_beyond = white.new_weights() * residuals**2 > bounds[white.indices]
        doubted = np.flatnonzero(white.row_sums(1.0 * is_beyond))
        return reconciled(white, doubted, residuals_of, limits_of)

    def _in_units(self, entries: Entries) -> Entries:
        columns, weights = entries.indices, entries.new_weights()
        units, variances = self._units[columns], self.noises[columns]
        variances += weights * self.uncertainties[columns]
        values = (entries.values - self.means[columns]) / units
        return replace(entries, values=values, weights=weights * units**2 / variances)

    def _plain_errors(self, entries: Entries) -> Array:
        errors = self._regression()[0].left_out(Block.of(self._in_units(entries))).errors
        return errors * self._units[entries.indices]

    @property
    def _units(self) -> Array:
        return np.sqrt(self.noises + self.uncertainties)

    def _regression(self) -> tuple[Regression, Array]:
        """Of whitened entries, and by what its scores exceed the standard ones."""
        design = self.loadings / self._units[:, None]
        lengths, ones = np.linalg.norm(design, axis=0), np.ones(len(design))
        plain = make_scaling(0.0, 1.0, ones)
        return Regression.of(plain, design / lengths, lengths**-2.0, FLOAT64), lengths

    def _solved(self, white: Entries, entries: Entries, scaling: Array) -> tuple[Array, Entries]:
        """The scores, and the entries that have them under a standard normal prior.

        A row that is many times the usual size, with error bars to match, would be shrunk far too
        much. Its scores and its noise share one scale, as under Student's t. So its prior widens
        with its size, which is the same as heavier entries, until those have their usual weights.
        It widens further as far as spare entries show that the noise has not grown.
        """
        regression, lengths = self._regression()
        scores, variances = regression.solve(Block.of(white)), regression.design**2 @ lengths**2
        residuals = white.values - in_cells(white, scores, regression.design)
        mended = self._reconciled(white, residuals, regression, variances)
        weights = mended.new_weights()
        excesses = white.row_sums(weights * white.values**2 - (weights > 0))
        sizes = _width(excesses, white.row_sums(weights * variances[white.indices]))
        logs, counts = map(entries.row_sums, self.log_weights(entries, scaling))
        least = np.clip(np.exp(-logs / np.maximum(counts, 1)), 1.0, sizes)
        spare = np.maximum(counts - len(lengths), 0)
        noises = np.maximum(white.row_sums(weights * residuals**2) / np.maximum(spare, 1), 1.0)
        widths = least * np.maximum(sizes / noises / least, 1.0) ** (spare / (spare + _FREEDOM))
        if mended is not white or (widths > 1).any():
            white = replace(white, weights=weights * white.by_entry(widths))
            scores = regression.solve(Block.of(white))
        return scores / lengths, white

    def scores(
        self,
        entries: Entries,
        scaling: Array,
        under_loss: Callable[[Regression], Any] | None = None,
    ) -> Array:
        """Of each row. With `under_loss`, a robust regression first reweights the entries."""
        scores = np.zeros((entries.shape[0], self.loadings.shape[1]))
        if scores.size:
            white = self._whitened(entries, scaling)
            if under_loss:
                robust, block = under_loss(self._regression()[0]), Block.of(white)
                white = robust.working(block, robust.solve(block))[0].entries
            scores = self._solved(white, entries, scaling)[0]
        return scores

    def left_out(self, entries: Entries, scaling: Array) -> tuple[Array, Entries]:
        """Each entry's error beside the rest of its row, whose prior keeps its width.

        The whitened entries that come with them are for `moves`.
        """
        white = self._whitened(entries, scaling)
        if self.loadings.size:
            white = self._solved(white, entries, scaling)[1]
            errors = self._regression()[0].left_out(Block.of(white)).errors
            white = replace(white, values=errors)
        return white.values * self._units[entries.indices], white

    def moves(self, left_out: Entries) -> Array:
        """Of its row's scores, when each entry is left out."""
        rank, design = self.loadings.shape[1], self.loadings / self._units[:, None]
        pairs = (design[:, :, None] * design[:, None]).reshape(len(design), rank**2)
        grams = matrix_of(left_out, weights := left_out.new_weights()) @ pairs
        covariances = np.linalg.inv(grams.reshape(len(grams), rank, rank) + np.eye(rank))
        pulls = design[left_out.indices] * (weights * left_out.values)[:, None]
        return -np.einsum("eab,eb->ea", covariances[left_out.row_indices()], pulls)

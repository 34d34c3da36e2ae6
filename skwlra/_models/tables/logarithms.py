"""The scale on which a table with limits is modelled.

What lies beyond a limit is never seen, so neither ranks nor hidden cells can tell its shape. Each
column of one sign is taken to be normal or log-normal, whichever has the greater likelihood.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import erfcx
from scipy.stats import norm

from skwlra._data.entries import Entries
from skwlra._selection.search import CLEAR
from skwlra._utils.typing import Array

# EM leaves about the limited share of the error at each step: 0.9¹⁰⁰ is 0.003%.
_STEPS = 100


def _log_likelihoods(entries: Entries, values: Array, sides: Array) -> Array:
    """Of each column, under the normal distribution that fits its values and limits best."""
    columns, counts = entries.indices, np.maximum(entries.column_sums(np.ones(entries.size)), 1)
    filled, spreads, at = values.copy(), np.zeros(entries.size), np.flatnonzero(sides)
    for _ in range(_STEPS):
        means = entries.column_sums(filled) / counts
        squares = (filled - means[columns]) ** 2 + spreads
        stds = np.sqrt(np.maximum(entries.column_sums(squares) / counts, 1e-24))
        mean, std = means[columns[at]], stds[columns[at]]
        z = sides[at] * (mean - values[at]) / std
        hazards = np.sqrt(2 / np.pi) / erfcx(-z / np.sqrt(2))
        filled[at] = mean + sides[at] * std * hazards
        spreads[at] = std**2 * np.clip(1 - hazards * (hazards + z), 0, 1)
    logs = norm.logpdf(values, means[columns], stds[columns])
    logs[at] = norm.logcdf(z)
    return entries.column_sums(logs)


@dataclass(frozen=True)
class Logarithms:
    """A value x becomes u·log(x / u), which rises with x. Stored by field."""

    units: Array  # each column's geometric mean u, with its sign, or zero to leave it as it is
    powers: Array  # of x / u, by which a weight is multiplied

    @classmethod
    def of(cls, entries: Entries, is_number: Array) -> "Logarithms | None":
        if entries.sides is None or not entries.sides.any():
            return None
        columns, values = entries.indices, entries.values.astype(np.float64)
        counts = np.maximum(entries.column_sums(np.ones(entries.size)), 1)
        signs = np.trunc(entries.column_sums(np.sign(values)) / counts) * is_number
        logs = np.log(np.where(signs[columns] != 0, np.abs(values), 1.0))
        centers = entries.column_sums(logs) / counts
        logs, sides = logs - centers[columns], entries.sides * signs[columns]
        gains = _log_likelihoods(entries, logs, sides) - entries.column_sums(logs * (sides == 0))
        gains -= _log_likelihoods(entries, np.exp(logs), sides)
        # Columns are alike until they show otherwise: the table's verdict is each one's prior.
        prior = CLEAR**2 / 2
        chosen = gains + np.clip(gains[signs != 0].sum() - prior, -prior, prior) > 0
        if not (chosen & (signs != 0)).any():
            return None
        # Weights of 1/σ² carry over by the delta method, with x². Those that only grade entries,
        # as equal ones do, stay. The right reading leaves them the more even.
        slopes = entries.column_sums(logs * np.log(entries.new_weights()))
        powers = 2.0 * (slopes < -entries.column_sums(logs**2))
        return cls(signs * chosen * np.exp(centers), powers)

    def forward(self, entries: Entries) -> Entries:
        """A value of the other sign, or zero, has no logarithm and is left out."""
        units = self.units[entries.indices]
        entries = entries.at(
            np.flatnonzero((units == 0) | (np.sign(entries.values) == np.sign(units)))
        )
        units = self.units[entries.indices]
        ratios = np.divide(entries.values, units, out=np.ones(entries.size), where=units != 0)
        values = np.where(units == 0, entries.values, units * np.log(ratios)).astype(entries.dtype)
        if entries.weights is None:
            return replace(entries, values=values)
        weights = entries.weights * ratios ** self.powers[entries.indices]
        return replace(entries, values=values, weights=weights)

    def of_bounds(self, bounds: Array) -> Array:
        at, bounds = np.flatnonzero(self.units), bounds.copy()
        with np.errstate(divide="ignore"):
            bounds[at] = self.units[at] * np.log(np.maximum(bounds[at] / self.units[at], 0))
        return bounds

    def backward(self, matrix: Array, variances: Array | None = None) -> Array:
        """The values, or with the `variances` of their logarithms the expected values."""
        at, matrix = np.flatnonzero(self.units), matrix.copy()
        logs = matrix[:, at] / self.units[at]
        if variances is not None:
            logs += variances[:, at] / self.units[at] / self.units[at] / 2
        matrix[:, at] = self.units[at] * np.exp(logs)
        return matrix

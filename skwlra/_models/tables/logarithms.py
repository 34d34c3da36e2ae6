"""The scale on which a table with limits is modelled.

What lies beyond a limit is never seen, so neither ranks nor hidden cells can tell its shape. Each
column of one sign is taken to be normal as it is, in its cube roots or in its logarithms, by their
likelihoods (Box and Cox, 1964). The cube root suits a gamma distribution, whose logarithms have a
long left tail that a log-normal one would mirror on the right.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import boxcox, erfcx
from scipy.stats import norm

from skwlra._data.entries import Entries
from skwlra._models.tables.fences import BULK
from skwlra._robust.winsorizing import column_medians
from skwlra._selection.search import CLEAR
from skwlra._utils.typing import Array

# EM leaves about the limited share of the error at each step: 0.9¹⁰⁰ is 0.003%.
_STEPS = 100
_EXPONENTS = np.array([1, 1 / 3, 0])


def _normal_fit(entries: Entries, values: Array, sides: Array) -> tuple[Array, Array]:
    """For each entry, the mean and deviation that fit its column's values and limits best."""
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
    return means[columns], stds[columns]


def _best_exponents(entries: Entries, logs: Array, sides: Array, is_signed: Array) -> Array:
    """The milder of those whose fits suit the whole column and its upper half, which sets its mean.

    Columns are alike until they show otherwise: the table's verdict is each one's prior.
    """
    medians = column_medians(entries.indices, logs, entries.n_columns)[0][entries.indices]
    is_low = (logs < medians) & (sides <= 0)
    views = (logs, sides), (np.where(is_low, medians, logs), np.where(is_low, -1, sides))
    gains = np.empty((len(_EXPONENTS), len(views), entries.n_columns))
    for exponent, own in zip(_EXPONENTS, gains, strict=True):
        means, stds = _normal_fit(entries, boxcox(np.exp(logs), exponent), sides)
        for at, (seen, marks) in enumerate(views):
            z = (means - boxcox(np.exp(seen), exponent)) / stds
            exact = norm.logpdf(z) - np.log(stds) + (exponent - 1) * seen
            own[at] = entries.column_sums(np.where(marks == 0, exact, norm.logcdf(marks * z)))
    prior = CLEAR**2 / 2
    totals = gains[:, :, is_signed].sum(axis=2) - prior * (_EXPONENTS[:, None] != 1)
    gains += np.maximum(totals - totals.max(axis=0), -prior)[:, :, None]
    return _EXPONENTS[gains.argmax(axis=0)].max(axis=0)


def _without_strays(entries: Entries) -> Entries:
    """A column's limits may hide all that is near zero. A few values at or beyond zero are then
    blanks or codes, and do not show that the column has both signs.
    """
    assert entries.sides is not None
    signs, columns = np.sign(entries.values), entries.indices
    of_limits = np.sign(entries.column_sums(signs * (entries.sides * signs < 0)))[columns]
    is_stray = (entries.sides == 0) & (of_limits != 0) & (signs != of_limits)
    are_few = entries.column_sums(is_stray - (1 - BULK)) <= 0
    return entries.at(np.flatnonzero(~(is_stray & are_few[columns])))


@dataclass(frozen=True)
class Logarithms:
    """A value x becomes u·boxcox(x / u), which rises with x. Stored by field."""

    units: Array  # each column's geometric mean u, with its sign, or zero to leave it as it is
    powers: Array  # of x / u, by which a weight is multiplied
    exponents: Array | float = 0.0  # zero for the logarithm
    floors: Array | float = 0.0  # the least x / u in training

    @classmethod
    def of(cls, entries: Entries, is_number: Array) -> "Logarithms | None":
        if entries.sides is None or not entries.sides.any():
            return None
        entries = _without_strays(entries)
        columns, values = entries.indices, entries.values.astype(np.float64)
        counts = np.maximum(entries.column_sums(np.ones(entries.size)), 1)
        signs = np.trunc(entries.column_sums(np.sign(values)) / counts) * is_number
        logs = np.log(np.where(signs[columns] != 0, np.abs(values), 1.0))
        centers = entries.column_sums(logs) / counts
        logs, sides = logs - centers[columns], entries.sides * signs[columns]
        exponents = _best_exponents(entries, logs, sides, signs != 0)
        if not (units := signs * (exponents != 1) * np.exp(centers)).any():
            return None
        # Weights of 1/σ² carry over by the delta method. Those that only grade entries, as equal
        # ones do, stay. The right reading leaves them the more even.
        slopes = entries.column_sums(logs * np.log(entries.new_weights()))
        is_precision = slopes < (exponents - 1) * entries.column_sums(logs**2)
        floors = np.exp(-entries.column_maxima(-logs))
        return cls(units, 2 * (1 - exponents) * is_precision, exponents, floors)

    def _at(self, columns: Array) -> list[Array]:
        """The units, exponents and floors of some columns."""
        fields = np.broadcast_arrays(self.units, self.exponents, self.floors)
        return [each[columns] for each in fields]

    def forward(self, entries: Entries) -> Entries:
        """Zero and small values of the other sign count as the floor. Large ones are left out."""
        units, exponents, floors = self._at(entries.indices)
        ratios = np.divide(entries.values, units, out=np.ones(entries.size), where=units != 0)
        ratios = np.where((ratios > -1) & (ratios <= 0), floors, ratios)
        kept = np.flatnonzero(ratios > 0)
        entries, units, exponents, ratios = (
            entries.at(kept),
            units[kept],
            exponents[kept],
            ratios[kept],
        )
        values = np.where(units == 0, entries.values, units * boxcox(ratios, exponents))
        entries = replace(entries, values=values.astype(entries.dtype))
        if entries.weights is None:
            return entries
        return replace(entries, weights=entries.weights * ratios ** self.powers[entries.indices])

    def of_bounds(self, bounds: Array) -> Array:
        at, bounds = np.flatnonzero(self.units), bounds.copy()
        units, exponents, _ = self._at(at)
        bounds[at] = units * boxcox(np.maximum(bounds[at] / units, 0), exponents)
        return bounds

    def backward(self, matrix: Array, variances: Array | None = None) -> Array:
        """The values, or with the `variances` on this scale the expected values."""
        at, matrix = np.flatnonzero(self.units), matrix.copy()
        units, exponents, _ = self._at(at)
        means = matrix[:, at] / units
        spreads = 0.0 if variances is None else variances[:, at] / units / units
        roots = np.maximum(1 + means / 3, 0.0)
        ratios = roots * (roots**2 + spreads / 3)
        np.exp(means + spreads / 2, out=ratios, where=exponents == 0)
        matrix[:, at] = units * ratios
        return matrix

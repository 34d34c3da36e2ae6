"""A Gaussian factor model of the rows, which says what their gaps are expected to hold."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from skwlra._backend.cells import matrix_of, standardized
from skwlra._backend.regression import Regression
from skwlra._backend.uncertain_design import FLOAT64
from skwlra._data.entries import Entries
from skwlra._data.scaling import make_scaling
from skwlra._data.source import Block
from skwlra._data.trusted_range import TrustedRange
from skwlra._utils.typing import Array


class FactorModel(NamedTuple):
    """A row is means + loadings·scores + noise, for standard normal scores.

    An entry of weight w has the variance noise / w + uncertainty.
    """

    means: Array
    loadings: Array
    noises: Array
    uncertainties: Array  # what the errors of each column's own mean and loadings add
    trusted_range: dict[str, Array]  # the fields of a `TrustedRange`

    def _whitened(self, entries: Entries, scaling: Array) -> Entries:
        """Deviations from the means with their precisions, in each column's `_units`."""
        (values, weights), columns = standardized(entries, scaling), entries.indices
        if entries.sides is not None:  # before any fit, all values up to a limit are as likely
            values = np.where(entries.sides < 0, values / 2, values)
        weights *= TrustedRange(**self.trusted_range).covers(replace(entries, values=values))
        units, variances = self._units[columns], self.noises[columns]
        variances += weights * self.uncertainties[columns]
        values, weights = (values - self.means[columns]) / units, weights * units**2 / variances
        return replace(entries, values=values, weights=weights, sides=None)

    @property
    def _units(self) -> Array:
        return np.sqrt(self.noises + self.uncertainties)

    def _regression(self) -> tuple[Regression, Array]:
        """Of whitened entries, and by what its scores exceed the standard ones."""
        design = self.loadings / self._units[:, None]
        lengths, ones = np.linalg.norm(design, axis=0), np.ones(len(design))
        plain = make_scaling(0.0, 1.0, ones)
        return Regression.of(plain, design / lengths, lengths**-2.0, FLOAT64), lengths

    def scored(
        self,
        entries: Entries,
        scaling: Array,
        under_loss: Callable[[Regression], Regression] | None = None,
    ) -> Entries:
        """The same entries, whose `row_shifts` are the rows' posterior means."""
        scores = np.zeros((entries.shape[0], self.loadings.shape[1]))
        if scores.size:
            regression, lengths = self._regression()
            regression = under_loss(regression) if under_loss else regression
            scores = regression.solve(Block.of(self._whitened(entries, scaling))) / lengths
        return replace(entries, row_shifts=scores)

    def errors(self, entries: Entries, scaling: Array) -> Array:
        """Of each entry's prediction from the rest of its row."""
        white = self._whitened(entries, scaling)
        errors = white.values
        if self.loadings.size:
            errors = self._regression()[0].left_out(Block.of(white)).errors
        return errors * self._units[entries.indices]

    def moves(self, entries: Entries, scaling: Array) -> Array:
        """Of its row's scores, when each entry is left out."""
        rank, white = self.loadings.shape[1], self._whitened(entries, scaling)
        design, columns = self.loadings / self._units[:, None], entries.indices
        pairs = (design[:, :, None] * design[:, None]).reshape(len(design), rank**2)
        grams = (matrix_of(white, white.new_weights()) @ pairs).reshape(white.shape[0], rank, rank)
        covariances = np.linalg.inv(grams + np.eye(rank))[entries.row_indices()]
        pulls = white.new_weights() * self.errors(entries, scaling) / self._units[columns]
        return -np.einsum("eab,eb,e->ea", covariances, design[columns], pulls)

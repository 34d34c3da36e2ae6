"""Cells known only to lie beyond a limit, by expectation propagation.

A Gaussian *site* stands in for each: the value and the precision that would give its signal the
mean and the variance that the limit does. The *cavity* is what is known of that signal without it.
"""

from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np
from scipy.special import log_ndtr

from skwlra._backend.truncation import FARTHEST, hazard
from skwlra._utils.typing import Array

_LEAST_SHARE = 1e-12


@dataclass(frozen=True)
class Limited:
    """Values x = signal + noise, for which sides·(x − limits) + blur is known to be positive."""

    means: Array  # the cavities'
    variances: Array
    noises: Array  # variances too
    limits: Array
    sides: Array
    blurs: Array  # variances, which are zero for a sharp limit

    def take(self, which: Array) -> "Limited":
        return Limited(*(getattr(self, field.name)[which] for field in fields(self)))

    @cached_property
    def _widths(self) -> Array:
        return np.sqrt(self.variances + self.noises + self.blurs)

    @cached_property
    def _z(self) -> Array:
        return self.sides * (self.means - self.limits) / self._widths

    @cached_property
    def _hazards(self) -> Array:
        return hazard(self._z)

    @cached_property
    def _gaps(self) -> Array:
        """The mean distance beyond the limit, in widths."""
        far = self._z < -FARTHEST
        return np.where(far, -1 / np.minimum(self._z, -1.0), self._hazards + self._z)

    @cached_property
    def _shares(self) -> Array:
        """Of the variance, that knowing the limit removes."""
        return np.clip(self._hazards * self._gaps, _LEAST_SHARE, 1 - _LEAST_SHARE)

    def sites(self) -> tuple[Array, Array]:
        """Their values and precisions."""
        variances = (
            self.variances * (1 / self._shares - 1) + (self.noises + self.blurs) / self._shares
        )
        return self.means + self.sides * self._widths / self._gaps, 1 / variances

    def log_probabilities(self) -> Array:
        return log_ndtr(self._z)

    def noise_squares(self) -> Array:
        """The squared residuals, over the noise, of exact values that pull on it as these do."""
        return 1 - self._z * self._hazards * self.noises / self._widths**2

    def moments(self) -> tuple[Array, Array]:
        """The mean and the variance of x."""
        total = self.variances + self.noises
        # Written as a distance from the limit, so that rounding cannot cross a sharp one.
        beyond = (total * self._gaps + self.blurs * self._z) / self._widths
        return self.limits + self.sides * beyond, total * (
            1 - self._shares * total / self._widths**2
        )

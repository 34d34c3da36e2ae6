"""One group of features, and ridge regressions on it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import eigh_tridiagonal
from scipy.sparse import issparse

from skwlra._backend.cells import matrix_of
from skwlra._backend.products import sparse_times
from skwlra._data.entries import Entries
from skwlra._utils.typing import Array

# Up to this width regressions are exact. Beyond it, each sweep takes a few steps towards them.
_MOST_EXACT, _STEPS = 400, 2
_PROBES, _LANCZOS_STEPS = 4, 16


def pattern_features(entries: Entries) -> list[Any]:
    """Which cells each row has, over the root of their count, and the logarithm of that count."""
    counts = np.maximum(np.diff(entries.indptr), 1.0)
    return [matrix_of(entries, entries.by_entry(counts**-0.5)), np.log(counts)[:, None]]


def _product(matrix: Any, dense: Array) -> Array:
    return sparse_times(matrix.tocsr(), dense) if issparse(matrix) else matrix @ dense


@dataclass(frozen=True)
class Features:
    """F is the `matrix`, dense or sparse, less its `mean`."""

    matrix: Any
    mean: Array

    @classmethod
    def of(cls, matrix: Any, *, centered: bool = True) -> "Features":
        return cls(matrix, np.asarray(matrix.mean(axis=0)).ravel() * centered)

    @cached_property
    def _transposed(self) -> Any:
        return self.matrix.T.tocsr() if issparse(self.matrix) else self.matrix.T

    def times(self, coefficients: Array) -> Array:
        return _product(self.matrix, coefficients) - self.mean @ coefficients

    def _back(self, lines: Array) -> Array:
        return _product(self._transposed, lines) - np.outer(self.mean, lines.sum(axis=0))

    @cached_property
    def _eigen(self) -> tuple[Array, Array]:
        gram = self._transposed @ self.matrix
        gram = gram.toarray() if issparse(gram) else gram
        values, vectors = np.linalg.eigh(
            gram - self.matrix.shape[0] * np.outer(self.mean, self.mean)
        )
        return np.maximum(values, 0.0), vectors

    @cached_property
    def spectrum(self) -> tuple[Array, Array]:
        """The eigenvalues of FᵀF and how often each occurs, by Lanczos quadrature if F is wide."""
        count, width = self.matrix.shape
        if width <= _MOST_EXACT:
            return self._eigen[0], np.ones(width)
        now = np.random.default_rng(0).choice([-1.0, 1.0], (count, _PROBES)) / np.sqrt(count)
        before, (diagonals, sides) = 0 * now, np.zeros((2, _LANCZOS_STEPS + 1, _PROBES))
        for step in range(_LANCZOS_STEPS):
            image = self.times(self._back(now)) - sides[step] * before
            diagonals[step] = np.sum(image * now, axis=0)
            image -= diagonals[step] * now
            sides[step + 1] = np.linalg.norm(image, axis=0)
            before, now = now, image / np.maximum(sides[step + 1], 1e-100)
        found = [
            eigh_tridiagonal(a[:-1], b[1:-1]) for a, b in zip(diagonals.T, sides.T, strict=True)
        ]
        values, weights = zip(
            *((values, vectors[0] ** 2) for values, vectors in found), strict=True
        )
        return np.maximum(np.concatenate(values), 0.0), np.concatenate(weights) * count / _PROBES

    @property
    def size(self) -> float:
        """The mean squared length of a line of F."""
        return max(float(np.dot(*self.spectrum)) / self.matrix.shape[0], 1e-12)

    def dof(self, ridge: float) -> float:
        values, repeats = self.spectrum
        return float(repeats @ (values / (values + ridge)))

    def log_determinant(self, ridge: float) -> float:
        """Of I + FᵀF / ridge."""
        values, repeats = self.spectrum
        return float(repeats @ np.log1p(values / ridge))

    def improved(
        self, coefficients: Array, residuals: Array, ridge: float, precision: Array
    ) -> tuple[Array, Array]:
        """A step in the coefficients that lowers the ridge objective, and F times it."""
        slope = self._back(residuals) - ridge * coefficients
        if len(self.mean) <= _MOST_EXACT:
            values, vectors = self._eigen
            step = vectors @ (vectors.T @ slope / (values + ridge)[:, None])
            return step, self.times(step)
        step, moved, direction = np.zeros_like(slope), np.zeros_like(residuals), slope
        gain = np.vdot(slope @ precision, slope)
        for left in range(_STEPS - 1, -1, -1):
            image = self.times(direction)
            curvature = np.vdot(image @ precision, image) + ridge * np.vdot(
                direction @ precision, direction
            )
            if not curvature > 0:
                break
            step, moved = step + gain / curvature * direction, moved + gain / curvature * image
            if left:
                slope = slope - gain / curvature * (self._back(image) + ridge * direction)
                before, gain = gain, np.vdot(slope @ precision, slope)
                direction = slope + gain / before * direction
        return step, moved

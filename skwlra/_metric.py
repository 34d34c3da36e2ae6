"""The preconditioner: a cheap model of the Hessian, which is also the SGD's Riemannian metric."""

import numpy as np

from skwlra._objective import Evaluation, Objective, spectrum
from skwlra._typing import Array

# How far a gauge direction may be stretched. Its gradient is a small difference of large sums.
_MOST_STRETCH = 1e3


def _stretch(curvature: Array, modelled: Array) -> Array:
    """What to add to the inverse Hessian along a direction that is flatter than modelled."""
    return np.maximum(1 / np.maximum(curvature, 1e-100) - 1 / np.maximum(modelled, 1e-100), 0.0)


class Metric:
    """Column j's Hessian block Σ_i w_ij·z_i·z_iᵀ, modelled as a multiple d_j of ZᵀZ.

    d_j is the column's leverage-weighted mean weight, plus an allowance for how far a block with
    few entries strays from that mean. The allowance grows when only one of `n_batches` is seen.
    """

    def __init__(self, objective: Objective, at: Evaluation, n_batches: int = 1) -> None:
        self._objective = objective
        rank, lam, shrinkage = len(at.gram), objective.lam, objective.shrinkage
        self._energies, self._axes = spectrum(at.gram, objective.blocks.dtype)
        densities = at.loads[0] + np.sqrt(n_batches * rank * at.loads[1])
        if objective.on_stiefel:
            curvature = np.outer(densities + lam, 2 * self._energies)
        else:
            curvature = np.outer(densities, 2 * self._energies) + 2 * lam
        # A column without entries or penalty has no gradient either.
        self._inverse = 1 / np.where(curvature > 0, curvature, np.inf)

        mass, square_mass = objective.standardization.masses
        offset_curvature = 2 * (mass + np.sqrt(n_batches * square_mass))
        if shrinkage is not None:
            offset_curvature += 2 * shrinkage.column_ridge
        self._offset_inverse = 1 / np.where(offset_curvature > 0, offset_curvature, np.inf)

        # Some moves leave the fitted matrix as it is, so that only the penalties resist them.
        factor = at.point[:, :-1] @ self._axes
        self._shift_stretch: Array | None = None
        self._balance_stretch: Array | None = None
        if objective.fits_offsets and (lam > 0 or shrinkage is not None):
            self._model_shifts(factor, offset_curvature)
        if not objective.on_stiefel:
            self._model_balance(factor, curvature)

    def _shifts(self, factor: Array) -> Array:
        shrinkage = self._objective.shrinkage
        return factor if shrinkage is None else np.column_stack([factor, shrinkage.direction])

    def _model_shifts(self, factor: Array, offset_curvature: Array) -> None:
        """μ takes over the mean of the scores, or of the row offsets."""
        objective, shrinkage = self._objective, self._objective.shrinkage
        n_rows = objective.blocks.shape[0]
        resistance = np.full(factor.shape[1], 2.0 * n_rows * objective.lam)
        if shrinkage is not None:
            resistance += 2 * shrinkage.column_ridge * np.sum(factor**2, axis=0)
            resistance = np.append(resistance, 2 * n_rows * shrinkage.row_ridge)
        squares = self._shifts(factor) ** 2
        from_data = 2 * objective.standardization.masses[0] @ squares
        resistance = np.maximum(resistance, from_data / _MOST_STRETCH)
        if shrinkage is not None:  # the global mean is not shrunk
            resistance[-1] = min(resistance[-1], from_data[-1])
        self._shift_stretch = _stretch(resistance, offset_curvature @ squares)

    def _model_balance(self, factor: Array, curvature: Array) -> None:
        """V grows while Z shrinks."""
        squares = factor**2
        sizes = (squares.sum(axis=0) + 3 * self._energies) / 4
        modelled = squares.T @ curvature
        modelled = (modelled + modelled.T) / 2
        resistance = 4 * self._objective.lam * np.add.outer(sizes, sizes)
        self._balance_stretch = _stretch(np.maximum(resistance, modelled / _MOST_STRETCH), modelled)

    def solve(self, point: Array, gradient: Array) -> Array:
        """The inverse of the model times a gradient at `point`: a tangent vector."""
        # The gauge directions must be the point's own, or stretching them would amplify the rest.
        factor = point[:, :-1] @ self._axes
        turned = gradient[:, :-1] @ self._axes
        step = turned * self._inverse
        if self._balance_stretch is not None:
            inner = factor.T @ turned
            step += factor @ ((inner + inner.T) / 2 * self._balance_stretch)
        result = np.empty_like(gradient)
        result[:, :-1] = step @ self._axes.T
        result[:, -1] = gradient[:, -1] * self._offset_inverse
        if self._shift_stretch is not None:
            shifts = self._shifts(factor)
            result[:, -1] += shifts @ (gradient[:, -1] @ shifts * self._shift_stretch)
        return self._objective.tangent(point, result)

    def predicted_decrease(self, at: Evaluation) -> float:
        """How much the model expects a full step to gain."""
        return float(np.vdot(at.gradient, self.solve(at.point, at.gradient))) / 2

"""The preconditioner: a cheap model of the Hessian, which is also the SGD's Riemannian metric."""

import numpy as np

from skwlra._objective import Evaluation, Objective, spectrum
from skwlra._typing import Array

# How far a gauge direction may be stretched. Its gradient is a small difference of large sums.
_MOST_STRETCH = 1e3
# The model is applied in the data's precision, so its inverse has to fit in float32.
_LEAST_CURVATURE = {4: 1e-30, 8: 1e-100}


def _stretch(curvature: Array, modelled: Array, least: float) -> Array:
    """What to add to the inverse Hessian along a direction that is flatter than modelled."""
    return np.maximum(1 / np.maximum(curvature, least) - 1 / np.maximum(modelled, least), 0.0)


class Metric:
    """Column j's Hessian block Σ_i w_ij·z_i·z_iᵀ, modelled as a multiple d_j of ZᵀZ.

    d_j is the column's leverage-weighted mean weight, plus an allowance for how far a block with
    few entries strays from that mean. The allowance grows when only one of `n_batches` is seen.
    """

    def __init__(self, objective: Objective, at: Evaluation, n_batches: int = 1) -> None:
        self._objective = objective
        rank, lam, shrinkage = len(at.gram), objective.lam, objective.shrinkage
        dtype = objective.blocks.dtype
        self._energies, axes = spectrum(at.gram, dtype)
        self._axes, self._least = axes.astype(dtype), _LEAST_CURVATURE[dtype.itemsize]
        densities = at.loads[0] + np.sqrt(n_batches * rank * at.loads[1])
        if objective.on_stiefel:
            densities = densities + lam
        curvature = np.outer(densities.astype(dtype), (2 * self._energies).astype(dtype))
        curvature += self._least if objective.on_stiefel else max(2 * lam, self._least)
        self._inverse = np.reciprocal(curvature, out=curvature)
        if objective.on_stiefel:  # a column without entries or penalty has no gradient either
            self._inverse[densities == 0] = 0

        mass, square_mass = objective.standardization.masses
        offset_curvature = 2 * (mass + np.sqrt(n_batches * square_mass))
        if shrinkage is not None:
            offset_curvature += 2 * shrinkage.column_ridge
        self._offset_inverse = 1 / np.where(offset_curvature > 0, offset_curvature, np.inf)

        # Some moves leave the fitted matrix as it is, so that only the penalties resist them.
        self._point, self._factor = at.point, at.point[:, :-1].astype(dtype) @ self._axes
        self._shift_stretch: Array | None = None
        self._balance_stretch: Array | None = None
        if objective.fits_offsets and (lam > 0 or shrinkage is not None):
            self._model_shifts(self._factor, offset_curvature)
        if not objective.on_stiefel:
            self._model_balance(self._factor, densities)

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
        self._shift_stretch = _stretch(resistance, offset_curvature @ squares, self._least)

    def _model_balance(self, factor: Array, densities: Array) -> None:
        """V grows while Z shrinks."""
        squares = factor**2
        lengths, loads = np.array([np.ones_like(densities), densities], factor.dtype) @ squares
        sizes = (lengths + 3 * self._energies) / 4
        modelled = 2 * (np.outer(loads, self._energies) + self._objective.lam * lengths[:, None])
        modelled = (modelled + modelled.T) / 2
        resistance = 4 * self._objective.lam * np.add.outer(sizes, sizes)
        resistance = np.maximum(resistance, modelled / _MOST_STRETCH)
        self._balance_stretch = _stretch(resistance, modelled, self._least)

    def _turned(self, point: Array) -> Array:
        """V on the axes of ZᵀZ."""
        if point is self._point:
            return self._factor
        return point[:, :-1].astype(self._axes.dtype) @ self._axes

    def solve(self, point: Array, gradient: Array, *, tangent: bool = True) -> Array:
        """The inverse of the model times a gradient at `point`, by default made tangent."""
        # The gauge directions must be the point's own, or stretching them would amplify the rest.
        factor = self._turned(point)
        turned = gradient[:, :-1].astype(factor.dtype, copy=False) @ self._axes
        step = turned * self._inverse
        if self._balance_stretch is not None:
            inner = factor.T @ turned
            step += factor @ ((inner + inner.T) / 2 * self._balance_stretch).astype(factor.dtype)
        result = np.empty_like(gradient)
        result[:, :-1] = step @ self._axes.T
        result[:, -1] = self._solve_offsets(factor, gradient[:, -1])
        return self._objective.tangent(point, result) if tangent else result

    def _solve_offsets(self, factor: Array, gradient: Array) -> Array:
        result = gradient * self._offset_inverse
        if self._shift_stretch is not None:
            shifts = self._shifts(factor)
            result += shifts @ (gradient @ shifts * self._shift_stretch)
        return result

    def squared_norm(self, gradient: Array) -> float:
        """gradient·solve(gradient) at the model's own point, at half the cost."""
        turned = gradient[:, :-1].astype(self._axes.dtype) @ self._axes
        total = float(np.vdot(turned, turned * self._inverse))
        if self._balance_stretch is not None:
            inner = self._factor.T @ turned
            total += np.sum(((inner + inner.T) / 2).astype(np.float64) ** 2 * self._balance_stretch)
        return float(total + gradient[:, -1] @ self._solve_offsets(self._factor, gradient[:, -1]))

    def predicted_decrease(self, at: Evaluation) -> float:
        """How much the model expects a full step from its own point to gain."""
        return self.squared_norm(at.gradient) / 2

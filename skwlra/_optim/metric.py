"""The preconditioner: a cheap model of the Hessian, which is also the SGD's Riemannian metric."""

import numpy as np

from skwlra._optim.objective import Evaluation, Objective, spectrum
from skwlra._optim.point import Point
from skwlra._utils.typing import Array

# How far a gauge direction may be stretched. Its gradient is a small difference of large sums.
_MOST_STRETCH = 1e3
# The model is applied in the data's precision, so its inverse has to fit in float32.
LEAST_CURVATURE = {4: 1e-30, 8: 1e-100}


def _stretch(curvature: Array, modelled: Array, least: float) -> Array:
    """What to add to the inverse Hessian along a direction that is flatter than modelled."""
    return np.maximum(1 / np.maximum(curvature, least) - 1 / np.maximum(modelled, least), 0.0)


class Metric:
    """Column j's Hessian block Σ_i w_ij·z_i·z_iᵀ, modelled as a multiple d_j of ZᵀZ.

    d_j is the column's leverage-weighted mean weight, plus an allowance for how far a block with
    few entries strays from that mean. The allowance grows when only one of `n_batches` is seen.
    """

    def __init__(self, objective: Objective, at: Evaluation, n_batches: float = 1) -> None:
        self._objective, offsets = objective, objective.offsets
        rank, dtype = len(at.gram), objective.source.dtype
        on_scores, on_factor = objective.penalty.curvature
        self._energies, axes = spectrum(at.gram, dtype)
        self._axes, self._least = axes.astype(dtype), LEAST_CURVATURE[dtype.itemsize]
        mean_weights, spreads = at.leverage_sums
        densities = mean_weights + np.sqrt(n_batches * rank * spreads) + on_scores
        curvature = np.outer(densities.astype(dtype), (2 * self._energies).astype(dtype))
        curvature += max(2 * on_factor, self._least)
        self._inverse = np.reciprocal(curvature, out=curvature)
        if not on_factor:  # a column without entries or penalty has no gradient either
            self._inverse[densities == 0] = 0

        mass, square_mass = objective.standardization.masses
        offset_curvature = 2 * (mass + np.sqrt(n_batches * square_mass)) + 2 * offsets.column_ridge
        self._offset_inverse = 1 / np.where(offset_curvature > 0, offset_curvature, np.inf)

        self._block_inverses = at.block_inverses

        # Some moves leave the fitted matrix as it is, so that only the penalties resist them.
        self._point, self._factor = at.point, at.point.V.astype(dtype) @ self._axes
        self._shift_stretch: Array | None = None
        self._balance_stretch: Array | None = None
        if offsets.fits_columns and (objective.lam > 0 or offsets.row_ridges):
            self._model_shifts(self._factor, offset_curvature)
        if on_factor:
            self._model_balance(self._factor, densities)

    def _column_steps(self, gradient: Point, rotated: Array) -> tuple[Array, Array]:
        """Each column's own step in the rotated V, and in its offset."""
        if self._block_inverses is None:
            return rotated * self._inverse, gradient.offsets * self._offset_inverse
        step = Point(np.einsum("jab,jb->ja", self._block_inverses, gradient.stacked))
        return self._rotated(step), step.offsets

    def _model_shifts(self, factor: Array, offset_curvature: Array) -> None:
        """μ takes over the mean of the row offsets, or of the scores."""
        objective, offsets = self._objective, self._objective.offsets
        n_rows, first = objective.source.shape[0], len(offsets.row_ridges)
        squares = offsets.design(factor) ** 2
        resistance = 2.0 * n_rows * np.append(offsets.row_ridges, [objective.lam] * factor.shape[1])
        if offsets.column_ridge:
            resistance[first:] += 2 * offsets.column_ridge * squares[:, first:].sum(axis=0)
        from_data = 2 * objective.standardization.masses[0] @ squares
        resistance = np.maximum(resistance, from_data / _MOST_STRETCH)
        resistance[:first] = np.minimum(resistance, from_data)[:first]  # the global mean is free
        self._shift_stretch = _stretch(resistance, offset_curvature @ squares, self._least)

    def _model_balance(self, factor: Array, densities: Array) -> None:
        """V grows while Z shrinks."""
        squares = factor**2
        lengths, masses = np.array([np.ones_like(densities), densities], factor.dtype) @ squares
        sizes = (lengths + 3 * self._energies) / 4
        modelled = 2 * (np.outer(masses, self._energies) + self._objective.lam * lengths[:, None])
        modelled = (modelled + modelled.T) / 2
        resistance = 4 * self._objective.lam * np.add.outer(sizes, sizes)
        resistance = np.maximum(resistance, modelled / _MOST_STRETCH)
        self._balance_stretch = _stretch(resistance, modelled, self._least)

    def solve(self, point: Point, gradient: Point, *, tangent: bool = True) -> Point:
        """The inverse of the model times a gradient at `point`, by default made tangent."""
        # The gauge directions must be the point's own, or stretching them would amplify the rest.
        factor = self._factor if point is self._point else self._rotated(point)
        rotated = self._rotated(gradient)
        step, offsets = self._column_steps(gradient, rotated)
        if self._balance_stretch is not None:
            inner = factor.T @ rotated
            step += factor @ ((inner + inner.T) / 2 * self._balance_stretch).astype(factor.dtype)
        offsets = self._shifted(offsets, factor, gradient.offsets).astype(gradient.offsets.dtype)
        result = Point.of(step @ self._axes.T, offsets)
        return self._objective.projection(point, result) if tangent else result

    def _rotated(self, point: Point) -> Array:
        """Its V on the axes of ZᵀZ."""
        return point.V.astype(self._axes.dtype, copy=False) @ self._axes

    def _shifted(self, result: Array, factor: Array, gradient: Array) -> Array:
        if self._shift_stretch is not None:
            shifts = self._objective.offsets.design(factor)
            result += shifts @ (gradient @ shifts * self._shift_stretch)
        return result

    def squared_norm(self, gradient: Point) -> float:
        """gradient·solve(gradient) at the model's own point, at half the cost."""
        rotated = self._rotated(gradient)
        step, offsets = self._column_steps(gradient, rotated)
        total = float(np.vdot(rotated, step))
        if self._balance_stretch is not None:
            inner = self._factor.T @ rotated
            total += np.sum(((inner + inner.T) / 2).astype(np.float64) ** 2 * self._balance_stretch)
        return float(
            total + gradient.offsets @ self._shifted(offsets, self._factor, gradient.offsets)
        )

    def predicted_decrease(self, at: Evaluation) -> float:
        """How much the model expects a full step from its own point to gain."""
        return self.squared_norm(at.gradient) / 2

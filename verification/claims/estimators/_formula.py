"""The documented objective of `RiemannianWLRA`, in plain NumPy. It shares no code with skwlra."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from verification._literal import Array
from verification.claims.estimators._problems import Matrix

# Relative singular values below this are rounding, in a row with fewer entries than unknowns.
_ROUNDING = 1e-12


class Factors(NamedTuple):
    """The fitted matrix μ_j + b_i + s_j·z_i·v_j, or the derivatives by its four parts."""

    mean: Array
    b: Array
    Z: Array
    V: Array


@dataclass(frozen=True)
class Formula:
    """Σ_ij w̃_ij·((a_ij − μ_j − b_i) / s_j − p_ij)² + lam·penalty(P) + the offsets' shrinkage."""

    penalty: str
    lam: float
    center: str | None
    scales: Array  # s
    mean_weights: Array  # w / w̃, for each column
    row_ridge: float
    column_ridge: float

    @classmethod
    def of(cls, training: Matrix, parameters: dict, ridges: tuple[float, float]) -> "Formula":
        X, W = np.nan_to_num(training.X), training.W
        scales, mean_weights = np.ones(X.shape[1]), np.full(X.shape[1], W[W > 0].mean())
        if parameters["scale"] == "std":
            deviations = X - np.average(X, axis=0, weights=W)
            scales = np.sqrt(np.average(deviations**2, axis=0, weights=W))
        if parameters["scale"] == "weights":
            scales = np.sqrt(mean_weights / training.mean_weights)
            mean_weights = training.mean_weights
        chosen = parameters["penalty"], parameters["lam"], parameters["center"]
        return cls(*chosen, scales, mean_weights, *ridges)

    def loss(self, matrix: Matrix, fitted: Array) -> float:
        residuals = np.nan_to_num(matrix.X - fitted) / self.scales
        return float(np.sum(matrix.W / self.mean_weights * residuals**2))

    def penalty_of(self, P: Array) -> float:
        values = np.linalg.svd(P, compute_uv=False)
        return self.lam * float(2 * values.sum() if self.penalty == "nuclear" else values @ values)

    def shrinkage(self, mean: Array, row_offsets: Array, free: Array | None = None) -> float:
        """The global mean is not shrunk, and neither is the part of μ / s along `free` columns."""
        if self.center != "both":
            return 0.0
        deviations = self._deviations(mean, free)
        rows = np.sum(np.outer(row_offsets, 1 / self.scales) ** 2)
        return float(self.row_ridge * rows + self.column_ridge * deviations @ deviations)

    def _deviations(self, mean: Array, free: Array | None = None) -> Array:
        unshrunk = np.column_stack([1 / self.scales, *([] if free is None else [free])])
        return mean / self.scales - unshrunk @ np.linalg.pinv(unshrunk) @ (mean / self.scales)

    def fitted(self, mean: Array, row_offsets: Array, P: Array) -> Array:
        return mean + row_offsets[:, None] + P * self.scales

    def of_factors(self, matrix: Matrix, mean: Array, b: Array, Z: Array, V: Array) -> float:
        """At P = Z·Vᵀ. Solvers have ‖Z‖² + ‖V‖², whose least value is twice the nuclear norm."""
        P = Z @ V.T
        size = np.sum(Z**2) + np.sum(V**2) if self.penalty == "nuclear" else np.sum(P**2)
        penalties = self.lam * float(size) + self.shrinkage(mean, b)
        return self.loss(matrix, self.fitted(mean, b, P)) + penalties

    def pulls(self, matrix: Matrix, mean: Array, b: Array, Z: Array, V: Array) -> Array:
        """The loss's derivative by each cell of P."""
        residuals = np.nan_to_num(matrix.X - self.fitted(mean, b, Z @ V.T)) / self.scales
        return -2 * matrix.W / self.mean_weights * residuals

    def derivatives(self, matrix: Matrix, mean: Array, b: Array, Z: Array, V: Array) -> Factors:
        """Of `of_factors`. Offsets that the model does not have get zeros."""
        pulls, is_nuclear = self.pulls(matrix, mean, b, Z, V), self.penalty == "nuclear"
        by_mean = pulls.sum(axis=0) + 2 * self.column_ridge * self._deviations(mean)
        by_b = pulls @ (1 / self.scales) + 2 * self.row_ridge * np.sum(self.scales**-2.0) * b
        return Factors(
            by_mean / self.scales * (self.center is not None),
            by_b * (self.center == "both"),
            pulls @ V + 2 * self.lam * (Z if is_nuclear else Z @ V.T @ V),
            pulls.T @ Z + 2 * self.lam * (V if is_nuclear else V @ Z.T @ Z),
        )

    def solve_rows(self, matrix: Matrix, mean: Array, V: Array) -> tuple[Array, Array]:
        """The b and Z that minimise `of_factors`."""
        has_offsets = self.center == "both"
        # With this length, a row that has no penalty and too few entries gets the least fit.
        length = np.linalg.norm(1 / self.scales)
        offset_design = has_offsets / self.scales / length
        targets, weights = (matrix.X - mean) / self.scales, matrix.W / self.mean_weights
        b, Z = self._regress(targets, weights, offset_design, np.sqrt(self.row_ridge), V)
        return b / length, Z

    def solve_columns(self, matrix: Matrix, Z: Array) -> tuple[Array, Array]:
        """The μ and V that minimise `of_factors`, for a model without row offsets."""
        offset_design = np.full(len(Z), float(self.center == "columns"))
        targets, weights = matrix.X / self.scales, matrix.W / self.mean_weights
        offsets, V = self._regress(targets.T, weights.T, offset_design, 0.0, Z)
        return offsets * self.scales, V

    def _regress(
        self, targets: Array, weights: Array, offset_design: Array, offset_root: float, other: Array
    ) -> tuple[Array, Array]:
        """Each line's offset and factor, as the least-norm solution of one stacked system."""
        root = np.sqrt(self.lam) * (np.eye(other.shape[1]) if self.penalty == "nuclear" else other)
        penalties = np.tile(block_diag(offset_root, root), (len(targets), 1, 1))
        roots = np.sqrt(weights)[..., None]
        systems = np.concatenate([roots * np.column_stack([offset_design, other]), penalties], 1)
        inverses = np.linalg.pinv(systems, _ROUNDING)[..., : len(other)]
        solutions = (inverses @ (roots * np.nan_to_num(targets)[..., None]))[..., 0]
        return solutions[:, 0], solutions[:, 1:]

"""lam·(‖Z‖² + ‖V‖²) for a free V. Its least value is 2·lam times P's nuclear norm."""

from collections.abc import Callable
from typing import ClassVar

import numpy as np

from skwlra._optim.manifolds import Euclidean, Manifold
from skwlra._optim.penalties.base import FALLBACK_SHARE, LAM_STEP, Penalty, eigen_axes
from skwlra._optim.stiefel import quick_qr
from skwlra._utils.typing import Array

# In shares of the lam that removes every component. The useful range is narrow while components
# are still being removed, so a search takes short steps down to this share.
_NARROW_SHARE, _NARROW_STEP = 1 / 8, 1.6


class Nuclear(Penalty):
    manifold: ClassVar[Manifold] = Euclidean()
    lam_power = 1
    is_symmetric = smooths = True

    def value(self, V: Array, gram: Array) -> float:
        return self.lam * (np.trace(gram) + np.einsum("jl,jl->", V, V))

    def gradient(self, V: Array, loss_gradient: Array) -> Array:
        gradient = 2 * self.lam * V
        gradient += loss_gradient
        return gradient

    @property
    def curvature(self) -> tuple[float, float]:
        return 0.0, self.lam

    def factor(self, basis: Array, singular_values: Array, *, exact: bool) -> Array:
        # A component of size zero is a saddle point, and would never grow.
        return basis * np.sqrt(np.maximum(singular_values, 0.0 if exact else min(self.lam, 1.0)))

    def principal_axes(self, V: Array, gram: Array, densities: Array) -> tuple[Array, Array]:
        basis, triangle = quick_qr(V)
        values, rotation = eigen_axes(triangle @ gram @ triangle.T)
        basis = basis @ rotation
        # A component that the penalty removes only tends to zero. It then has ‖z‖ < ‖v‖, by more
        # than its own curvature could make up for, and an exact step would end it.
        squared_lengths = np.maximum(np.sum((rotation.T @ triangle) ** 2, axis=1), 1e-100)
        excess = self.lam * (1 - values / squared_lengths)
        values = np.where(4 * values * (densities @ basis**2) < excess, 0.0, values)
        order = np.argsort(-values, kind="stable")
        return basis[:, order], values[order]

    def ridge(self, singular_values: Array) -> Array:
        with np.errstate(divide="ignore", over="ignore"):
            return self.lam / singular_values

    def conclude(self, basis: Array, singular_values: Array, gram: Array) -> tuple[float, Array]:
        return 2 * self.lam * eigen_axes(gram)[0].sum(), singular_values

    def may_remove_all(self, gram: Array, density: float) -> bool:
        return bool(density * np.trace(gram) <= self.lam)

    @classmethod
    def natural_lam(cls, density: float, largest_singular_value: Callable[[], float]) -> float:
        return largest_singular_value()

    @classmethod
    def first_lam(cls, natural: float, typical: float) -> float:
        return natural / _NARROW_STEP**2

    @classmethod
    def largest_lam(cls, natural: float, typical: float) -> float:
        return natural

    @classmethod
    def lam_step(cls, lam: float, natural: float) -> float:
        return _NARROW_STEP if lam > _NARROW_SHARE * natural else LAM_STEP

    @classmethod
    def fallback_lam(cls, natural: float) -> float:
        return FALLBACK_SHARE * natural

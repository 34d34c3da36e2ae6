"""lam·‖P‖², the paper's penalty. With V orthonormal, that is lam·‖Z‖²."""

from typing import ClassVar

import numpy as np

from skwlra._optim.manifolds import Manifold, Stiefel
from skwlra._optim.penalties.base import Penalty, eigen_axes
from skwlra._optim.stiefel import horizontal
from skwlra._utils.typing import Array


class Frobenius(Penalty):
    manifold: ClassVar[Manifold] = Stiefel()
    is_symmetric = only_shrinks = True

    def value(self, V: Array, gram: Array) -> float:
        return self.lam * np.trace(gram)

    def gradient(self, V: Array, loss_gradient: Array) -> Array:
        # The value depends on V's span alone, so the gradient is horizontal, and the penalty's
        # term 2·lam·V·ZᵀZ only cancels the rest.
        return horizontal(V, loss_gradient)

    @property
    def curvature(self) -> tuple[float, float]:
        return self.lam, 0.0

    def factor(self, basis: Array, singular_values: Array, *, exact: bool) -> Array:
        return basis

    def principal_axes(self, V: Array, gram: Array, densities: Array) -> tuple[Array, Array]:
        values, rotation = eigen_axes(gram)
        return V @ rotation, values

    def ridge(self, singular_values: Array) -> Array:
        return np.full(len(singular_values), self.lam)

    def conclude(self, basis: Array, singular_values: Array, gram: Array) -> tuple[float, Array]:
        # Components beyond the true rank are rounding noise, and keep their order by size.
        values, order = np.sqrt(np.diagonal(gram)), np.argsort(-singular_values, kind="stable")
        values[order] = np.minimum.accumulate(values[order])
        return self.value(basis, gram), values

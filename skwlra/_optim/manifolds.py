"""Where V may lie. V must also stay orthogonal to the orthonormal columns of `excluded`."""

from abc import ABC, abstractmethod

import numpy as np

from skwlra._optim import stiefel
from skwlra._utils.typing import Array


class Manifold(ABC):
    unit_power: float  # of the data's unit, in the gradient of the objective by V

    @abstractmethod
    def unit_columns(self, V: Array) -> tuple[Array, Array]:
        """V with columns of unit length, and the lengths that they had."""

    @abstractmethod
    def fixed_directions(self, V: Array) -> Array:
        """Orthonormal columns, along which a step of V changes nothing."""

    @abstractmethod
    def restore(self, moved: Array, excluded: Array | None) -> None:
        """Bring V plus a tangent vector back to the manifold, in place."""


class Stiefel(Manifold):
    """Orthonormal columns, of which only the span matters."""

    unit_power = 2

    def unit_columns(self, V: Array) -> tuple[Array, Array]:
        return V, np.ones(V.shape[1])

    def fixed_directions(self, V: Array) -> Array:
        return V

    def restore(self, moved: Array, excluded: Array | None) -> None:
        moved[:] = stiefel.restored(moved)


class Euclidean(Manifold):
    """Any matrix. V then carries half of the data's unit."""

    unit_power = 1.5

    def unit_columns(self, V: Array) -> tuple[Array, Array]:
        lengths = np.maximum(np.sqrt(np.einsum("jl,jl->l", V, V)), 1e-100)
        return V / lengths, lengths

    def fixed_directions(self, V: Array) -> Array:
        return V[:, :0]

    def restore(self, moved: Array, excluded: Array | None) -> None:
        if excluded is not None:  # or rounding would outlast a V that vanishes
            moved[:] = stiefel.horizontal(excluded, moved)

"""What solvers and searches ask of a penalty."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from skwlra._optim.manifolds import Manifold
from skwlra._utils.typing import Array

LAM_STEP = np.sqrt(10)
FALLBACK_SHARE = 0.01
# Beyond this the fit is zero to all purposes, and squared scores would underflow.
LARGEST_LAM = 1e15
# A lam of this many typical values leaves a hundredth of the fit.
_LARGEST_MULTIPLE = 100


@dataclass(frozen=True)
class Penalty(ABC):
    """lam·‖Z‖², which is a ridge on each row, plus any term in V. `gram` is ZᵀZ throughout."""

    lam: float

    manifold: ClassVar[Manifold]
    lam_power: ClassVar = 0  # of the data's unit, in that of lam
    is_symmetric: ClassVar = False  # in P and Pᵀ, so that a wide matrix can be solved transposed
    only_shrinks: ClassVar = False  # the PCA of a complete matrix, which then needs no penalty
    smooths: ClassVar = False  # the objective, which then has few local minima

    @abstractmethod
    def value(self, V: Array, gram: Array) -> float: ...

    @abstractmethod
    def gradient(self, V: Array, loss_gradient: Array) -> Array:
        """The objective's Riemannian gradient, from the loss's Euclidean one at solved rows."""

    @property
    @abstractmethod
    def curvature(self) -> tuple[float, float]:
        """The a and b for which a·gram + b·I models half the Hessian in a row of V."""

    @abstractmethod
    def factor(self, basis: Array, singular_values: Array, *, exact: bool) -> Array:
        """The V of a matrix with these right singular vectors. Unless `exact`, it is a start."""

    @abstractmethod
    def principal_axes(self, V: Array, gram: Array, densities: Array) -> tuple[Array, Array]:
        """The reverse of `factor`, largest first. `densities` are the columns' mean weights."""

    @abstractmethod
    def ridge(self, singular_values: Array) -> Array:
        """That on the scores along the principal axes."""

    @abstractmethod
    def conclude(self, basis: Array, singular_values: Array, gram: Array) -> tuple[float, Array]:
        """The value and the singular values, once the rows are solved again on those axes."""

    def may_remove_all(self, gram: Array, density: float) -> bool:
        """Whether P = 0 could be better than this fit."""
        return False

    @classmethod
    def natural_lam(cls, density: float, largest_singular_value: Callable[[], float]) -> float:
        """About where a fit changes most. By default, that which halves a fit of even entries."""
        return density

    @classmethod
    def first_lam(cls, natural: float, typical: float) -> float:
        """Where a search begins. `typical` is `natural` for an entry of typical weight."""
        return typical / LAM_STEP

    @classmethod
    def largest_lam(cls, natural: float, typical: float) -> float:
        """One that leaves next to nothing of a fit."""
        return _LARGEST_MULTIPLE * natural

    @classmethod
    def lam_step(cls, lam: float, natural: float) -> float:
        """By what a search divides `lam` next."""
        return LAM_STEP

    @classmethod
    def fallback_lam(cls, natural: float) -> float:
        """For data from which nothing can be held out."""
        return FALLBACK_SHARE


def eigen_axes(gram: Array) -> tuple[Array, Array]:
    """The roots of the eigenvalues, falling, and their eigenvectors."""
    squares, rotation = np.linalg.eigh(gram)
    return np.sqrt(np.maximum(squares[::-1], 0.0)), rotation[:, ::-1]

"""A fit in its principal axes, from which a descent can start under any penalty."""

from dataclasses import dataclass

import numpy as np

from skwlra._data.scaling import with_offsets
from skwlra._data.source import Source
from skwlra._optim.objective import Evaluation, Guesses, Objective
from skwlra._optim.offsets import Offsets
from skwlra._optim.point import Point
from skwlra._optim.spectral import leading_subspace, spectral_axes
from skwlra._optim.stiefel import qf
from skwlra._utils.typing import Array

# Noise inflates a spectral guess at the singular values, and too small a start is mended sooner.
_MODESTY = 0.3


@dataclass(frozen=True)
class Start:
    """An orthonormal basis, the singular values expected along it, and column offsets."""

    basis: Array
    singular_values: Array
    offsets: Array
    sampled_rows: int = 0  # if it has been fitted to that many rows alone
    origin: Guesses | None = None

    @classmethod
    def at(cls, objective: Objective, fit: Evaluation) -> "Start":
        """The right singular vectors and singular values of P = Z·Vᵀ, largest first."""
        axes = objective.penalty.principal_axes(fit.point.V, fit.gram, fit.leverage_sums[0])
        offsets = fit.point.offsets.copy()  # a view would keep V in memory
        return cls(*axes, offsets, origin=objective.origin(fit))

    def leading(self, rank: int) -> "Start":
        """The first `rank` components, or all if there are fewer."""
        return Start(self.basis[:, :rank], self.singular_values[:rank], self.offsets)

    def point(self, objective: Objective, *, exact: bool = False) -> Point:
        """The point with balanced factors. Unless `exact`, small components are enlarged."""
        basis, excluded = self.basis, objective.offsets.free_direction
        if excluded is not None and basis.shape[1] < len(basis):
            basis = qf(np.column_stack([excluded, basis]))[:, 1:]
        V = objective.penalty.factor(basis, self.singular_values, exact=exact)
        return Point.of(V, self.offsets)

    def evaluate(
        self, objective: Objective, batch: Source | None = None, inexactness: float = 0.0
    ) -> Evaluation:
        """The first pass. Its leverages come from the singular values, with a floor."""
        sizes = np.maximum(self.singular_values, 1e-2 * self.singular_values.max(initial=1.0))
        point, expected = self.point(objective), np.diag(sizes**2)
        return objective.evaluate(
            point, batch=batch, expected=expected, inexactness=inexactness, origin=self.origin
        )


def _matrix(objective: Objective, offsets: Array) -> tuple[Source, Array, Offsets]:
    scaling = with_offsets(objective.standardization.scaling, offsets)
    return objective.source, scaling, objective.offsets


def largest_singular_value(objective: Objective, offsets: Array, rng: np.random.Generator) -> float:
    """Of W∘(A − offsets). It is the nuclear lam that removes every component."""
    return float(leading_subspace(*_matrix(objective, offsets), 1, rng)[1][0]) or 1.0


def spectral_start(
    objective: Objective, rank: int, offsets: Array, rng: np.random.Generator
) -> Start:
    masses = objective.standardization.masses[0]
    basis, values = spectral_axes(*_matrix(objective, offsets), masses, rank, rng)
    return Start(basis, _MODESTY * values, offsets)


def random_start(objective: Objective, like: Start, rng: np.random.Generator) -> Start:
    """A random basis that, like any solution, is zero on the columns without entries."""
    seen = objective.standardization.counts > 0
    basis = qf(rng.standard_normal(like.basis.shape) * seen[:, None])
    return Start(basis, like.singular_values, like.offsets)

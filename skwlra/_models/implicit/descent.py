"""Starting and running one descent, and its result in principal axes."""

from dataclasses import dataclass

import numpy as np

from skwlra._data.scaling import make_scaling
from skwlra._models.implicit.confidence import Confidence
from skwlra._models.implicit.model import ClickModel
from skwlra._models.implicit.objective import ClickObjective
from skwlra._optim.objective import Evaluation
from skwlra._optim.offsets import Offsets
from skwlra._optim.point import Point
from skwlra._optim.solvers.lbfgs import lbfgs
from skwlra._optim.solvers.progress import FIRST_INEXACTNESS, Progress
from skwlra._optim.spectral import leading_subspace
from skwlra._optim.stiefel import pca_signs, thin_svd
from skwlra._utils.typing import Array

# A component that starts at zero would never grow.
_LEAST_START = 0.1


@dataclass(frozen=True)
class Spectrum:
    """The leading right singular vectors of the matrix with a one in each seen cell."""

    basis: Array
    values: Array

    @classmethod
    def of(cls, objective: ClickObjective, rank: int, rng: np.random.Generator) -> "Spectrum":
        source = objective.source
        scaling = make_scaling(0.0, 0.0, np.ones(source.shape[1]), -1.0, cap=1.0)
        return cls(*leading_subspace(source, scaling, Offsets(False), rank, rng))

    def start(self, objective: ClickObjective, first: int = 0) -> Array:
        """A guess at V's columns from the `first` on: each is the best for itself alone."""
        masses, counts = objective.standardization.masses[0], objective.standardization.counts
        values, excess = self.values[first:], masses.sum() / counts.sum()
        # The share of a component's squares that falls on seen cells.
        overlaps = np.minimum(values / np.sqrt(counts.sum()) * 2 + objective.density, 1.0)
        sizes = np.maximum((1 + excess) * values - objective.lam, _LEAST_START * values)
        return self.basis[:, first:] * np.sqrt(sizes / (1 + excess * overlaps))


class TighteningProgress(Progress):
    """Inexact rows may be why a step failed, so each failure halves the gradient's error."""

    _start: Evaluation | None = None  # of the latest step
    _share = 1.0

    def inexactness(self, at: Evaluation, decrease: float) -> float:
        self._share /= 4 if at is self._start else 1
        self._start = at
        return self._share * super().inexactness(at, decrease)


def descend(
    objective: ClickObjective, V: Array, progress: Progress, guesses: Array | None = None
) -> Evaluation:
    point = Point.of(V, np.zeros(len(V)))
    earlier = None
    if guesses is not None:
        guesses = guesses.astype(objective.source.dtype)
        earlier = Evaluation(point, 0.0, point, V.T @ V, objective.even_leverage_sums, 0.0, guesses)
    at = objective.evaluate(point, earlier, measure=True, inexactness=FIRST_INEXACTNESS)
    progress.record("lbfgs", objective, at, 0.0)
    return lbfgs(objective, at, progress)


def model_of(V: Array, lam: float, confidence: Confidence, dtype: np.dtype) -> ClickModel:
    basis, values, _ = thin_svd(V)
    components = np.ascontiguousarray((basis * pca_signs(basis)).T, dtype)
    return ClickModel(components, (values**2).astype(dtype), lam, confidence)

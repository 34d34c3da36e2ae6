"""The non-negative model with which wild values are found."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from skwlra._data.source import Source
from skwlra._data.standardization import Measured, standardize
from skwlra._models.nmf.descent import Descent, Factorization
from skwlra._models.nmf.starts import random_profiles
from skwlra._optim.losses import Student
from skwlra._robust.pilot import PASSES, PilotFit
from skwlra._utils.progress_bar import ProgressBar
from skwlra._utils.typing import Array

_STARTS = 4


@dataclass(frozen=True)
class NonnegativePilot:
    source: Source
    measured: Measured
    rank: int
    rng: np.random.Generator
    bar: ProgressBar

    @classmethod
    def of(
        cls, rank: int, rng: np.random.Generator, bar: ProgressBar, source: Source
    ) -> "NonnegativePilot":
        bar.begin("finding outliers", None)
        # A penalty that ignored the weights would make whole columns of low weight look wild.
        return cls(source, standardize(source, None, "weights"), rank, rng, bar)

    @property
    def unknowns(self) -> int:
        return self.rank * sum(self.source.filled_shape)

    def starts(self) -> Iterator[Array]:
        sizes = self.measured.sizes / self.measured.scale
        for number in range(_STARTS):
            yield random_profiles(self.source, sizes, self.rank, number, self.rng)

    def refit(self, source: Source, state: Array, scale: float, lam: float) -> PilotFit:
        problem = Factorization(source, self.measured.scaling, lam, Student(scale))
        at = Descent.of(problem, state).run(PASSES, 0.0, self.bar, inexact=True).at
        return PilotFit(at.following, problem.regression(at.profiles), at.guesses)

"""A sample of a tall matrix's rows, on which lam is chosen and the start is fitted."""

import math
from dataclasses import dataclass, replace

import numpy as np

from skwlra._data.source import RowBatch
from skwlra._data.standardization import Measured
from skwlra._models.riemannian.problem import Problem
from skwlra._models.riemannian.settings import Settings
from skwlra._optim.start import Start
from skwlra._utils.typing import Array

# The optimum of a sample lies above that of all rows by about its unknowns over its entries.
_EXCESS = 0.004
# Enough to tell values of lam apart. A larger share than the second would save little.
_LEAST_ENTRIES, _MOST_SHARE = 250_000, 1 / 4
# The share of the columns' sums of squares that a typical sample may get wrong.
_MOST_MISMATCH = 0.2
_PASSES, _TOL = 50, 1e-4


def _sums_of_squares(measured: Measured, like: Measured) -> Array:
    """Each column's weighted one, in the units of `like`."""
    masses = (
        measured.mean_weights / like.mean_weights * measured.counts / np.maximum(like.counts, 1)
    )
    return masses * like.masses[0] * (measured.sizes / like.scale / like.unit) ** 2


def _share_needed(problem: Problem, rank: int) -> float:
    (n_rows, n_columns), (masses, square_masses) = (
        problem.objective.source.shape,
        problem.measured.masses,
    )
    # Under steep weights a column has in effect only (Σ w)² / Σ w² entries.
    scarcity = np.sum(square_masses[masses > 0] / masses[masses > 0]) / masses.sum()
    least = max(_LEAST_ENTRIES / problem.objective.source.size, n_columns / n_rows)
    return max((rank + 1) * scarcity / _EXCESS, least)


@dataclass(frozen=True)
class RowSample:
    whole: Problem
    problem: Problem
    share: float

    @classmethod
    def draw(
        cls, whole: Problem, settings: Settings, rng: np.random.Generator
    ) -> "RowSample | None":
        """None where no small sample can stand for all the rows."""
        source, share = whole.objective.source, _share_needed(whole, settings.rank)
        if share > _MOST_SHARE or not settings.polishes_rows or settings.batch_size is not None:
            return None
        n_rows = source.shape[0]
        rows, _ = RowBatch.shuffled(n_rows, rng).split(math.ceil(share * n_rows))
        part, share = source.sample(rows), len(rows) / n_rows
        if abs(part.size / share / source.size - 1) > _MOST_MISMATCH:
            return None
        problem = Problem.of(part, settings)
        # A few rows that are far larger than the rest would be missed, or count for too much.
        ours, all_ = (_sums_of_squares(each.measured, whole.measured) for each in (problem, whole))
        typical = np.abs(ours / share - all_).sum() <= _MOST_MISMATCH * all_.sum()
        return cls(whole, problem, share) if typical else None

    @property
    def lam_ratio(self) -> float:
        """Its lam over that of all rows. Singular values grow as the root of the rows."""
        return self.share ** (self.whole.objective.penalty_type.lam_power / 2)

    def settings(self, given: Settings) -> Settings:
        lam = None if given.lam is None else given.lam * self.lam_ratio
        return replace(given, lam=lam, max_iter=_PASSES, tol=_TOL)

    def start_of_whole(self, fit: Start) -> Start:
        start, seen = self.whole.adopted(fit, self.problem), self.problem.measured.counts > 0
        sizes = start.singular_values / math.sqrt(self.share)
        offsets = np.where(seen, start.offsets, self.whole.offsets)
        return Start(start.basis, sizes, offsets, self.problem.objective.source.shape[0])

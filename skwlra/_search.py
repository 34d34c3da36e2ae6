"""Choosing the rank and lam together, along a path of lam for each rank."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.stats import rankdata

from skwlra._display import Display
from skwlra._lam_path import Path, Trial, natural_scale
from skwlra._problem import Problem
from skwlra._solvers.start import Start
from skwlra._source import Block
from skwlra._standardization import moments_of
from skwlra._typing import Array

LADDER = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128)
# Relative differences in mean squared error that do not justify a larger rank, or a larger lam.
_RANK_TIE, _LAM_TIE = 2e-3, 5e-4
# Rungs of the ladder without a gain that end the climb.
_PATIENCE = 2
# A path starts at most this far above the largest good lam of the nearest rank below.
_HEADROOM, _GOOD = 30, 0.02


def _hidden_mass(block: Block, table: Array) -> tuple[float]:
    assert block.hidden is not None
    return (moments_of(block._replace(entries=block.hidden), table)[0][:, 1].sum(),)


@dataclass(frozen=True)
class Choice:
    rank: int
    lam: float | None  # None leaves it to the estimator's fallback
    index: int
    results: dict[str, Any]


class Search:
    """The losses on hidden entries of the ranks tried so far. `lams` are the user's, or None."""

    def __init__(
        self,
        problem: Problem,
        splits: list[Array],
        lams: list[float] | None,
        rng: np.random.Generator,
        display: Display,
    ) -> None:
        self._problem, self._lams, self._rng = problem, lams, rng
        self._listener = display.search("choosing n_components and lam")
        self._start, self._scale = problem.spectral_start(1, rng), 0.0
        self._trials = [Trial.of(problem.solved, split, self._start) for split in splits]
        table = problem.solved.standardization.table
        masses = [trial.objective.blocks.sum(_hidden_mass, table)[0] for trial in self._trials]
        self._masses = np.maximum(masses, 1e-300)
        self._tried: dict[int, tuple[list[float], Array]] = {}

    def _spectral_start(self, rank: int) -> Start:
        if len(self._start.singular_values) < rank:
            most = min(2 * rank, *self._problem.solved.blocks.shape)
            self._start = self._problem.spectral_start(most, self._rng)
        start = self._start
        return Start(start.basis[:, :rank], start.singular_values[:rank], start.offsets)

    def try_rank(self, rank: int) -> None:
        problem, start = self._problem, self._spectral_start(rank)
        path = Path([Trial(trial.objective, start) for trial in self._trials])
        if self._lams is None:
            self._scale = self._scale or natural_scale(problem.solved, start, self._rng)
            below = max((other for other in self._tried if other < rank), default=None)
            most = np.inf if below is None else _HEADROOM * self._tied_lams(below, _GOOD)[0]
            path.walk(self._scale, self._listener, most=problem.solvers_lam(most))
            lams = [float(lam * problem.lam_unit) for lam in path.lams]
        else:
            lams = sorted(self._lams, reverse=True)
            for lam in lams:
                path.visit(problem.solvers_lam(lam), self._listener)
        self._tried[rank] = lams, np.array(path.split_losses) / self._masses

    def climb(self, most: int) -> None:
        """Try ever larger ranks until they stop paying, then close in on the best."""
        ladder = [rank for rank in LADDER if rank < most] + [most]
        for rung, rank in enumerate(ladder):
            self.try_rank(rank)
            if rung - ladder.index(self._best_rank()) >= _PATIENCE:
                break
        while True:
            best, ranks = self._best_rank(), sorted(self._tried)
            at = ranks.index(best)
            gaps = [other - best for other in ranks[max(at - 1, 0) : at + 2]]
            widest = max(gaps, key=abs)
            if abs(widest) <= 1:
                return
            self.try_rank(best + widest // 2)

    def _errors(self, rank: int) -> Array:
        objective = self._problem.solved
        # Below this, errors are what the trial fits' tolerance and rounding leave of exact data.
        floor = 1e-12 + 100 * objective.rounding_floor / objective.blocks.size
        return self._tried[rank][1].mean(axis=1) + floor

    def _tied_lams(self, rank: int, tie: float) -> list[float]:
        """The values, falling, whose error is within the share `tie` of the rank's least."""
        errors, lams = self._errors(rank), self._tried[rank][0]
        return [lams[step] for step in np.flatnonzero(errors <= errors.min() * (1 + tie))]

    def _best_rank(self) -> int:
        errors = {rank: self._errors(rank).min() for rank in self._tried}
        tied = min(errors.values()) * (1 + _RANK_TIE)
        return min(rank for rank, error in errors.items() if error <= tied)

    def choice(self) -> Choice:
        ranks, best = sorted(self._tried), self._best_rank()
        candidates = [(rank, lam) for rank in ranks for lam in self._tried[rank][0]]
        errors = np.concatenate([self._tried[rank][1] for rank in ranks])
        scores = -errors * self._problem.solved.standardization.unit**2
        lam = self._tied_lams(best, _LAM_TIE)[-1]
        return Choice(best, lam, candidates.index((best, lam)), tabulate(candidates, scores))


def tabulate(candidates: list[tuple[int, float]], scores: Array) -> dict[str, Any]:
    """`cv_results_`, with the keys of scikit-learn's searches."""
    means = scores.sum(axis=1) / max(scores.shape[1], 1)
    # Scores are squares already, and squaring them again could overflow.
    unit = np.abs(scores).max(initial=0.0) or 1.0
    return {
        "params": [{"n_components": rank, "lam": lam} for rank, lam in candidates],
        "param_n_components": np.array([rank for rank, _ in candidates], dtype=np.int64),
        "param_lam": np.array([lam for _, lam in candidates], dtype=np.float64),
        **{f"split{index}_test_score": column.copy() for index, column in enumerate(scores.T)},
        "mean_test_score": means,
        "std_test_score": unit * (scores / unit).std(axis=1),
        "rank_test_score": rankdata(-means, method="min").astype(np.int64),
    }

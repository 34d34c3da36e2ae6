"""Checking the lam that hidden entries chose for a small table against a Bayesian fit.

In a small table the hidden entries are few, and unlike the real gaps if those come in runs. Hiding
them also changes which minimum a fit finds. A posterior mean is an estimate of every cell, and the
fit nearest to it has the least expected error. So whole fits are compared with it.
"""

import copy
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from skwlra._bayes.estimate import posterior_mean
from skwlra._data.opening import source_of
from skwlra._fitting.descent import descend
from skwlra._fitting.lam_path import Scales
from skwlra._fitting.problem import Problem
from skwlra._fitting.settings import Settings
from skwlra._model.penalties.base import LAM_STEP
from skwlra._model.start import Start
from skwlra._robust.weights import WEIGHT_CAP
from skwlra._solvers.progress import Listener, shown_on
from skwlra._utils.progress_bar import ProgressBar
from skwlra._utils.typing import Array

_MOST_ENTRIES, _MOST_CELLS = 50_000, 500_000
# The estimate has this many more components than the fit, to stand for what the fit leaves out.
_SPARE_COMPONENTS = 4
# How many times nearer, in mean square, another fit must be to replace the first choice.
_CLEARLY_NEARER = 1.15
# The estimate takes for noise whatever no other column predicts, and PCA does not. So another fit
# may lose only this share on the observed cells, or less if those are nearly all and weigh alike.
_MOST_LOSS, _LOSS_PER_GAP = 0.4, 4.0
# That does not hold back a fit whose gaps are this much further off than the offsets alone are.
_FAR = 2.0
# Relative changes in distance that end the walk down.
_FLAT, _LOST = 0.01, 2.0
# Below this share of the data's variance, distances only measure the estimate's own tolerance.
_NEGLIGIBLE = 1e-8


def is_small(problem: Problem) -> bool:
    source = problem.objective.source
    return source.size <= _MOST_ENTRIES and source.shape[0] * source.shape[1] <= _MOST_CELLS


class _Candidate(NamedTuple):
    lam: float
    distance: float  # from the estimate, over all cells
    training: float  # the error on the entries, under balanced weights
    runs_away: bool  # in the gaps, which hidden entries may not show


@dataclass(frozen=True)
class _Comparison:
    """Fits from one start, beside the estimate and the entries, all in the solvers' units."""

    problem: Problem
    settings: Settings
    start: Start
    rng: np.random.Generator
    listener: Listener | None
    estimate: Array
    cells: tuple[Array, Array]
    values: Array
    weights: Array

    def at(self, lam: float) -> _Candidate:
        solved = self.problem.with_lam(lam).solved
        # The same random numbers as the last descent will get, which so repeats the chosen one.
        rng = copy.deepcopy(self.rng)
        point = descend(solved, self.start, self.settings, rng, self.listener, warm=False).end.point
        scores, design = solved.scores(point)
        fitted = scores @ design.T + point.offsets
        fitted = fitted.T if self.problem.is_transposed else fitted
        squares = (fitted - self.estimate) ** 2
        on_entries = squares[self.cells].sum()
        runs_away = squares.sum() - on_entries > _FAR * max(on_entries, np.sum(self.estimate**2))
        training = np.average((fitted[self.cells] - self.values) ** 2, weights=self.weights)
        return _Candidate(lam, max(squares.mean(), _NEGLIGIBLE), training, runs_away)


def reconsider(
    problem: Problem,
    settings: Settings,
    scales: Scales,
    lam: float,
    start: Start,
    rng: np.random.Generator,
    bar: ProgressBar,
) -> float:
    """`lam` of the Frobenius penalty, or another whose fit from `start` is clearly better."""
    measured, entries = problem.measured, problem.objective.source.entries
    units, most_rank = measured.scale * measured.unit, settings.rank + _SPARE_COMPONENTS
    estimate = posterior_mean(source_of(entries), settings.center, most_rank, rng)
    columns = entries.indices
    weights = entries.user_weights() * (measured.weight_factors / problem.typical_weights)[columns]
    comparison = _Comparison(
        problem,
        settings,
        start,
        rng,
        shown_on(bar, "checking lam"),
        estimate=(estimate - measured.center) / units,
        cells=(entries.row_indices(), columns),
        values=(entries.values - measured.center[columns]) / units[columns],
        weights=np.minimum(weights, WEIGHT_CAP),
    )

    first = comparison.at(lam)
    loss = min(_LOSS_PER_GAP * scales.gaps, _MOST_LOSS) if measured.equal_weights else _MOST_LOSS
    most_training, tried = first.training * (1 + loss), [first]
    while tried[0].training <= most_training and tried[0].lam < 30 * scales.typical:
        tried.insert(0, comparison.at(tried[0].lam * LAM_STEP))
        if tried[1].runs_away:
            most_training = max(most_training, tried[0].training)
    while tried[-1].lam > scales.end and not _is_done(tried, first, scales):
        tried.append(comparison.at(tried[-1].lam / LAM_STEP))
    allowed = (each for each in tried if each.training <= most_training)
    best = min(allowed, key=lambda each: each.distance)
    return best.lam if _CLEARLY_NEARER * best.distance < first.distance else lam


def _is_done(tried: list[_Candidate], first: _Candidate, scales: Scales) -> bool:
    """Whether, beyond the last dip, the fits have stopped changing or are running away."""
    if tried[-1] is first or tried[-1].lam > min(scales.last_dip, 1e-3 * scales.typical):
        return False
    before, last = (each.distance for each in tried[-2:])
    lost = last > _LOST * min(each.distance for each in tried) and last > before
    return lost or abs(last / before - 1) < _FLAT

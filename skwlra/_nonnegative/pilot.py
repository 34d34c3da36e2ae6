"""Finding the wild values, by rough fits under Student's loss at an ever smaller scale."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from skwlra._backend.regression import Regression
from skwlra._data.source import Source
from skwlra._data.standardization import standardize
from skwlra._fitting.robust import freedom, pulled_in, variances
from skwlra._model.losses import Squared, Student
from skwlra._nonnegative.descent import Descent, Factorization
from skwlra._nonnegative.starts import random_profiles
from skwlra._robust.weights import capped, typical_weights
from skwlra._robust.winsorizing import winsorized_columns
from skwlra._utils.progress_bar import ProgressBar
from skwlra._utils.typing import Array

_STARTS, _MOST_ROUNDS, _PASSES = 4, 12, 6
# A pilot ends once a round leaves this much of the noise's variance.
_SETTLED = 0.85


class _Pilot(NamedTuple):
    variance: float
    by_column: Array
    profiles: Array
    regression: Regression


def _anneal(problem: Factorization, profiles: Array, variance: float, bar: ProgressBar) -> _Pilot:
    source = problem.source
    left = freedom(source, profiles.shape[1] * sum(source.filled_shape))
    for number in range(_MOST_ROUNDS):
        problem = replace(problem, loss=Student(variance**0.5))
        at = Descent.of(problem, profiles).run(_PASSES, 0.0, bar, rough=True).at
        before, profiles, regression = variance, at.following, problem.regression(at.profiles)
        variance, by_column = variances(source, regression, at.guesses, left)
        if number and variance > _SETTLED * before:
            break
    return _Pilot(variance, by_column, profiles, regression)


def tame(source: Source, rank: int, rng: np.random.Generator, bar: ProgressBar) -> Source:
    """A copy whose wild values are pulled in."""
    # A wild value with a heavy weight could hold a start, so those begin under level weights.
    level = source.transformed(capped, typical_weights(source))
    measured = standardize(winsorized_columns(level), None, None)
    problem, sizes = Factorization(level, measured.scaling, 0.0, Squared()), measured.sizes
    bar.begin("finding outliers", None)
    starts = (random_profiles(source, sizes, rank, number, rng) for number in range(_STARTS))
    best = min((_anneal(problem, each, 1.0, bar) for each in starts), key=lambda p: p.variance)
    if source.is_weighted:
        best = _anneal(replace(problem, source=source), best.profiles, best.variance, bar)
    deviations = np.sqrt(np.maximum(best.by_column, best.variance))
    return source.transformed(pulled_in, best.regression, deviations)

"""Data whose range suggests shares, percentages or stars is treated like any other."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import clone

from verification.claims.laws._errors import NOTHING, Reading, at_most
from verification.claims.laws._trial import Trial

_RANGES = ((0, 1), (0, 100), (0, 100), (1, 5))


def check(trial: Trial, rng: np.random.Generator) -> Iterator[Reading]:
    if trial.is_clicks:
        return
    problem, (low, high) = trial.problem, _RANGES[rng.integers(len(_RANGES))]
    what = f"between {low} and {high}"
    scale, shift = _map_into(trial, low, high)
    # A range that is taken for a bound shows in rows that go beyond it.
    centre = problem.new.values.mean(axis=0)
    far = replace(problem.new, values=centre + 3 * (problem.new.values - centre))

    def answers(scale: Any, shift: Any) -> list[Any]:
        fit = trial.fit(problem.mapped(scale, shift))
        beyond = fit.served(replace(far, values=scale * far.values + shift))
        return [(answer - shift) / scale for answer in (fit.answer, beyond)]

    answer, beyond = answers(scale, shift)
    if trial.is_imputer:  # which may keep to the sign that the shift has given the columns
        reference, reference_beyond = answers(1234.5 * scale, 1234.5 * shift)
    else:
        reference, reference_beyond = trial.base.answer, trial.base.served(far)
        yield _indicators_are_refused(trial, rng)
    yield trial.same_answer(what, answer, reference)
    distance = trial.gaps_of(far).distance(beyond, reference_beyond)
    yield at_most(f"{what}, the change in far rows over the plain error", distance, NOTHING)


def _map_into(trial: Trial, low: float, high: float) -> tuple[Any, Any]:
    train = trial.problem.train
    if trial.is_imputer:  # each column by itself, and to no whole numbers
        least = np.minimum(train.values.min(axis=0) - trial.problem.spread / np.pi, 0)
        least *= (train.values < 0).any(axis=0)
        most = np.where(train.seen, train.values, least + trial.problem.spread).max(axis=0)
        most = least + 1.003 * np.where(most > least, most - least, trial.problem.spread)
    else:
        least, most = np.nanmin(train.X), np.nanmax(train.X)
        if not trial.has_offsets:
            least = low = 0
    scale = (high - low) / (most - least)
    return scale, low - scale * least


def _indicators_are_refused(trial: Trial, rng: np.random.Generator) -> Reading:
    """The cells that a sparse matrix of ones lacks may be zeros or gaps."""
    m, n = trial.problem.train.values.shape
    indicators = sparse.csr_array(rng.random((max(m, 30), n)) < rng.uniform(0.2, 0.6), dtype=float)
    text = "a sparse matrix of ones gets no error that names absent"
    try:
        clone(trial.base.model).fit(indicators)
    except ValueError as error:
        return Reading("absent" in str(error), text)
    return Reading(False, text)

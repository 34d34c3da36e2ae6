"""90% intervals hold 86 to 94% of the values in the gaps."""

from collections.abc import Iterator

import numpy as np
from scipy import stats

from verification._literal import Array
from verification.claims.laws._errors import Reading, standard_errors
from verification.claims.laws._trial import Trial

LEVEL, _TOLERANCE = 0.9, 0.04
_WIDTH = stats.norm.ppf((1 + LEVEL) / 2)
_DRAWS = 19  # a twentieth draw falls between the least and the greatest of 19 with chance 18/20
_SHORT = 5  # the gaps of a shorter column share one error, so rows are not independent there


def check(trial: Trial, rng: np.random.Generator) -> Iterator[Reading]:
    kind, train = trial.problem.kind, trial.problem.train
    if kind.get("margin") in ("many zeros", "ratings"):  # among ties, no interval need hold 90%
        return
    if not has_independent_rows(trial):
        return
    if trial.estimator == "BayesianWLRA":
        mean, std = means_and_deviations(trial)
        held = np.abs(trial.problem.judged.values - mean) <= _WIDTH * std
    elif trial.is_imputer and train.weights is None:  # a draw is not told its gap's weight
        held = _held_by_draws(trial)
    else:
        return
    yield from in_long_columns(trial, held)


def has_independent_rows(trial: Trial) -> bool:
    """Not in forms or bands, where all rows share the error in how distant columns are related."""
    return trial.problem.is_served or trial.problem.kind.get("gaps") not in ("forms", "banded")


def in_long_columns(trial: Trial, held: Array) -> Iterator[Reading]:
    seen = trial.problem.train.seen
    cells = trial.gaps.cells & (seen.sum(axis=0) >= _SHORT)
    if cells.any():
        yield coverage(held, cells, seen.sum())


def coverage(held: Array, cells: Array, n_entries: int) -> Reading:
    counts, hits = (part.sum(axis=1)[cells.any(axis=1)] for part in (cells, held & cells))
    share = hits.sum() / counts.sum()
    by_rows = np.sum((hits - share * counts) ** 2) / counts.sum() ** 2
    variance = max(by_rows, LEVEL * (1 - LEVEL) / counts.sum())
    # All rows share the error of the noise's scale, whose logarithm has variance 1 / (2 n).
    variance += (2 * _WIDTH * stats.norm.pdf(_WIDTH)) ** 2 / (2 * n_entries)
    limit = _TOLERANCE + standard_errors(len(counts)) * np.sqrt(variance)
    text = f"90% intervals hold {share:.1%}, where {100 * limit:.1f} points off are allowed"
    return Reading(bool(abs(share - LEVEL) <= limit), text)


def means_and_deviations(trial: Trial) -> tuple[Array, Array]:
    rows, fit = trial.problem.judged, trial.base
    if trial.problem.is_served:
        mean, std = fit.call("reconstruct", rows, return_std=True, new_weights=rows.weights)
    else:
        cells = np.indices(rows.values.shape)
        mean, std = fit.model.predict_entries(*cells, return_std=True, weights=rows.weights)
    trial.ratios.append(trial.gaps.errors(mean).ratio)
    return mean, std


def _held_by_draws(trial: Trial) -> Array:
    rows, fit = trial.problem.judged, trial.fit(trial.problem, sample_posterior=True)
    draws = np.array([fit.served(rows) for _ in range(_DRAWS)])
    return (draws.min(axis=0) <= rows.values) & (rows.values <= draws.max(axis=0))

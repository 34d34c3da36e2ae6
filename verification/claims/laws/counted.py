"""The laws that apply to counts and answers. Most are read as for other values."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy import stats

from verification._literal import Array
from verification.claims.laws import cliffs, error_bars, ignorance, plain, seed, symmetry
from verification.claims.laws._errors import Reading
from verification.claims.laws._fits import FORMS
from verification.claims.laws._survey import Law
from verification.claims.laws._trial import Trial

# A variance this little above Poisson's or the binomial one stands for that.
_LEAST_EXCESS = 1e-6


def _changes(trial: Trial, rng: np.random.Generator) -> dict[str, Any]:
    """In the Bayesian model, counts and trials have a unit. Yes and no may trade places."""
    changes = {"form": str(rng.choice(FORMS)), "weight": 1.0}
    if trial.estimator == "WeightedNMF":
        changes |= {"weight": 10 ** rng.uniform(-6, 6), "scale": 10 ** rng.uniform(-6, 6)}
    if trial.problem.kind["loss"] == "logistic":
        changes["swap"] = True
    return changes


def _distribution(loss: str, trials: Array, mean: Array, variance: Array) -> Any:
    """That of the events in so many trials, from the moments of their mean."""
    if loss == "poisson":
        excess = np.maximum(trials * variance / mean - 1, _LEAST_EXCESS)
        return stats.nbinom(trials * mean / excess, 1 / (1 + excess))
    mean = np.clip(mean, _LEAST_EXCESS, 1 - _LEAST_EXCESS)
    excess = (trials * variance / (mean * (1 - mean)) - 1) / np.maximum(trials - 1, 1)
    size = 1 / np.clip(excess, _LEAST_EXCESS, 1 - _LEAST_EXCESS) - 1
    return stats.betabinom(trials, mean * size, (1 - mean) * size)


def _held(trial: Trial, rng: np.random.Generator) -> Array:
    """Ties are broken at random (Dunn and Smyth, "Randomized Quantile Residuals", 1996)."""
    rows, (mean, std) = trial.problem.judged, error_bars.means_and_deviations(trial)
    events = np.round(rows.values * rows.W)
    distribution = _distribution(trial.problem.kind["loss"], rows.W, mean, std**2)
    shares = distribution.cdf(events) - rng.random(events.shape) * distribution.pmf(events)
    return np.abs(2 * shares - 1) <= error_bars.LEVEL


def _error_bars(trial: Trial, rng: np.random.Generator) -> Iterator[Reading]:
    if trial.estimator == "BayesianWLRA" and error_bars.has_independent_rows(trial):
        yield from error_bars.in_long_columns(trial, _held(trial, rng))


LAWS: dict[str, Law] = {
    "symmetry": partial(symmetry.check, changes_of=_changes),
    "ignorance": ignorance.check,
    "plain": plain.check,
    "seed": seed.check,
    "cliffs": cliffs.check,
    "error bars": _error_bars,
}

"""Whether the Bayesian probabilities and the error bars of counts can be taken at their word."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
from scipy.special import expit
from scipy.stats import norm

from skwlra import BayesianWLRA
from verification._claim import Claim, Context, Finding
from verification._literal import Array
from verification.claims.estimators._findings import worst_case

# Lines have about a hundred entries, as for the Gaussian intervals. The 14,400 holes give a
# coverage to about half a point.
_SHAPE, _RANK, _OBSERVED = (240, 150), 3, 0.6
_LEVEL = 0.9


def _planted(rng: np.random.Generator, size: float, level: float) -> tuple[Array, Array]:
    """Predictors whose factors add a deviation of `size`, and a mask of holes."""
    left, right = (rng.normal(size=(count, _RANK)) for count in _SHAPE)
    offsets = rng.normal(level, 0.5, _SHAPE[1]) + rng.normal(0, 0.5, (_SHAPE[0], 1))
    return offsets + size * left @ right.T / np.sqrt(_RANK), rng.random(_SHAPE) > _OBSERVED


def _fitted(loss: str, values: Array, holes: Array, rng: np.random.Generator) -> BayesianWLRA:
    settings: dict[str, Any] = {"loss": loss, "random_state": int(rng.integers(2**32))}
    return BayesianWLRA(center="both", **settings).fit(np.where(holes, np.nan, values))


def _miscalibrations(context: Context) -> Iterator[tuple[float, dict[str, Any]]]:
    rng = context.rng("bayesian-votes-calibrated")
    for _, (size, level) in product(range(context.count(1, 5)), [(1.5, 0), (3, 0), (1.5, -2)]):
        odds, holes = _planted(rng, size, level)
        model = _fitted("logistic", rng.logistic(odds) > 0, holes, rng)
        chances = model.predict_entries(*np.nonzero(holes))
        tenths = np.array_split((chances - expit(odds[holes]))[np.argsort(chances)], 10)
        yield max(abs(tenth.mean()) for tenth in tenths), {"size": size, "level": level}


def _misses(context: Context) -> Iterator[tuple[float, dict[str, Any]]]:
    rng = context.rng("bayesian-counts-coverage")
    for _, dispersion in product(range(context.count(1, 5)), (0, 0.2, 1)):
        logs, holes = _planted(rng, 1.0, 2.0)
        rates = np.exp(logs)
        counts = rng.poisson(rng.gamma(1 / dispersion, dispersion * rates) if dispersion else rates)
        model = _fitted("poisson", counts, holes, rng)
        for kind, truth, weight in (("counts", counts, 1.0), ("rates", rates, np.inf)):
            means, std = model.predict_entries(*np.nonzero(holes), return_std=True, weights=weight)
            held = np.mean(np.abs(truth[holes] - means) < norm.ppf((1 + _LEVEL) / 2) * std)
            yield abs(held - _LEVEL), {"dispersion": dispersion, "intervals": kind}


def _calibrated(context: Context) -> Finding:
    return worst_case("error in a tenth's probability", _miscalibrations(context), 0.02)


def _covered(context: Context) -> Finding:
    return worst_case("distance of coverage from 90%", _misses(context), 0.04)


CLAIMS: list[Claim] = [
    Claim(
        "bayesian-votes-calibrated",
        "BayesianWLRA",
        "On planted votes, each tenth of the predicted probabilities is within 0.02 of the true "
        "ones, on average.",
        "simulation",
        "observed",
        _calibrated,
    ),
    Claim(
        "bayesian-counts-coverage",
        "BayesianWLRA",
        "On planted counts, from Poisson's to geometric ones, 90% intervals hold 86 to 94% of the "
        "holes and of their rates.",
        "simulation",
        "observed",
        _covered,
    ),
]

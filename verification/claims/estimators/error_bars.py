"""The error bars of scores and components hold the truth as often as they say."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import stats
from scipy.linalg import orthogonal_procrustes
from scipy.optimize import linear_sum_assignment
from scipy.signal import lfilter
from sklearn.base import clone

from skwlra import BayesianWLRA, RiemannianWLRA, WeightedNMF
from verification._claim import Claim, Context, Finding
from verification._literal import Array

_LEVEL, _MARGIN, _LEAST_IN_TIME = 0.9, 0.04, 0.82
_RANK, _MISSING, _CORRELATION = 3, 0.3, 0.8
# Blocks of 20 find 89% of the variance of a sum of products of two such series, if it is long.
_BLOCK = 20
# The fewest whose extremes are a 90% interval.
_FEWEST_RESAMPLES = 19
MODELS = {
    "riemannian": RiemannianWLRA(_RANK),
    "bayesian": BayesianWLRA(_RANK),
    "nmf": WeightedNMF(_RANK, n_init=2),
}


class Planted(NamedTuple):
    X: Array
    weights: Array
    scores: Array
    components: Array


def _series(rng: np.random.Generator, shape: tuple[int, int], correlation: float) -> Array:
    """Standard normal columns, in which neighbours have that correlation."""
    shocks = rng.normal(size=shape)
    shocks[1:] *= np.sqrt(1 - correlation**2)
    return lfilter([1.0], [1.0, -correlation], shocks, axis=0)


def planted(
    rng: np.random.Generator, shape: tuple[int, int], *, positive: bool, correlation: float = 0.0
) -> Planted:
    """Weights span four decades. In time, they, the holes, the scores and the noise all persist."""
    draw = partial(_series, rng, correlation=correlation)
    scores, components = draw((shape[0], _RANK)), rng.normal(size=(_RANK, shape[1]))
    if positive:  # each source is absent from some rows and columns, which makes them unique
        scores = np.maximum(scores + 0.5, 0.0)
        components = (0.5 + np.abs(components)) * (
            np.arange(shape[1]) % (2 * _RANK) != np.arange(_RANK)[:, None]
        )
        components *= (np.arange(shape[1]) + 1) % (2 * _RANK) != np.arange(_RANK)[:, None]
    sigma = 0.03 * 100 ** stats.norm.cdf(draw(shape))
    X = scores @ components + sigma * draw(shape)
    X[draw(shape) < stats.norm.ppf(_MISSING)] = np.nan
    return Planted(X, sigma**-2, scores, components)


def _fitted(model: Any, rng: np.random.Generator, shape: tuple[int, int], **options: float) -> Any:
    data = planted(rng, shape, positive=isinstance(model, WeightedNMF), **options)
    model = clone(model).set_params(random_state=int(rng.integers(2**31)))
    return model.fit(data.X, weights=data.weights), data


def score_coverage(model: Any, rng: np.random.Generator, n_tables: int) -> float:
    """The true scores are the coordinates of the signal on the fitted components."""
    hits = []
    for _ in range(n_tables):
        model, data = _fitted(model, rng, (300, 30))
        signal = (data.scores @ data.components - model.mean_) / model.scale_
        truth = np.linalg.lstsq(model.components_.T, signal.T)[0].T
        scores, std = model.transform(data.X, weights=data.weights, return_std=True)
        hits.append(np.abs(scores - truth) <= stats.norm.ppf((1 + _LEVEL) / 2) * std)
    return float(np.mean(hits))


def _true_components(model: Any, data: Planted) -> Array:
    """In the model's conventions, which the data cannot fix."""
    if not isinstance(model, WeightedNMF):
        basis = np.linalg.qr(data.components.T).Q
        return (basis @ orthogonal_procrustes(basis, model.components_.T)[0]).T
    profiles = data.components * data.scores.mean(axis=0)[:, None]
    cosines = model.components_ @ profiles.T / np.linalg.norm(profiles, axis=1)
    return profiles[linear_sum_assignment(cosines, maximize=True)[1]]


def component_coverage(
    model: Any,
    rng: np.random.Generator,
    n_tables: int,
    n_resamples: int,
    correlation: float = 0.0,
    block: int = 1,
) -> float:
    hits = []
    for _ in range(n_tables):
        model, data = _fitted(
            model, rng, (600 if correlation else 300, 30), correlation=correlation
        )
        result = model.bootstrap(data.X, weights=data.weights, n_resamples=n_resamples, block=block)
        (low, high), truth = result.interval(_LEVEL), _true_components(model, data)
        hits.append((low <= truth) & (truth <= high))
    return float(np.mean(hits))


def _near_level(found: float) -> Finding:
    detail = f"They held {found:.1%}."
    return Finding("distance from 90%", abs(found - _LEVEL), "<=", _MARGIN, detail)


def _scores(name: str, context: Context) -> Finding:
    rng = context.rng(f"bars-scores-{name}")
    return _near_level(score_coverage(MODELS[name], rng, context.count(12, 40)))


def _components(name: str, context: Context) -> Finding:
    rng = context.rng(f"bars-components-{name}")
    counts = context.count(8, 20), context.count(_FEWEST_RESAMPLES, 100)
    return _near_level(component_coverage(MODELS[name], rng, *counts))


def _in_time(name: str, context: Context) -> Finding:
    rng = context.rng(f"bars-blocks-{name}")
    counts = context.count(5, 20), context.count(_FEWEST_RESAMPLES, 100)
    found = component_coverage(MODELS[name], rng, *counts, _CORRELATION, _BLOCK)
    return Finding("share held", found, ">=", _LEAST_IN_TIME)


_STATEMENTS = {
    "scores": (
        _scores,
        "Under steep weights and holes, the 90% intervals of transform hold 86 to 94% of the true "
        "scores.",
    ),
    "components": (
        _components,
        "Under steep weights and holes, the 90% intervals of bootstrap hold 86 to 94% of the true "
        "loadings.",
    ),
    "blocks": (
        _in_time,
        "With rows correlated at 0.8, the 90% intervals of bootstrap(block=20) hold at least 82% "
        "of the true loadings.",
    ),
}
CLAIMS: list[Claim] = [
    Claim(
        f"bars-{kind}-{name}",
        type(model).__name__,
        statement,
        "simulation",
        "observed",
        partial(check, name),
    )
    for kind, (check, statement) in _STATEMENTS.items()
    for name, model in MODELS.items()
]

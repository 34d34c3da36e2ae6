"""The laws' problems as counts or answers, judged by their deviances."""

from typing import Any

import numpy as np
from scipy.special import expit, kl_div

from verification._drawn import log_uniform
from verification._literal import Array
from verification.claims.laws import _draws
from verification.claims.laws._errors import FEW_CELLS, Errors, Gaps
from verification.claims.laws._fits import Fit
from verification.claims.laws._problem import Problem, Rows
from verification.claims.laws._trial import Trial

_MOST_TRIALS = 20
_FARTHEST = 3  # standard deviations of a predictor


def draw(seed: int, estimator: str) -> Problem:
    """The standardised values of a problem become log rates or log odds.

    Their noise makes the counts vary more than Poisson's. Weights become numbers of trials.
    """
    plain, rng = _draws.draw(seed, "RiemannianWLRA"), np.random.default_rng([seed, 2])
    loss = "logistic" if estimator != "WeightedNMF" and seed % 2 else "poisson"
    size = rng.uniform(0.3, 1.0) if loss == "poisson" else rng.uniform(0.5, 2.5)
    level = rng.choice([-1, 0, 2, 4] if loss == "poisson" else [-2, 0, 0])
    center, levels = np.median(plain.train.values, axis=0), rng.normal(level, 1, len(plain.spread))
    most = 1 if plain.train.weights is None else log_uniform(rng, 2, _MOST_TRIALS)

    def counted(rows: Rows) -> Rows:
        scores = np.clip((rows.values - center) / plain.spread, -_FARTHEST, _FARTHEST)
        trials = rng.integers(1, int(most) + 1, scores.shape)
        if loss == "poisson":
            events = rng.poisson(trials * np.exp(levels + size * scores))
        else:
            events = rng.binomial(trials, expit(levels + size * scores))
        return Rows(events / trials, rows.seen, None if most == 1 else trials.astype(float))

    train, new = counted(plain.train), counted(plain.new)
    values = np.vstack([train.values, new.values])
    spread = np.maximum(values.std(axis=0), len(values) ** -0.5)  # that of a single event
    kind = {name: plain.kind[name] for name in ("shape", "signal", "gaps", "lines", "holes")}
    kind |= {"weights": "none" if most == 1 else "trials", "loss": loss, "level": str(level)}
    rank = min(plain.rank + (estimator == "WeightedNMF"), min(train.values.shape) - 1)
    return Problem(train, new, spread, rank, kind)


class Deviances(Gaps):
    """Those in the gaps. The plain mean of a column counts half a success more, as Jeffreys's."""

    def __init__(self, problem: Problem, rows: Rows) -> None:
        train, self._is_share = problem.train, problem.kind["loss"] == "logistic"
        self.values, self.cells = rows.values, ~rows.seen & train.seen.any(axis=0)
        self._weights, trials = self.cells * rows.W, train.W * train.seen
        means = (np.sum(trials * train.values, axis=0) + 1 / 2) / (trials.sum(axis=0) + 1)
        self.plain = np.broadcast_to(means, rows.values.shape)
        # The plain mean of a complete column of zeros. Less would make one event infinitely bad.
        self._least = 1 / 2 / (train.W.sum(axis=0) + 1)
        self._unit = self._by_rows(self._deviances(self.plain)).sum()
        if self.cells.sum() < FEW_CELLS:  # a cell's deviance is about one
            self._unit = max(self._unit, self.cells.sum())

    def errors(self, answer: Array) -> Errors:
        return Errors(self._by_rows(self._deviances(answer)) / self._unit, self.power)

    def distance(self, first: Array, second: Array) -> float:
        """Hellinger's, which is the root of a deviance where they are close."""
        pairs = zip(self._outcomes(first), self._outcomes(second), strict=True)
        squares = sum(4 * (np.sqrt(ours) - np.sqrt(theirs)) ** 2 for ours, theirs in pairs)
        return Errors(self._by_rows(squares) / self._unit, self.power).ratio

    def _outcomes(self, means: Array) -> list[Array]:
        return [np.maximum(each, self._least) for each in (means, 1 - means)[: 1 + self._is_share]]

    def _deviances(self, means: Array) -> Array:
        pairs = zip((self.values, 1 - self.values), self._outcomes(means), strict=False)
        return 2 * np.sum([kl_div(*pair) for pair in pairs], axis=0)

    def _by_rows(self, terms: Any) -> Array:
        terms = self._weights * np.where(self.cells, terms, 0)
        return terms.sum(axis=1)[self.cells.any(axis=1)]


class CountedFit(Fit):
    def served(self, rows: Rows) -> Array:
        return np.asarray(self.call("reconstruct", rows))


class CountedTrial(Trial):
    def __init__(self, estimator: str, problem: Problem) -> None:
        super().__init__(estimator, problem)
        self.has_offsets = False  # none that could follow a shift of the values

    @classmethod
    def drawn(cls, seed: int, estimator: str) -> Trial:
        return cls(estimator, draw(seed, estimator))

    def fit(self, problem: Problem, form: str = "array", **settings: Any) -> Fit:
        return CountedFit(self.estimator, problem, form, loss=problem.kind["loss"], **settings)

    def gaps_of(self, rows: Rows) -> Gaps:
        return Deviances(self.problem, rows)

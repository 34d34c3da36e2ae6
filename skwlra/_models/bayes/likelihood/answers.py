"""Yes/no answers, and shares whose weights are the numbers of trials."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import betaln, expit

from skwlra._data.entries import Entries
from skwlra._models.bayes.likelihood.binomial import Trials, normal_nodes
from skwlra._models.bayes.likelihood.linked import Linked
from skwlra._optim.losses import LIKELIHOODS
from skwlra._utils.typing import Array

# The log odds of a row without entries may have a deviation of ten. The nodes are then 4.5 apart,
# and a probability is right to 0.005.
_NODES = 48


@dataclass(frozen=True)
class Answers(Linked):
    loss = LIKELIHOODS["logistic"]

    @classmethod
    def first(cls, means: Array, weights: Array, variance: float, *, common: bool) -> Self:
        return cls()

    def trials(self, entries: Entries, weights: Array) -> Trials:
        shares = entries.values.astype(np.float64, copy=False)
        return Trials(weights * shares, weights * (1 - shares), np.zeros(entries.size))

    def constant(self, trials: Trials) -> float:
        mixed = np.flatnonzero(trials.successes * trials.failures)
        successes, failures, _ = trials.take(mixed)
        return -float(np.sum(betaln(successes + 1, failures + 1) + np.log1p(successes + failures)))

    def observed(self, means: Array, variances: Array, columns: Array) -> Array:
        centers, deviations = -np.abs(means), np.sqrt(variances)
        medians, (moves, squares, noises) = expit(centers), np.zeros((3, *means.shape))
        for point, mass in normal_nodes(_NODES):
            chances = expit(centers + point * deviations)  # of the rarer answer
            moves += mass * (chances - medians)
            squares += mass * (chances - medians) ** 2
            noises += mass * chances * (1 - chances)
        chances = np.where(means > 0, 1 - medians - moves, medians + moves)
        return np.stack([chances, np.maximum(squares - moves**2, 0.0), noises])

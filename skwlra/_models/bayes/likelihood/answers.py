"""Yes/no answers, and shares whose weights are the numbers of trials."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import betaln, expit

from skwlra._data.entries import Entries
from skwlra._models.bayes.likelihood.binomial import Trials, at_nodes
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
        centers, deviations = -np.abs(means).ravel(), np.sqrt(variances).ravel()
        medians, (moves, squares, noises) = expit(centers), np.zeros((3, means.size))
        for span, nodes, _, masses in at_nodes(_NODES, centers, deviations):
            chances = expit(nodes)  # of the rarer answer
            changes = chances - medians[span]
            moves[span], squares[span] = masses @ changes, masses @ changes**2
            noises[span] = masses @ (chances * (1 - chances))
        chances = np.where(means.ravel() > 0, 1 - medians - moves, medians + moves)
        found = np.stack([chances, np.maximum(squares - moves**2, 0.0), noises])
        return found.reshape(3, *means.shape)

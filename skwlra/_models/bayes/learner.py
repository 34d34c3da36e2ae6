"""Quick posteriors for the imputer, without factors and without calibrated error bars."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from skwlra._data.source import Source
from skwlra._models.bayes.ascent import at_rank, maximize_elbo
from skwlra._models.bayes.data import Data, prepare
from skwlra._models.bayes.forms import with_forms_apart
from skwlra._models.bayes.linked.data import prepare_linked
from skwlra._models.bayes.linked.posterior import LinkedPosterior, restored
from skwlra._models.bayes.memory import most_rank
from skwlra._models.bayes.posterior import Posterior
from skwlra._models.bayes.summary import posterior_of
from skwlra._optim.monitor import Monitor
from skwlra._utils.progress_bar import ProgressBar


@dataclass(frozen=True)
class BayesLearner:
    """The `Learner` of a `BayesianWLRA`, whose parameters these are."""

    center: str | None
    noise: str
    is_robust: bool
    holes_are_random: bool
    max_iter: int
    tol: float

    def fit(
        self, source: Source, most_rank: int, max_iter: int, tol: float, *, related: bool
    ) -> Posterior:
        data = prepare(source, "columns", "auto", related=related)
        return quick_posterior(data, most_rank, Monitor(max_iter, tol)).trusting(source)

    def fit_logistic(self, source: Source, most_rank: int, tol: float) -> Posterior:
        return quick_posterior(_answers(source), most_rank, Monitor(self.max_iter, tol))

    def refit(self, like: Any, source: Source, tol: float) -> Posterior:
        if isinstance(like, LinkedPosterior):
            data = _answers(source)
        else:
            data = prepare(source, self.center, self.noise, robust=self.is_robust, related=False)
        monitor = Monitor(self.max_iter, max(self.tol, tol))
        return posterior_of(data, at_rank(data, like.rank, monitor, np.random.default_rng(0)))

    def restored(self, state: dict[str, Any]) -> Posterior:
        return restored(state)


def _answers(source: Source) -> Data:
    return prepare_linked(source, "logistic", "columns", "auto", (None, None))


def quick_posterior(data: Data, rank: int, monitor: Monitor) -> Posterior:
    state = maximize_elbo(data, rank, monitor, np.random.default_rng(0), ProgressBar(0))
    return posterior_of(data, with_forms_apart(data, state, most_rank(None, data.rows))[0])

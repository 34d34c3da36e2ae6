"""A quick posterior for other estimators, without factors and without calibrated error bars."""

import numpy as np

from skwlra._data.source import Source
from skwlra._models.bayes.ascent import ascend
from skwlra._models.bayes.conclusion import posterior_of
from skwlra._models.bayes.data import prepare
from skwlra._models.bayes.posterior import Posterior
from skwlra._optim.monitor import Monitor
from skwlra._utils.progress_bar import ProgressBar

_MAX_ITER, _TOL = 100, 1e-3


def rough_posterior(
    source: Source,
    center: str | None,
    most_rank: int,
    rng: np.random.Generator,
    max_iter: int = _MAX_ITER,
    tol: float = _TOL,
    noise: str = "auto",
    *,
    robust: bool = False,
) -> Posterior:
    data = prepare(source, center, noise, robust=robust)
    return posterior_of(data, ascend(data, most_rank, Monitor(max_iter, tol), rng, ProgressBar(0)))

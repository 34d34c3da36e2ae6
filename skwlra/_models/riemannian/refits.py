"""Refitting a Riemannian model to resampled rows."""

from dataclasses import replace

import numpy as np

from skwlra._base.aligned_axes import Axes
from skwlra._data.source import Source
from skwlra._models.riemannian.fit import fit
from skwlra._models.riemannian.settings import Settings
from skwlra._models.riemannian.starter import Earlier
from skwlra._utils.progress_bar import ProgressBar
from skwlra._utils.typing import Array

# The parameters that only say how the optimum is reached.
QUICKEST = {
    **dict.fromkeys(("polish", "kappa", "alpha", "batch_size"), "auto"),
    **{"solver": "adaptive", "n_init": 1, "warm_start": False},
}
# From the model, a refit has about rank / n_rows of the loss to gain. To stop with this share of
# that left is to stop √share, or 3%, short of the whole move.
_SHARE_LEFT = 1e-3


def refit(
    settings: Settings, earlier: Earlier, sample: Source, _: Array, rng: np.random.Generator
) -> Axes:
    tol = min(settings.tol, _SHARE_LEFT * settings.rank / sample.shape[0])
    result = fit(sample, replace(settings, tol=tol), earlier, rng, ProgressBar(0))
    factors = result.factors
    return Axes(factors.model.components, factors.singular_values, result.run.progress.converged)

"""The posterior deviations of rows' scores."""

import numpy as np

from skwlra._backend.gaussians import triangle
from skwlra._data.source import Source
from skwlra._models.bayes.error_bars import Calibration
from skwlra._models.bayes.posterior import Posterior
from skwlra._utils.typing import Array


def score_errors(
    posterior: Posterior, inactive: Array, part: Source, weight_unit: float | Array
) -> Array:
    """For rows in memory, scaled as hidden entries have scaled the variance of the signal.

    A component that no unknown feeds has the error that `inactive` gives it.
    """
    lengths = np.abs(posterior.to_scores).max(axis=0, initial=0.0)
    shares = posterior.to_scores / np.where(lengths > 0, lengths, 1.0)  # whose squares are finite
    first, second, repeats = triangle(len(shares))
    pairs = repeats[:, None] * shares[first] * shares[second]
    variances = np.maximum(posterior.rows(part, weight_unit).covariances @ pairs, 0.0)
    ceilings = posterior.row_variances @ shares**2
    variances = Calibration(*posterior.calibration).of_signal(variances, ceilings)
    return np.where(lengths > 0, np.sqrt(variances) * lengths, inactive).astype(part.dtype)


def undetected_sizes(posterior: Posterior, components: Array, n_rows: int) -> Array:
    """How large the scores along each component could be without the fit's noticing them.

    A direction stands out once its variance is √(n_columns / n_rows) times the noise's (Baik, Ben
    Arous and Péché, Annals of Probability 33, 2005). Any row offset is last, and gets zero.
    """
    n_columns = len(posterior.scale)
    noises = np.sqrt(posterior.noise_variances(np.arange(n_columns), None)) * posterior.scale
    sizes = np.hypot.reduce(components * noises, axis=1, initial=0.0) * (n_columns / n_rows) ** 0.25
    return np.append(sizes, [0.0] * posterior.row_offsets)

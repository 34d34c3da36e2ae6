"""The spread of the true scores, from the sums that a fit keeps."""

import numpy as np

from skwlra._backend.cells import standardized
from skwlra._backend.kernels.linked import EXACT
from skwlra._backend.linked_regression import row_variances
from skwlra._backend.regression import Regression
from skwlra._data.entries import Entries
from skwlra._models.riemannian.noise import entry_noise, fitted_noise, whole_variance
from skwlra._models.riemannian.stream import Stream
from skwlra._optim.losses import Likelihood, Poisson
from skwlra._prediction.ridge_rows import RidgeModel
from skwlra._prediction.score_errors import ScoreErrors
from skwlra._utils.typing import Array


class RateErrors(ScoreErrors):
    """For counts with the variance noise·(μ + φ·μ²) / w, as negative binomial ones have.

    The largest rates then have the most excess, and they also count most in the scores. Each row's
    φ makes its variances add up to its squared residuals, each over one less its leverage
    (MacKinnon and White, Journal of Econometrics 29, 1985).
    """

    def _working(
        self, entries: Entries, regression: Regression, scores: Array
    ) -> tuple[Array, Array]:
        precisions, slopes = super()._working(entries, regression, scores)
        weights, tiny = standardized(entries, regression.scaling)[1], np.finfo(float).tiny
        rates = precisions / (weights + tiny)
        ridge = self.noise / self.spreads**2
        left = 1 - precisions * row_variances(entries, precisions, regression.design, ridge)
        excess = entries.row_sums(slopes**2 / self.noise / np.maximum(left, EXACT) - precisions)
        dispersions = np.maximum(excess, 0.0) / (entries.row_sums(precisions * rates) + tiny)
        factors = 1 + entries.by_entry(dispersions) * rates
        return precisions / factors, slopes / factors


def _useful_masses(model: RidgeModel, stream: Stream) -> Array:
    """A few heavy entries cannot fix all of a column's k + 1 unknowns.

    Its precision m solves m = Σ w / (1 + (k + 1)·w / m), and this is the solution to first order.
    """
    masses, squares = stream.masses
    ratios = np.divide(squares, masses**2, out=np.zeros(len(masses)), where=masses**2 > 0)
    return masses / (1 + (len(model.ridge) + 1) * ratios)


def _unshrunk_variances(model: RidgeModel, stream: Stream, singular_values: Array) -> Array:
    """Those that the scores would have without a penalty.

    A typical row's regression has the matrix density·I + ridge, which shrinks its scores. A
    component that the nuclear penalty removed may have been as large as lam / density.
    """
    sizes, kept = singular_values.astype(np.float64) / model.unit, np.isfinite(model.ridge)
    sizes += np.where(kept, sizes * np.where(kept, model.ridge, 0.0), stream.lam) / stream.density
    return sizes**2 / stream.n_filled_rows


def signal_variances(
    model: RidgeModel, stream: Stream, singular_values: Array, noise: float
) -> Array:
    """Of the components, less the `noise`. Both are in the units of `explained_variance_`.

    A strong penalty leaves signal in the noise, which must not count twice.
    """
    per_row = model.unit**2 / max(stream.n_rows - 1, 1)
    unshrunk = _unshrunk_variances(model, stream, singular_values)
    shrunk = np.maximum((singular_values.astype(np.float64) / model.unit) ** 2 * per_row - noise, 0)
    whole = np.maximum(unshrunk * stream.n_rows * per_row - noise / stream.density, 0.0)
    taken = np.maximum(whole - shrunk, 0.0) * np.isfinite(model.ridge)
    explained = whole_variance(model, stream) - entry_noise(model, stream)
    room = max(explained * len(model.mean) * stream.n_rows * per_row - shrunk.sum(), 0.0)
    return shrunk + taken * (1.0 if taken.sum() <= room else room / taken.sum())


def score_errors(model: RidgeModel, stream: Stream, singular_values: Array) -> ScoreErrors:
    noise, offset_noise = fitted_noise(model, stream), whole_variance(model, stream)
    if isinstance(model.loss, Likelihood):
        # A weight counts observations. Only counts can show that they vary more than they should.
        offset_noise = float(np.mean(model.weight_factors))
        noise = max(offset_noise, noise * isinstance(model.loss, Poisson))
    variances = _unshrunk_variances(model, stream, singular_values)
    # No fit can rule out a component that is smaller than the noise of its scores.
    variances = np.maximum(variances, noise / stream.density)
    if model.row_ridge is not None:  # which is the noise over the offsets' variance
        variances = np.append(stream.offset_variance or offset_noise / model.row_ridge, variances)
    kind = RateErrors if isinstance(model.loss, Poisson) else ScoreErrors
    return kind(model, noise, np.sqrt(variances), _useful_masses(model, stream))

"""The variance of √w·r in the solvers' units, from the sums that a fit keeps."""

import numpy as np

from skwlra._models.riemannian.stream import Stream
from skwlra._prediction.ridge_rows import RidgeModel
from skwlra._robust.scale import rounding_variance
from skwlra._utils.typing import Array


def whole_variance(model: RidgeModel, stream: Stream) -> float:
    """About the offsets alone. Constant data leaves only its rounding."""
    return max(stream.losses[0] / stream.n_observed, np.finfo(model.components.dtype).eps ** 2)


def _row_degrees(model: RidgeModel, stream: Stream) -> float:
    """The rows' Σ tr (I − H)², for their hat matrices H (Cleveland and Devlin, JASA 83, 1988).

    The loss is that many times the noise, plus any bias. In the limit of many random components, a
    row of c entries among n has tr H = t = Σ d / (d + ridge), where d = (c − t) / (n − t). The
    derivative of that by the ridge gives tr H².
    """
    size, n_columns = model.loadings.width, len(model.mean)
    ridge = np.append(model.ridge, model.row_ridge or 0.0)[:size]
    d = np.geomspace(np.finfo(np.float32).eps, 1.0, 200)
    mean_weight = stream.masses[0].sum() / stream.n_observed
    leverages = 1 / (1 + ridge / (mean_weight * d[:, None]))
    traces, slopes = leverages.sum(axis=1), np.vecdot(leverages, 1 - leverages)
    left = d * (n_columns - traces)
    degrees = left * (left - d * slopes) / np.maximum(left + (1 - d) * slopes, np.finfo(float).tiny)
    lengths = np.arange(n_columns + 1)
    spare = np.interp(lengths, traces + left, degrees, left=0.0) - (lengths - size)
    return stream.n_observed - stream.n_rows * size + float(np.sum(stream.rows_by_count * spare))


def _column_unknowns(model: RidgeModel, stream: Stream, ridge: Array | float = 0.0) -> float:
    """Under a `ridge`, a loading counts by the share of it that a typical column keeps."""
    rank, n_columns = len(model.ridge), int(np.count_nonzero(stream.masses[0]))
    kept = np.sum(np.ones(rank) / (1 + ridge / stream.density))
    return float((n_columns - rank) * (kept + (stream.settings["center"] is not None)))


def _variance(model: RidgeModel, stream: Stream, degrees: float) -> float:
    """Where the model has used up the entries, the noise may be all of the data's variance."""
    if model.loss.is_robust:
        return model.loss.scale**2
    loss = max(stream.losses[0] - stream.losses[1:].sum(), 0.0)
    whole = whole_variance(model, stream)
    return min(loss / degrees, whole) if degrees >= 1 else whole


def entry_noise(model: RidgeModel, stream: Stream) -> float:
    """With the components taken as known, as in PCA, unless they could fit all that rows leave."""
    degrees = _row_degrees(model, stream)
    is_measured = degrees + 1 > _column_unknowns(model, stream, model.ridge)
    return _variance(model, stream, degrees * is_measured)


def residual_noise(model: RidgeModel, stream: Stream) -> float:
    """The same, but never zero. PCA's is, where the components just span the training rows."""
    if stream.n_rows <= np.isfinite(model.ridge).sum() + (stream.settings["center"] is not None):
        return whole_variance(model, stream)
    return max(entry_noise(model, stream), rounding_variance(model.components.dtype))


def fitted_noise(model: RidgeModel, stream: Stream) -> float:
    """The loss over ν − 2, which is the variance of Student's t with ν degrees of freedom."""
    whole = whole_variance(model, stream)
    if (left := _row_degrees(model, stream) - _column_unknowns(model, stream) - 2) < 1:
        return whole
    # The difference of the losses is no more exact than this.
    return max(_variance(model, stream, left), np.finfo(model.components.dtype).eps * whole)

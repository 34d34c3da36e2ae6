"""The variance of √w·r in the solvers' units, from the sums that a fit keeps."""

import numpy as np

from skwlra._models.riemannian.stream import Stream
from skwlra._prediction.ridge_rows import RidgeModel
from skwlra._robust.scale import rounding_variance


def whole_variance(model: RidgeModel, stream: Stream) -> float:
    """About the offsets alone. Constant data leaves only its rounding."""
    return max(stream.losses[0] / stream.n_observed, np.finfo(model.components.dtype).eps ** 2)


def _row_degrees(model: RidgeModel, stream: Stream) -> float:
    """The entries, less the traces of their rows' hat matrices.

    A row of c entries among n has the trace t = Σ d / (d + ridge), where d = (c − t) / (n − t).
    That is its limit for many random components, by the product rule of free probability. So it
    is less than the rank in a short row, and under a penalty.
    """
    ridge = np.append(model.ridge, model.row_ridge or 0.0)
    size, n_columns = model.loadings.width, len(model.mean)
    mean_weight = stream.masses[0].sum() / stream.n_observed
    shares = np.geomspace(np.finfo(np.float32).eps, 1.0, 200)
    unfitted = np.sum(1 - 1 / (1 + ridge / (mean_weight * shares[:, None])), axis=1)
    lengths, traces = np.arange(n_columns + 1), size - unfitted
    degrees = shares * (n_columns - traces)
    spare = np.interp(lengths, traces + degrees, degrees, left=0.0) - (lengths - size)
    return stream.n_observed - stream.n_rows * size + float(np.sum(stream.rows_by_count * spare))


def _variance(model: RidgeModel, stream: Stream, degrees: float) -> float:
    """Where the model has used up the entries, the noise may be all of the data's variance."""
    if model.loss.is_robust:
        return model.loss.scale**2
    loss, whole = (
        max(stream.losses[0] - stream.losses[1:].sum(), 0.0),
        whole_variance(model, stream),
    )
    return min(loss / degrees, whole) if degrees >= 1 else whole


def entry_noise(model: RidgeModel, stream: Stream) -> float:
    """That of the training rows, with the components taken as known, as in PCA."""
    return _variance(model, stream, _row_degrees(model, stream))


def residual_noise(model: RidgeModel, stream: Stream) -> float:
    """The same for any rows. Components that span the training rows say nothing of it."""
    if stream.n_rows <= np.isfinite(model.ridge).sum() + (stream.settings["center"] is not None):
        return whole_variance(model, stream)
    return max(entry_noise(model, stream), rounding_variance(model.components.dtype))


def fitted_noise(model: RidgeModel, stream: Stream) -> float:
    """The loss over ν − 2, which is the variance of Student's t with ν degrees of freedom."""
    rank, n_columns = len(model.ridge), int(np.count_nonzero(stream.masses[0]))
    unknowns = (n_columns - rank) * (rank + (stream.settings["center"] is not None))
    whole, left = whole_variance(model, stream), _row_degrees(model, stream) - unknowns - 2
    if left < 1:
        return whole
    # The difference of the losses is no more exact than this.
    return max(_variance(model, stream, left), np.finfo(model.components.dtype).eps * whole)

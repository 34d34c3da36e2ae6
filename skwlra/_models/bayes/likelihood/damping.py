"""Shortening the columns' steps, where sites describe the likelihood only near the last fit."""

import numpy as np

from skwlra._backend.gaussians import Gaussians, pack, spans, triangle, unpack
from skwlra._backend.uncertain_regression import Solved
from skwlra._models.bayes.prior import Prior
from skwlra._utils.typing import Array


def damped(before: Gaussians, after: Gaussians, design: Prior, n_rows: int) -> Solved:
    """Part of the way to `after`, for `n_rows` rows whose `design` multiplies the unknowns.

    A curvature changes by at most a factor of e for each unit of the predictor. So if a Newton step
    moves none by more than δ, a share log(1 + δ) / δ of it is sure to gain (Sun and Tran-Dinh,
    Mathematical Programming 178, 2019). A variance v acts like a move of v / 2, and its own
    iteration overshoots by up to that factor, which a share 1 / (1 + v / 2) undoes.
    """
    size, moves = after.size, after.means - before.means
    moments = design.covariance + np.outer(design.mean, design.mean)
    packed = pack(moments) * triangle(size)[2]
    old, new = before.covariances @ packed, after.covariances @ packed
    # The greatest of n normal values is about √(2·log n) deviations.
    squares = 2 * np.log1p(n_rows) * np.abs(np.sum((moves @ moments) * moves, axis=1))
    farthest = np.sqrt(squares) + np.maximum(new - old, 0.0) / 2 + np.finfo(float).tiny
    shares = np.minimum(np.log1p(farthest) / farthest, 1 / (1 + old / 2))[:, None]
    covariances = (1 - shares) * before.covariances + shares * after.covariances
    lines = Gaussians(before.means + shares * moves, covariances)
    return Solved(lines, _log_determinants(lines))


def _log_determinants(lines: Gaussians) -> Array:
    parts = (lines.covariances[span] for span in spans(len(lines.means), lines.size**2))
    return np.concatenate([np.linalg.slogdet(unpack(part, lines.size))[1] for part in parts])

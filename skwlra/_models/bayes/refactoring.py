"""Fewer components and more noise for the same covariance of the columns.

With many rows, spare components can stand in for any share of the columns' own noise at nearly
the same bound. Sweeps would take for ever to remove them, and none can be dropped alone, since
each cancels what the others add between columns. A factor analysis of the model's covariance
removes them together, without a pass over the data.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from skwlra._backend.gaussians import Gaussians
from skwlra._models.bayes.components import keep_components, reliabilities, white_loadings
from skwlra._models.bayes.data import Data
from skwlra._models.bayes.sweep import State
from skwlra._utils.typing import Array

# A component of this reliability is no noise in disguise.
_SURE = 0.99
_MOST_STEPS = 300


def refactorings(data: Data, state: State, most_loss: float) -> Iterator[State]:
    """States of lower rank that should lose at most so much log likelihood, the lowest first."""
    if data.noise == "fixed":
        return
    (m, n), rank = data.rows.shape, state.rank
    loadings = white_loadings(state)
    roots = np.sqrt(state.noise.precisions)[:, None]
    pairs = data.rows.size**2 / (m * n**2)  # how many rows hold two given columns
    for kept in range(int(np.sum(reliabilities(state) > _SURE)), rank):
        if found := _factor_analysis(loadings * roots, kept, most_loss / pairs):
            fewer, new = keep_components(data, state, kept), found[0] / roots
            # Turned towards the old loadings, for which the covariances and the prior were made.
            left, _, right = np.linalg.svd(new.T @ fewer.columns.means[:, :kept])
            means = np.hstack([new @ left @ right, fewer.columns.means[:, kept:]])
            noise = replace(state.noise, precisions=state.noise.precisions / found[1])
            yield replace(fewer, columns=Gaussians(means, fewer.columns.covariances), noise=noise)


def _factor_analysis(loadings: Array, kept: int, allowed: float) -> tuple[Array, Array] | None:
    """Loadings and noise variances within a KL divergence of `allowed` of C = I + L·Lᵀ, if any."""
    basis, values, _ = np.linalg.svd(loadings, full_matrices=False)
    variances, log_determinant = 1 + np.sum(loadings**2, axis=1), np.log1p(values**2).sum()
    # The start is the most noise there can be: what the other columns cannot predict of each.
    noise = 1 / np.maximum(1 - basis**2 @ (values**2 / (1 + values**2)), 1 / variances)
    divergence, fewer = np.inf, loadings
    for left in range(_MOST_STEPS - 1, -1, -1):
        # C's leading axes in units of the new noise, sought near L and the last step's loadings.
        roots = np.sqrt(noise)[:, None]
        basis = np.linalg.qr(np.hstack([loadings, fewer / roots**2]) / roots).Q
        projected = (loadings / roots).T @ basis
        values, vectors = np.linalg.eigh(projected.T @ projected + (basis.T / noise) @ basis)
        excess = np.maximum(values[::-1][:kept] - 1, 1e-6)
        fewer = roots * (basis @ vectors[:, ::-1][:, :kept]) * np.sqrt(excess)
        total = np.sum(np.log(noise) + variances / noise - 1) + np.sum(np.log1p(excess) - excess)
        before, divergence = divergence, (total - log_determinant) / 2
        noise = np.maximum(variances - np.sum(fewer**2, axis=1), 1.0)
        gain = before - divergence
        if not left or (divergence - allowed > left * gain) or gain < allowed / _MOST_STEPS:
            break
    return (fewer, noise) if divergence <= allowed else None

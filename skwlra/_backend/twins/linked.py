"""Each row's generalised linear regression by Newton's method, and what it adds to the columns."""

from typing import Any

import numpy as np

from skwlra._backend.gaussians import triangle, unpack
from skwlra._backend.kernels.linked import CUBIC, EXACT, HOPELESS, SAFE_MOVE
from skwlra._data.scaling import WEIGHT, make_scaling
from skwlra._data.source import Block
from skwlra._data.twins import read_rows
from skwlra._utils.typing import Array


def pairs(lines: Array) -> Array:
    """Each line's packed outer product with itself."""
    rows, columns, _ = triangle(lines.shape[1])
    return lines[:, rows] * lines[:, columns]


def inverses(grams: Array, ridge: Array) -> Array:
    """Of packed curvatures, which are raised above rounding noise."""
    systems = unpack(grams, len(ridge))
    noise = len(ridge) * np.finfo(float).eps * np.einsum("iaa->i", systems) + EXACT
    return np.linalg.inv(systems + np.eye(len(ridge)) * (ridge + noise[:, None, None]))


def _read(regression: Any, block: Block) -> tuple[Array, Array]:
    factors = regression.scaling[:, WEIGHT]
    y, w = read_rows(block.entries.arrays, block.rows, make_scaling(0.0, 1.0, factors))
    if not regression.with_zeros:
        return y, w
    w = np.tile(factors, (len(y), 1))
    if block.hidden is not None:
        w.ravel()[block.hidden.keys()] = 0
    return y, w


def truncated(regression: Any, block: Block, scores: Array) -> Array:
    (y, w), family = _read(regression, block), regression.family
    terms = np.pad(scores.T[:, :, None] * regression.design.T[:, None], ((1, 0), (0, 0), (0, 0)))
    predictors = np.minimum(terms.cumsum(axis=0) + regression.offsets, family.largest)
    return 2 * np.sum(w * (family.moments(predictors)[0] - y * predictors), axis=(1, 2))


def solve(regression: Any, block: Block, guess: Array, request: Any) -> tuple[Array, ...]:
    design, ridge, family = regression.design, regression.ridge, regression.family
    (y, w), z, slack = _read(regression, block), guess.astype(np.float64), request.slack

    def at(z: Array) -> tuple[Array, Array, Array]:
        predictors = np.minimum(z @ design.T + regression.offsets, family.largest)
        cumulants, means, variances = family.moments(predictors)
        return 2 * np.sum(w * (cumulants - y * predictors), axis=1), means, w * variances

    losses, means, curvatures = at(z)
    if request.most_steps and (hopeless := ~(losses < HOPELESS)).any():
        z[hopeless] = 0
        losses, means, curvatures = at(z)
    going, last = np.ones(len(z), bool), np.zeros(z.shape)  # the step that is only modelled
    for _ in range(request.most_steps):
        slopes = w * (y - means) @ design - ridge * z
        steps = np.einsum("iab,ib->ia", inverses(curvatures @ pairs(design), ridge), slopes)
        moves = np.abs(steps @ design.T) * (w > 0)
        longest, cubes = moves.max(axis=1, initial=SAFE_MOVE), np.sum(curvatures * moves**3, axis=1)
        ending = going & (longest <= SAFE_MOVE) & (CUBIC * cubes <= slack)
        last[ending] = steps[ending]
        going &= ~ending & (np.sum(steps * slopes, axis=1) > EXACT)
        if not going.any():
            break
        safe, shares = np.maximum(np.log1p(longest), SAFE_MOVE) / longest, 1.0 * going
        start, most = z, losses + z**2 @ ridge + slack
        while True:
            losses, means, curvatures = at(z := start + shares[:, None] * steps)
            if not (failed := ~(losses + z**2 @ ridge <= most) & (shares > safe)).any():
                break
            shares[failed] = np.maximum(shares / 2, safe)[failed]
    z, moves, residuals = z + last, last @ design.T, w * (y - means)
    losses += np.sum(moves * (curvatures * moves - 2 * residuals), axis=1)
    residuals = residuals - curvatures * moves
    lines, slopes = z, residuals @ design - ridge * z
    if request.row_mass:
        lines = slopes / (1 + curvatures.sum(axis=1, keepdims=True) / request.row_mass)
    lines = np.column_stack([lines, np.ones(len(z))])
    secants = (w * family.secants(y, means)).T @ pairs(
        lines[:, : None if request.with_curvatures else 0]
    )
    return z, losses, slopes, residuals.T @ lines, secants

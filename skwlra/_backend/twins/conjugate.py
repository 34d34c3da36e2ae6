"""The inexact pass. Each row takes the kernel's steps, and stops where it would."""

from typing import Any

import numpy as np

from skwlra._backend.kernels.conjugate import _LEFT_BY_STEP
from skwlra._backend.twins.rows import read, scores_of, sums_of
from skwlra._data.source import Block
from skwlra._utils.typing import Array


def _descend(regression: Any, a: Array, w: Array, scores: Array, inexactness: float) -> Array:
    """Improve the size × count `scores` in place, and say which rows reached their aim.

    Here a and w have a column for each row.
    """
    design, ridge, most_steps = regression.design, regression.ridge[:, None], regression.most_steps
    residuals = a - design @ scores
    weighted, pull = w * residuals, ridge * scores
    slope, inverse = design.T @ weighted - pull, 1 / (design.T**2 @ w + ridge)
    before = value = (weighted * residuals).sum(axis=0) + (pull * scores).sum(axis=0)
    direction = np.zeros_like(scores)
    going, reached = np.ones(len(value), dtype=np.bool_), np.zeros(len(value), dtype=np.bool_)
    for step in range(most_steps):
        preconditioned = inverse * slope
        gain, aim = (preconditioned * slope).sum(axis=0), inexactness * value
        kept, done = gain / before, gain <= (np.maximum(aim, 0.0) if step else 0.0)
        reached |= going & done
        going &= ~done
        if step > 2:  # give up as soon as the present rate would not get there
            going &= gain * kept ** (most_steps - step) <= aim
        if not going.any():
            break
        last = (np.maximum(_LEFT_BY_STEP, kept) if step else _LEFT_BY_STEP) * gain <= aim
        direction = kept * direction + preconditioned
        image = design.T @ (w * (design @ direction)) + ridge * direction
        curvature = (image * direction).sum(axis=0)
        reached |= going & last
        going &= curvature > 0
        rate = gain / curvature
        scores += np.where(going, rate * direction, 0.0)
        going &= ~last
        if not going.any():
            break
        slope -= rate * image
        before, value = gain, value - rate * gain
    return reached


def inexact_sums(
    regression: Any, block: Block, guess: Array, inexactness: float, *, with_totals: bool
) -> tuple[Array, float, Array, Array]:
    (a, w), turned = read(regression, block), np.array(guess.T, np.float64, order="C")
    rest, scores = ~_descend(regression, a.T.copy(), w.T.copy(), turned, inexactness), turned.T
    if rest.any():
        scores[rest] = scores_of(a[rest], w[rest], regression.design, regression.ridge)
    scores = np.ascontiguousarray(scores, regression.dtype)
    loss, products, totals = sums_of(a, w, regression.design, scores)
    return scores, loss, products, totals if with_totals else np.zeros(len(totals))

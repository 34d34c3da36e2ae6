"""Sums over the counts of a row whose rates are μ = z·v. Zeros add nothing to them."""

from typing import Any

import numpy as np
from scipy.special import xlogy

from skwlra._backend.gaussians import pack
from skwlra._data.twins import read_rows
from skwlra._utils.typing import Array


def sum_counts(
    data: Any, rows: Array, scaling: Array, design: Array, scores: Array, least: float, *others: Any
) -> None:
    logs, slopes, grams, columns = others[-1]
    (values, weights), rates = read_rows(data, rows, scaling), np.maximum(scores @ design.T, least)
    counts = weights * values
    ratios = counts / rates
    if len(logs):
        logs[:] = np.sum(xlogy(counts, values / rates) - counts, axis=1)
    if len(slopes):
        slopes[:] = ratios @ design
    if len(grams):  # a packed triangle begins with that of its leading rows
        grams[:] = (ratios / rates) @ pack(design[:, :, None] * design[:, None])[
            :, : grams.shape[1]
        ]
    if len(columns):
        columns += ratios.T @ scores

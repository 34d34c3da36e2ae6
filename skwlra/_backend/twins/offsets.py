"""A light pass that solves for row offsets alone."""

from typing import Any

import numpy as np

from skwlra._data.twins import read_rows
from skwlra._utils.typing import Array


def offset_sweep(
    data: Any,
    rows: Array,
    scaling: Array,
    offset_design: Array,
    ridge: float,
    row_offsets: Array,
    residual_sums: Array,
) -> tuple[float, float]:
    a, w = read_rows(data, rows, scaling)
    masses = w @ offset_design**2
    row_offsets[:] = (w * a) @ offset_design / (masses + ridge)
    residuals = a - np.outer(row_offsets, offset_design)
    residual_sums += np.sum(w * residuals, axis=0)
    return float(np.vdot(w * residuals, residuals)), float(np.sum(masses / (masses + ridge)))

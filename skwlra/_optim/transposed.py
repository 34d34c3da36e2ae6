"""The same objective with the columns solved exactly instead of the rows.

That needs a penalty which is symmetric in P. On a wide matrix, eliminating the longer side leaves
fewer unknowns, each informed by more entries, and the descent takes a fraction of the passes.
"""

from dataclasses import replace

import numpy as np

from skwlra._data.scaling import make_scaling
from skwlra._data.standardization import Standardization, moments_of
from skwlra._data.transposition import transposed_source
from skwlra._optim.objective import Objective
from skwlra._optim.offsets import Offsets
from skwlra._optim.point import Point
from skwlra._optim.start import Start

_DENSE = 0.25


def can_transpose(objective: Objective, rank: int, *, second_order: bool) -> bool:
    """Whether the matrix is wide, and its offsets are ones that the other side can solve for."""
    (n_rows, n_columns), offsets = objective.source.shape, objective.offsets
    if objective.source.is_lazy or offsets.row_ridges or not objective.penalty_type.is_symmetric:
        return False
    # Nearly square ratings gain nothing: their rarely rated items are better damped than solved.
    wide = n_columns > (n_rows if objective.density >= _DENSE or second_order else 2 * n_rows)
    return wide and rank + offsets.fits_columns <= n_rows


def transposed(objective: Objective) -> Objective:
    """Column offsets become a coordinate of each solved row, and an unpenalised one."""
    given, known = objective.source, objective.standardization
    source, ones = transposed_source(given, known.scaling, given.dtype), np.ones(given.shape[0])
    counts, scaling = np.diff(given.entries.indptr).astype(np.float64), make_scaling(0.0, 1.0, ones)
    masses = np.stack([counts, counts])
    if source.is_weighted:
        masses = source.sum(moments_of, scaling)[0][:, 1:3].T
    direction = ones / np.sqrt(len(ones)) if objective.offsets.fits_columns else None
    return replace(
        objective,
        source=source,
        standardization=Standardization(0 * ones, ones, known.unit, scaling, ones, counts, masses),
        offsets=Offsets(False, direction),
    )


def other_side(objective: Objective, point: Point) -> Start:
    """Solve the rows at a point, and return them as a start for the transposed objective."""
    (scores, design), rank = objective.scores(point), point.rank
    offsets = scores[:, :-rank] @ design[0, :-rank]
    triangle = np.linalg.qr(design[:, -rank:]).R
    svd = np.linalg.svd(scores[:, -rank:] @ triangle.T, full_matrices=False)
    return Start(svd.U, svd.S, offsets)

"""The same objective with the columns solved exactly instead of the rows.

Both penalties are symmetric in P. On a wide matrix, eliminating the longer side leaves fewer
unknowns, each informed by more entries, and the descent takes a fraction of the passes.
"""

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from skwlra._blocks import Blocks
from skwlra._entries import Entries
from skwlra._kernels.table import CENTER, FACTOR, WEIGHT, make_table
from skwlra._objective import Objective
from skwlra._offsets import Shrinkage
from skwlra._solvers.start import Start


def can_transpose(objective: Objective, rank: int, *, second_order: bool) -> bool:
    """Whether the matrix is wide, and its offsets are ones that the other side can solve for."""
    n_rows, n_columns = objective.blocks.shape
    dense = 4 * objective.standardization.n_observed >= n_rows * n_columns
    # Nearly square ratings gain nothing: their rarely rated items are better damped than solved.
    wide = n_columns > (n_rows if dense or second_order else 2 * n_rows)
    return wide and objective.shrinkage is None and rank + objective.fits_offsets <= n_rows


def _transposed_entries(entries: Entries, table: np.ndarray) -> Entries:
    """The standardised entries, column by column."""
    index_type = np.int32 if entries.size < 2**31 else np.int64
    positions = np.arange(entries.size, dtype=index_type)
    indptr = entries.indptr.astype(index_type)
    turned = csr_array((positions, entries.indices, indptr), entries.shape).tocsc()
    counts = np.diff(turned.indptr)
    values = np.repeat(table[:, CENTER], counts)
    np.subtract(entries.values[turned.data], values, out=values)
    values *= np.repeat(table[:, FACTOR], counts)
    weights = None
    if entries.weights is not None:
        weights = entries.weights[turned.data] * np.repeat(table[:, WEIGHT], counts)
    values = values.astype(entries.dtype, copy=False)
    return Entries(turned.indptr, turned.indices, values, weights, entries.shape[0])


def transposed(objective: Objective) -> Objective:
    """Column offsets become a coordinate of each solved row, and an unpenalised one."""
    entries = _transposed_entries(objective.blocks.entries, objective.standardization.table)
    size = entries.n_columns
    counts = np.diff(objective.blocks.entries.indptr).astype(np.float64)
    masses = np.stack([counts, counts])
    if entries.weights is not None:
        weights = entries.weights.astype(np.float64, copy=False)
        masses = np.stack([np.bincount(entries.indices, w, size) for w in (weights, weights**2)])
    ones = np.ones(size)
    standardization = replace(
        objective.standardization,
        center=0 * ones,
        scale=ones,
        table=make_table(0.0, 1.0, ones),
        weight_factors=ones,
        mean_weights=ones,
        counts=counts,
        masses=masses,
    )
    return replace(
        objective,
        blocks=Blocks.of(entries, objective.blocks.threads),
        standardization=standardization,
        fits_offsets=False,
        shrinkage=Shrinkage(ones / np.sqrt(size), 0.0, 0.0) if objective.fits_offsets else None,
    )


def other_side(objective: Objective, point: np.ndarray) -> Start:
    """Solve the rows at a point, and return them as a start for the transposed objective."""
    regression, lengths = objective.regression(point)
    rank = len(lengths)
    scores = np.concatenate(list(objective.blocks.map(regression.solve)))
    scores = scores[:, : regression.size].astype(np.float64)
    offsets = np.zeros(len(scores))
    if objective.shrinkage is not None:
        offsets = scores[:, 0] * objective.shrinkage.direction[0]
    triangle = np.linalg.qr(regression.design[:, -rank:]).R
    svd = np.linalg.svd(scores[:, -rank:] @ triangle.T, full_matrices=False)
    return Start(svd.U, svd.S, offsets)

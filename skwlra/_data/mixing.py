"""How well the entries tie all parts of a matrix together."""

import numpy as np
from scipy.sparse import csr_array

from skwlra._data.source import Block, Source
from skwlra._utils.typing import Array

_STEPS = 8


def _walk(block: Block, values: Array) -> tuple[Array]:
    """Average the columns' `values` within each row, and sum those means by column."""
    entries = block.own_entries
    weights = csr_array((entries.new_weights(), entries.indices, entries.indptr), entries.shape)
    masses = weights @ np.ones(len(values))
    return (weights.T @ (weights @ values / np.where(masses > 0, masses, 1.0)),)


def persistence(source: Source) -> float:
    """About the second eigenvalue of a walk from column to row to column, along the weights.

    It is near 0 if gaps are scattered, and near 1 if a band or a few heavy cells trap the walk.
    """
    if source.nonzeros is not None:  # complete and unweighted, so one step reaches every column
        return 0.0
    [masses] = source.sum(_walk, np.ones(source.shape[1]))
    # A seed of its own, since the answer is a fact about the data.
    values, shares = np.random.default_rng(0).normal(size=len(masses)), masses / masses.sum()
    for _ in range(_STEPS):
        values -= shares @ values
        values /= np.sqrt(shares @ values**2) or 1.0
        values = source.sum(_walk, values)[0] / np.where(masses > 0, masses, 1.0)
    return float(np.sqrt(shares @ (values - shares @ values) ** 2))

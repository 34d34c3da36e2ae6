"""The cells of Definition 3.4, drawn at random or named by the user."""

import numpy as np
from numpy.typing import ArrayLike

from skwlra._backend.kernels.entrywise import CellDistribution, pair_slots
from skwlra._data.entries import Entries
from skwlra._utils.typing import Array


def weighted_cells(entries: Entries) -> CellDistribution:
    """The entries of positive weight, with the weights normalised to sum to 1."""
    weights = np.ones(entries.size) if entries.weights is None else entries.weights
    kept = weights > 0
    relative = weights[kept] / weights.max()  # the plain sum may overflow
    return CellDistribution(
        entries.row_indices()[kept],
        entries.indices[kept].astype(np.int64),
        entries.values[kept],
        relative / relative.sum(),
    )


class AliasTable:
    """Draws indices with given probabilities, in O(1) each."""

    def __init__(self, probabilities: Array) -> None:
        self.shares = probabilities * len(probabilities)
        self.aliases = np.arange(len(probabilities))
        pair_slots(self.shares, self.aliases, np.argsort(self.shares >= 1, kind="stable"))

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        # Exactly two numbers a draw, so the sequence does not depend on how it is cut up.
        position, coin = rng.random((count, 2)).T
        slots = (position * len(self.shares)).astype(np.int64)
        return np.where(coin < self.shares[slots], slots, self.aliases[slots])


def locate_samples(
    samples: tuple[ArrayLike, ArrayLike],
    cells: CellDistribution,
    shape: tuple[int, int],
    n_steps: int,
) -> Array:
    """The positions in `cells` of the user's (rows, cols)."""
    try:
        rows, columns = (np.asarray(indices) for indices in samples)
    except (TypeError, ValueError):
        raise ValueError("samples must be a pair (rows, cols) of integer arrays.") from None
    if rows.ndim != 1 or rows.shape != columns.shape or len(rows) < n_steps:
        raise ValueError(
            f"samples must be two 1-D arrays of one length, at least n_steps={n_steps}, "
            f"got shapes {rows.shape} and {columns.shape}."
        )
    for name, indices, size in (("rows", rows, shape[0]), ("cols", columns, shape[1])):
        if indices.size and indices.dtype.kind not in "iu":
            raise ValueError(f"samples must hold integers, but its {name} are {indices.dtype}.")
        if (outside := (indices < 0) | (indices >= size)).any():
            t = outside.argmax()
            raise ValueError(f"samples has {name}[{t}] = {indices[t]}, outside 0 to {size - 1}.")

    available = cells.rows * shape[1] + cells.columns
    wanted = rows.astype(np.int64) * shape[1] + columns.astype(np.int64)
    positions = np.searchsorted(available, wanted).clip(max=len(available) - 1)
    if (absent := available[positions] != wanted).any():
        t = absent.argmax()
        raise ValueError(
            f"samples names cell ({rows[t]}, {columns[t]}) at step {t}, which is missing or has "
            "zero weight. Sample only observed cells."
        )
    return positions

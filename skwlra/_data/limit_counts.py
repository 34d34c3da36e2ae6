"""Counting the cells that hold a limit."""

import numpy as np

from skwlra._data.source import Block, Source
from skwlra._utils.typing import Array


def _counts(block: Block) -> tuple[Array, Array]:
    entries = block.own_entries
    sides = np.zeros(entries.size) if entries.sides is None else entries.sides
    return entries.column_sums(1.0 * (sides < 0)), entries.column_sums(1.0 * (sides > 0))


def limit_counts(source: Source) -> Array:
    """In two rows: how many of each column's values lie below their limits, and how many above."""
    return np.stack(source.sum(_counts)) if source.has_limits else np.zeros((2, source.shape[1]))

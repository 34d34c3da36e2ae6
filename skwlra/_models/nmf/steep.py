"""Weights so steep that alternation would stall on them.

A few very heavy entries lock their rows and columns to each other. So the fit begins with those
weights capped, and raises the caps in stages.
"""

from collections.abc import Iterator

import numpy as np

from skwlra._data.source import Block, Source
from skwlra._robust.weights import levelled, typical_weights
from skwlra._utils.typing import Array

# In geometric means of the column's weights.
_STEEP, _FIRST_CAP, _GROWTH = 1e5, 100.0, 100.0


def _steepest(block: Block, typical: Array) -> float:
    entries = block.own_entries
    return np.max(entries.user_weights() / typical[entries.indices], initial=0.0)


def stages(source: Source) -> Iterator[Source]:
    """The last is the source itself."""
    if source.is_weighted:
        typical, cap = typical_weights(source), _FIRST_CAP
        steepest = max(source.map(_steepest, typical))
        while steepest > _STEEP and cap < steepest:
            yield levelled(source, cap)
            cap *= _GROWTH
    yield source

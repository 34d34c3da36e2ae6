"""The noise of columns whose entries are mostly tied, as zeros and top ratings often are.

The likelihood of such a column has no bound. A few components reproduce its few other entries, or
heavy tails excuse them. Its noise falls to nothing, and it would then dictate every row's scores.
"""

from functools import reduce

import numpy as np

from skwlra._data.source import Block, Source
from skwlra._models.bayes.noise import Noise
from skwlra._robust.scale import sampled_entries
from skwlra._utils.typing import Array

_SIDES = np.array([[-1.0], [1.0]])


def rounding_variances(rows: Source) -> Array:
    """The h²/12 of rounding to each column's least step h, if it has ties (Sheppard, 1898)."""
    entries = sampled_entries(rows).exact()
    order = np.lexsort((entries.values, entries.indices))
    columns, rises = entries.indices[order], np.diff(entries.values[order].astype(np.float64))
    is_inner, steps = np.diff(columns) == 0, np.full(entries.n_columns, np.inf)
    columns, rises = columns[1:][is_inner], rises[is_inner]
    np.minimum.at(steps, columns[rises > 0], rises[rises > 0])
    # Two values may be a constant and a wild one, which show no step.
    n_ties, n_steps = (
        np.bincount(columns[own], None, len(steps)) for own in (rises == 0, rises > 0)
    )
    return np.where((n_ties > n_steps) & (n_steps > 1), steps, 0.0) ** 2 / 12


def _ends(block: Block) -> Array:
    """Each column's greatest of minus its values, and of its values."""
    entries = block.own_entries.exact()
    ends = np.full((2, entries.n_columns), -np.inf)
    for own, values in zip(ends, _SIDES * entries.values, strict=True):
        np.maximum.at(own, entries.indices, values)
    return ends


def _at_ends(block: Block, ends: Array) -> tuple[Array, ...]:
    entries = block.own_entries.exact()
    return tuple(map(entries.column_sums, _SIDES * entries.values == ends[:, entries.indices]))


def tie_counts(rows: Source) -> Array:
    """How many of each column's entries are tied at its least or its greatest value."""
    counts = np.max(rows.sum(_at_ends, reduce(np.maximum, rows.map(_ends))), axis=0)
    return counts * (counts > 1)


def beyond_chance(rows: Source, constant: Array) -> Array:
    """The `constant` columns so long that the others' ties would not give one in the whole table.

    Ratings tie often, and measurements never.
    """
    counts = rows.column_counts
    if constant.all() or not (constant & (counts > 1)).any():
        return np.zeros_like(constant)
    share = tie_counts(rows)[~constant].sum() / counts[~constant].sum()
    return constant & (len(counts) * share ** (counts - 1) < 1)


def tie_doubts(ties: Array, counts: Array) -> Array:
    """The share of each column's variance that may be noise for all that its ties show.

    They confirm any relation that passes through them. So it rests on the other entries, and one
    more of those might be explained by nothing.
    """
    return ties / counts / (counts - ties + 1)


def credible_precisions(noise: Noise, ties: Array, counts: Array, rank: int, sizes: Array) -> Array:
    """The noise's precisions, for columns of these `sizes`.

    A column's offset fits its ties, and its loadings fit any `rank` other entries, so an exact fit
    to no more than those shows nothing. Its noise is then at least what one more entry would give,
    if nothing explained that one.
    """
    too_sure = noise.precisions * sizes**2 > counts + 1
    is_untested = (ties > 0) & (counts - ties <= rank) & (not noise.is_common)
    return np.divide(counts + 1, sizes**2, noise.precisions.copy(), where=too_sure & is_untested)

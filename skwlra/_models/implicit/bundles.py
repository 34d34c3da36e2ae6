"""Columns that are nearly always taken together, as the parts of a bundle are.

Real rows seldom lack just one of them. A fold that hid one would reward a model for completing the
bundle, and no list would ever gain from that.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from skwlra._data.source import Block, Source
from skwlra._models.implicit.confidence import HIDDEN_SHARE
from skwlra._models.implicit.neighbours import co_counts, popular_columns
from skwlra._selection.holdout import spare_last_entries
from skwlra._utils.typing import Array

# Fewer rows with both columns cannot pass the rule of `_labels`.
_LEAST_TOGETHER = round(1 / HIDDEN_SHARE) - 1


def _labels(counts: Source) -> Array:
    """Each column's bundle, or −1.

    Two columns are linked if each lowers the chance that the other is absent to under the share
    that a fold hides. Those chances are by Laplace's rule of succession.
    """
    head, labels = popular_columns(counts), np.full(counts.shape[1], -1)
    head = head[counts.column_counts[head] >= _LEAST_TOGETHER]
    if len(head) < 2:
        return labels
    totals, together = counts.column_counts[head], co_counts(counts, head)
    pairs = np.array(np.nonzero(together > (1 - HIDDEN_SHARE) * totals.astype(together.dtype)))
    alone = (totals[pairs] - together[*pairs] + 1) / (totals[pairs] + 2)
    usual = 1 - totals[pairs[::-1]] / counts.filled_shape[0]
    pairs = pairs[:, np.all(alone < HIDDEN_SHARE * usual, axis=0)]
    links = coo_array((np.ones(pairs.shape[1]), pairs), together.shape)
    found = connected_components(links, directed=False)[1]
    labels[head] = np.where(np.bincount(found)[found] > 1, found, -1)
    return labels


def _in_block(block: Block, labels: Array) -> tuple[int, Array]:
    entries = block.own_entries
    members = np.flatnonzero(labels[entries.indices] >= 0)
    keys = entries.row_indices()[members] * len(labels) + labels[entries.indices[members]]
    _, firsts, which = np.unique(keys, return_index=True, return_inverse=True)
    return entries.size, np.stack([members, members[firsts[which]]])


class Bundles(NamedTuple):
    """The positions of the entries in bundles, and for each the first of its row's bundle."""

    members: Array
    leaders: Array

    @classmethod
    def of(cls, counts: Source) -> "Bundles":
        found, start = [np.empty((2, 0), np.int64)], 0
        if (labels := _labels(counts)).max() >= 0:
            for size, positions in counts.map(_in_block, labels):
                found.append(start + positions)
                start += size
        return cls(*np.hstack(found))

    def whole(self, counts: Source, fold: Array) -> Array:
        """The fold that hides all of a row's bundle, or none of it."""
        if not len(self.members):
            return fold
        followers = self.members[np.isin(self.leaders, fold)]
        return spare_last_entries(counts, np.union1d(np.setdiff1d(fold, self.members), followers))

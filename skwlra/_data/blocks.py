"""The blocks into which a matrix falls without its fullest columns, as a survey's forms do."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from skwlra._data.kernels import link_columns
from skwlra._data.source import Block, Source
from skwlra._utils.typing import Array


class Blocks(NamedTuple):
    """The largest is first."""

    labels: Array  # each column's block, or −1
    heights: Array
    widths: Array

    def column_counts(self, source: Source) -> Array:
        """For each block, the entries that its rows have in every column."""
        return source.sum(_counts_by_block, self.labels, len(self.heights))[0]


def _counts_by_block(block: Block, labels: Array, n_blocks: int) -> tuple[Array]:
    entries, n_columns = block.own_entries, len(labels)
    own = np.full(entries.shape[0], -1)
    np.maximum.at(own, entries.row_indices(), labels[entries.indices])
    keys = entries.by_entry(own + 1) * n_columns + entries.indices
    return (np.bincount(keys, minlength=(n_blocks + 1) * n_columns).reshape(-1, n_columns)[1:],)


def _links(block: Block, counted: Array) -> tuple[Array, Array]:
    """Each column's root in this block, and how many of the block's rows begin in it."""
    entries = block.own_entries
    roots, heights = np.arange(entries.n_columns, dtype=np.int32), np.zeros(entries.n_columns)
    counted = counted.copy()  # which a worker gets read-only, and the kernel would compile again
    link_columns(entries.indptr, entries.indices, counted, roots, heights)
    return roots, heights


def _blocks_of(source: Source, counted: Array, least_height: int) -> Blocks | None:
    """Those of the `counted` columns, if there are several.

    A lone row or column is not a block: it is predicted from the offsets, as it should be.
    """
    n_columns = source.shape[1]
    if source.size == source.shape[0] * n_columns or not counted.any():
        return None
    columns = np.arange(n_columns, dtype=np.int32)
    roots, row_counts, pairs = columns.copy(), np.zeros(n_columns), 2 * np.arange(n_columns + 1)
    for own_roots, counts in source.map(_links, counted):
        links = np.column_stack([columns, own_roots]).ravel()
        pairs.flags.writeable = links.flags.writeable = False  # as the kernel was compiled
        link_columns(pairs, links, counted, roots, np.zeros(n_columns))
        row_counts += counts
        if not np.ptp(roots[counted]):  # further rows cannot part them
            return None
    heights, widths = np.bincount(roots, row_counts), np.bincount(roots)
    found = np.flatnonzero((heights > least_height + 1) & (widths > 1))
    found = found[np.argsort(-heights[found] * widths[found], kind="stable")]
    labels = np.full(n_columns, -1)
    labels[found] = np.arange(len(found))
    return Blocks(labels[roots], heights[found], widths[found]) if len(found) > 1 else None


def blocks_without(source: Source, n_ignored: int, short: int = 0) -> Blocks | None:
    """Those that are left without so many of the fullest columns, if there are several.

    Columns of at most `short` entries are ignored too. A few rows that the ignored columns could
    explain are not a block.
    """
    counted = source.column_counts > short
    counted[np.argsort(-source.column_counts, kind="stable")[:n_ignored]] = False
    return _blocks_of(source, counted, n_ignored)


def _together(block: Block, probes: Array) -> tuple[Array]:
    """How many rows have both a probe and each column."""
    entries = block.own_entries
    mask = csr_array((np.ones(entries.size), entries.indices, entries.indptr), entries.shape)
    return ((mask[:, probes].T.tocsr() @ mask).toarray(),)


def _never_with(source: Source, candidates: Array) -> Array:
    """The columns that never meet one of the 1st, 2nd, 4th, … rarest `candidates`.

    Independent columns that should meet t times never do with a chance of exp(−t). So that has to
    be small beside the number of all pairs.
    """
    (n_rows, n_columns), counts = source.shape, source.column_counts.astype(np.float64)
    order = np.flatnonzero(candidates)[np.argsort(counts[candidates], kind="stable")]
    probes = order[2 ** np.arange(len(order).bit_length()) - 1]
    if not len(probes):
        return candidates
    is_due = np.outer(counts[probes], counts) / n_rows > 2 * np.log(n_columns)
    return np.any(is_due & (source.sum(_together, probes)[0] == 0), axis=0)


def finest_blocks(source: Source, most: int) -> Blocks | None:
    """The most that appear as 0, 1, 2, 4, … up to `most` of the fullest columns are ignored, or as
    all are that meet every other.

    Columns with no more entries than `most` are always ignored.
    """
    ignored = [0, *(2**power for power in range(most.bit_length()))]
    found = [blocks_without(source, count, most) for count in ignored]
    counts = source.column_counts
    apart = _never_with(source, (counts > most) & (counts < source.shape[0])) & (counts > most)
    apart |= _never_with(source, apart) & (counts > most)
    found.append(_blocks_of(source, apart, most))
    return max(filter(None, found), key=lambda blocks: len(blocks.heights), default=None)

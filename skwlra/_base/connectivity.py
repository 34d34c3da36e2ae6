"""The warning for a matrix that falls into blocks which share no row and no column."""

import numpy as np

from skwlra._data.kernels import link_columns
from skwlra._data.source import Block, Source
from skwlra._utils.typing import Array
from skwlra._utils.warn import warn_caller

_MOST_NAMED = 3


def _links(block: Block) -> tuple[Array, Array]:
    """Each column's root in this block, and how many of the block's rows begin in it."""
    entries = block.own_entries
    roots = np.arange(entries.n_columns, dtype=np.int32)
    link_columns(entries.indptr, entries.indices, roots)
    firsts = entries.indices[entries.indptr[:-1][block.lengths > 0]]
    return roots, np.bincount(firsts, minlength=len(roots)).astype(np.int32)


def warn_if_unconnected(source: Source) -> None:
    """A lone row or column is not a block: it is predicted from the offsets, as it should be."""
    n_rows, n_columns = source.shape
    if source.size == n_rows * n_columns:
        return
    columns = np.arange(n_columns, dtype=np.int32)
    roots, row_counts, pairs = columns.copy(), np.zeros(n_columns), 2 * np.arange(n_columns + 1)
    for own_roots, counts in source.map(_links):
        links = np.column_stack([columns, own_roots]).ravel()
        pairs.flags.writeable = links.flags.writeable = False  # as the kernel was compiled
        link_columns(pairs, links, roots)
        row_counts += counts
        if not roots.any():  # all columns are linked, and further rows cannot part them
            return
    heights, widths = np.bincount(roots, row_counts), np.bincount(roots)
    blocks = np.flatnonzero((heights > 1) & (widths > 1))
    if len(blocks) < 2:
        return
    largest = blocks[np.argsort(-heights[blocks] * widths[blocks], kind="stable")][:_MOST_NAMED]
    named = ", ".join(f"{heights[at]:.0f}×{widths[at]} with column {at}" for at in largest)
    warn_caller(
        f"X falls into {len(blocks)} unconnected blocks of rows and columns, which share no entry. "
        f"The largest are {named}. Nothing relates one block's components to another's, so "
        "predictions between blocks, and their intervals, are arbitrary. Fit each block by "
        "itself, or add rows that have entries in several.",
        UserWarning,
    )

"""The warning for a matrix that falls into blocks which too few columns link, or none."""

import numpy as np

from skwlra._data.kernels import link_columns
from skwlra._data.source import Block, Source
from skwlra._utils.typing import Array
from skwlra._utils.warn import warn_caller

_MOST_NAMED = 3


def _links(block: Block, counted: Array) -> tuple[Array, Array]:
    """Each column's root in this block, and how many of the block's rows begin in it."""
    entries = block.own_entries
    if not counted.all():
        entries = entries.at(np.flatnonzero(counted[entries.indices]))
    roots = np.arange(entries.n_columns, dtype=np.int32)
    link_columns(entries.indptr, entries.indices, roots)
    firsts = entries.indices[entries.indptr[:-1][np.diff(entries.indptr) > 0]]
    return roots, np.bincount(firsts, minlength=len(roots)).astype(np.int32)


def _blocks(source: Source, n_ignored: int) -> list[str]:
    """Those that are left without so many of the fullest columns, the largest first.

    A lone row or column is not a block: it is predicted from the offsets, as it should be. Nor are
    a few rows that the ignored columns could explain.
    """
    n_columns = source.shape[1]
    columns, counted = np.arange(n_columns, dtype=np.int32), np.ones(n_columns, bool)
    counted[np.argsort(-source.column_counts, kind="stable")[:n_ignored]] = False
    roots, row_counts, pairs = columns.copy(), np.zeros(n_columns), 2 * np.arange(n_columns + 1)
    linkable = counted & (source.column_counts > 0)
    for own_roots, counts in source.map(_links, counted):
        links = np.column_stack([columns, own_roots]).ravel()
        pairs.flags.writeable = links.flags.writeable = False  # as the kernel was compiled
        link_columns(pairs, links, roots)
        row_counts += counts
        if len(np.unique(roots[linkable])) < 2:  # further rows cannot part them
            return []
    heights, widths = np.bincount(roots, row_counts), np.bincount(roots)
    blocks = np.flatnonzero((heights > n_ignored + 1) & (widths > 1))
    blocks = blocks[np.argsort(-heights[blocks] * widths[blocks], kind="stable")]
    return [f"{heights[at]:.0f}×{widths[at]} with column {at}" for at in blocks]


def warn_if_unconnected(source: Source, rank: int) -> None:
    """Where fewer columns than components link two blocks, one block's components can be turned
    against the other's without changing the fit of any entry. Forms share their fullest columns.
    """
    if source.size == source.shape[0] * source.shape[1]:
        return
    if len(blocks := _blocks(source, 0)) > 1:
        warn_caller(
            f"X falls into {len(blocks)} unconnected blocks of rows and columns, which share no "
            f"entry. The largest are {', '.join(blocks[:_MOST_NAMED])}. Nothing relates one "
            "block's components to another's, so predictions between blocks, and their intervals, "
            "are arbitrary. Fit each block by itself, or add rows that have entries in several.",
            UserWarning,
        )
    elif rank > 1 and len(blocks := _blocks(source, rank - 1)) > 1:
        warn_caller(
            f"X falls into {len(blocks)} blocks of rows and columns that are linked by fewer "
            f"columns than the {rank} components. The largest are "
            f"{', '.join(blocks[:_MOST_NAMED])}. The data does not fix how their components are "
            "related, so predictions between blocks may be worse than the columns' means, and "
            "their intervals too narrow. Add rows that have entries in several blocks.",
            UserWarning,
        )

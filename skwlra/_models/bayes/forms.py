"""Blocks of rows and columns that share too few columns to relate all their components.

Along a direction in which the shared columns do not load, one block's components can be turned
against another's without changing the fit of any entry. A variational fit picks one such turn,
where the posterior is their average. That average has no covariance between the blocks in those
directions. So each block gets its own copy of them, which leaves the fit of its entries as it is.
"""

from dataclasses import replace

import numpy as np

from skwlra._backend.gaussians import Gaussians, triangle
from skwlra._data.blocks import finest_blocks
from skwlra._models.bayes.components import keep_components, with_loadings
from skwlra._models.bayes.data import Data
from skwlra._models.bayes.sweep import State
from skwlra._selection.search import CLEAR
from skwlra._utils.typing import Array


def _unrelated(state: State, shares: Array) -> Array:
    """The directions that a block cannot see in the columns that it has those `shares` of.

    In standard errors, the singular values of s×r loadings that are all noise stay below about
    √s + √r (Davidson and Szarek, 2001). Each stronger direction takes one off both, and the block
    must see its share of what is left clearly.
    """
    rank, columns, shares = state.rank, state.columns.take(shares > 0), shares[shares > 0]
    first, second, _ = triangle(rank)
    variances = columns.covariances[:, np.flatnonzero(first == second)].max(axis=1)
    loadings = columns.means[:, :rank] * np.sqrt(shares / variances)[:, None]
    squares, axes = np.linalg.eigh(loadings.T @ loadings)
    left = np.arange(1, rank + 1)
    edges = np.sqrt(left) + np.sqrt(np.maximum(left + len(shares) - rank, 0))
    limits = CLEAR + edges * np.sqrt(shares.max(initial=0.0))
    return axes[:, np.logical_and.accumulate(squares <= limits**2)]


def _with_own(state: State, members: Array, directions: Array) -> State:
    """The `members` load on new components, in place of some `directions` of the first ones."""
    rank, columns, used = state.rank, state.columns, len(directions)
    moved = columns.means[members, :used] @ directions
    axes = np.linalg.svd(moved, full_matrices=False).Vh @ directions.T
    matrix = np.insert(np.eye(columns.size), [rank] * len(axes), 0.0, axis=0)
    matrix[:used, :used] -= axes.T @ axes
    matrix[rank : rank + len(axes), :used] = axes
    own = columns.take(members).mapped(matrix, np.zeros(len(matrix)))
    wider = with_loadings(state, columns.means[:, :used] @ axes.T * members[:, None])
    means, covariances = wider.columns.means.copy(), wider.columns.covariances.copy()
    means[members], covariances[members] = own.means, own.covariances
    return replace(wider, columns=Gaussians(means, covariances))


def with_forms_apart(data: Data, state: State, most_rank: int) -> tuple[State, bool]:
    """The state with those copies, and whether that leaves no arbitrary turn between blocks.

    None are made beside features, which may relate the blocks, without column offsets, where a
    component holds the common level, or beyond `most_rank`. In a chain of forms, some turns remain.

    A column needs over twice as many entries as there are components, to have its loadings measured
    in two blocks.
    """
    if not state.rank or (blocks := finest_blocks(data.rows, 2 * state.rank)) is None:
        return state, True
    if state.row_side or state.column_side or data.center is None:
        return state, False
    counts, totals = blocks.column_counts(data.rows), data.standardization.counts
    shared = np.count_nonzero(counts, axis=0) > 1
    has_all = np.array([own[shared & (totals > 2 * state.rank)].all() for own in counts])
    apart = white = keep_components(data, state, state.rank)
    # The largest keeps the components that all others leave.
    for own in counts[int(has_all[0]) :]:
        if (directions := _unrelated(white, shared * own / totals)).size:
            apart = _with_own(apart, (own > 0) & ~shared, directions)
        if apart.rank > most_rank:
            return state, False
    return state if apart is white else apart, bool(has_all.all())

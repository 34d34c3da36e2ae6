"""Blocks of rows and columns that share too few columns to relate all their components.

Along a direction in which the shared columns do not load, one block's components can be turned
against another's without changing the fit of any entry. A variational fit picks one such turn,
where the posterior is their average. That average has no covariance between the blocks in those
directions. So each block gets its own copy of them, which leaves the fit of its entries as it is.
"""

from dataclasses import replace

import numpy as np

from skwlra._backend.gaussians import Gaussians, triangle
from skwlra._data.blocks import first_blocks
from skwlra._models.bayes.components import keep_components, with_loadings
from skwlra._models.bayes.data import Data
from skwlra._models.bayes.sweep import State
from skwlra._selection.search import CLEAR
from skwlra._utils.typing import Array


def _unrelated(state: State, shares: Array) -> Array:
    """The directions that a block cannot see in the columns that it has those `shares` of.

    In standard errors, the singular values of s×r loadings that are all noise stay below about
    √s + √r (Davidson and Szarek, 2001).
    """
    rank, columns = state.rank, state.columns.take(np.flatnonzero(shares))
    first, second, _ = triangle(rank)
    variances = columns.covariances[:, np.flatnonzero(first == second)].max(axis=1)
    loadings = columns.means[:, :rank] * np.sqrt(shares[shares > 0] / variances)[:, None]
    squares, axes = np.linalg.eigh(loadings.T @ loadings)
    return axes[:, squares <= (np.sqrt(len(loadings)) + np.sqrt(rank) + CLEAR) ** 2]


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


def with_forms_apart(data: Data, state: State, most_rank: int) -> State | None:
    """None if there are features, which may relate the blocks, or if that needs too high a rank.

    Beyond twice as many shared columns as components, a direction that all of them miss is rare.
    A column needs over twice as many entries, to have its loadings measured in two blocks.
    """
    if not state.rank or (blocks := first_blocks(data.rows, 2 * state.rank)) is None:
        return state
    if state.row_side or state.column_side:
        return None
    counts = blocks.column_counts(data.rows)
    shared = np.count_nonzero(counts, axis=0) > 1
    apart = white = keep_components(data, state, state.rank)
    for at, own in enumerate(counts):
        if at == 0 and own[shared].all():  # the largest keeps the components that all others leave
            continue
        directions = _unrelated(white, shared * own / data.standardization.counts)
        if directions.size:
            apart = _with_own(apart, (own > 0) & ~shared, directions)
        if apart.rank > most_rank:
            return None
    return state if apart is white else apart

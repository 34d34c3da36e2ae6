"""Each row's highest scores."""

from typing import Any

import numpy as np

from skwlra._data.twins import entry_rows
from skwlra._utils.typing import Array


def keep_best(
    tile: Array, first_column: int, indptr: Array, indices: Array, columns: Array, scores: Array
) -> None:
    own, width = indices - first_column, tile.shape[1]
    offered, inside = np.where(np.isnan(tile), -np.inf, tile), (own >= 0) & (own < width)
    offered[entry_rows(indptr)[inside], own[inside]] = -np.inf
    all_scores = np.hstack([scores, offered])
    all_columns = np.hstack([columns, np.broadcast_to(first_column + np.arange(width), tile.shape)])
    best = np.argsort(-all_scores, axis=1, kind="stable")[:, : scores.shape[1]]
    scores[:] = np.take_along_axis(all_scores, best, axis=1)
    columns[:] = np.take_along_axis(all_columns, best, axis=1)


def sum_discounts(scores: Array, seen: Any, hidden: Any, discounts: Array, gains: Array) -> None:
    scores[entry_rows(seen[0]), seen[1]] = -np.inf
    hits = np.zeros(scores.shape, np.bool_)
    hits[entry_rows(hidden[0]), hidden[1]] = True
    lists = np.argsort(-scores, axis=1, kind="stable")[:, : len(discounts)]
    listed = np.take_along_axis(hits & (scores > -np.inf), lists, axis=1)
    gains[:] = listed @ discounts[: lists.shape[1]]

"""The Gauss-Newton matrix of the loss with the rows eliminated."""

from typing import Any

import numpy as np

from skwlra._backend.gaussians import packed_length, triangle, unpack
from skwlra._backend.twins.orthogonal import orthogonalize
from skwlra._backend.twins.rows import read
from skwlra._data.source import Block
from skwlra._utils.typing import Array


def _column_pairs(first: int, stop: int) -> tuple[Array, Array]:
    """Each j and j′ ≤ j, for first ≤ j < stop."""
    columns, others, _ = triangle(stop)
    return columns[packed_length(first) :], others[packed_length(first) :]


def gauss_newton_blocks(regression: Any, block: Block, panel: Any) -> tuple[Array]:
    (pairs, first, stop), (a, w) = panel, read(regression, block)
    scores, basis, _ = orthogonalize(a, w, regression.design, regression.ridge)
    (columns, others), roots = _column_pairs(first, stop), np.sqrt(w)
    hats = basis.transpose(1, 2, 0) @ basis.transpose(1, 0, 2)
    brackets = (
        ((columns == others) - hats[:, columns, others]) * roots[:, others] * roots[:, columns]
    )
    z = np.column_stack([scores, np.ones(len(scores))])
    return (brackets.T @ (z[:, pairs[:, 0]] * z[:, pairs[:, 1]]),)


def unpack_blocks(blocks: Array, first: int, stop: int, units: Array, strip: Array) -> None:
    (columns, others), width = _column_pairs(first, stop), len(units)
    tiles = unpack(blocks[: len(columns)], width) * np.outer(units, units)
    grid = strip.reshape(-1, width, strip.shape[1] // width, width)
    top = grid.shape[2] - grid.shape[0]
    grid[columns - top, :, others, :] = tiles
    inside = others >= top
    grid[others[inside] - top, :, columns[inside], :] = tiles[inside]

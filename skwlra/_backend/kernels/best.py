"""Each row's highest scores, gathered from one tile of columns after another."""

import numpy as np

from skwlra._utils.jit import kernel
from skwlra._utils.pointers import address, advance
from skwlra._utils.typing import Array

# Most stretches hold nothing high enough, which a loop without branches finds out fastest.
_STRETCH = 64


@kernel
def keep_best(
    tile: Array, first_column: int, indptr: Array, indices: Array, columns: Array, scores: Array
) -> None:
    """Merge the tile into each row's falling `scores`, but for the cells of a CSR pattern.

    Those are overwritten in the tile.
    """
    width, last = tile.shape[1], scores.shape[1] - 1
    for row in range(len(tile)):
        for at in range(indptr[row], indptr[row + 1]):
            if 0 <= indices[at] - first_column < width:
                tile[row, indices[at] - first_column] = -np.inf
        for left in range(0, width, _STRETCH):
            own, length = advance(address(tile), row * width + left), min(_STRETCH, width - left)
            least, higher = scores[row, last], False
            for at in range(length):
                higher |= own[at] > least
            for at in range(length if higher else 0):
                column, place = first_column + left + at, last
                if own[at] > scores[row, last]:
                    while place and own[at] > scores[row, place - 1]:
                        scores[row, place] = scores[row, place - 1]
                        columns[row, place] = columns[row, place - 1]
                        place -= 1
                    scores[row, place], columns[row, place] = own[at], column

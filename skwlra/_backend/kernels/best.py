"""Each row's highest scores, gathered from one tile of columns after another."""

from typing import Any

import numpy as np

from skwlra._utils.jit import inlined, kernel
from skwlra._utils.pointers import address, advance
from skwlra._utils.typing import Array

# Most stretches hold nothing high enough, which a loop without branches finds out fastest.
_STRETCH = 64


@inlined
def _count_above(scores: Any, length: int, least: float) -> int:
    count, one = np.float32(0), np.float32(1)  # in the lanes of the scores themselves
    for at in range(length):
        count += one * (scores[at] > least)
    return int(count)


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


@kernel
def sum_discounts(scores: Array, seen: Any, hidden: Any, discounts: Array, gains: Array) -> None:
    """Each row's sum of the `discounts` of the places that its `hidden` cells take in its list.

    Both patterns are an indptr and indices in any order. The `seen` cells are overwritten, and take
    no place. Counting the few places that matter is several times faster than making the list.
    """
    width = scores.shape[1]
    for row in range(len(scores)):
        own, gain, too_low = advance(address(scores), row * width), 0.0, -np.inf
        for at in range(seen[0][row], seen[0][row + 1]):
            own[seen[1][at]] = -np.inf
        for at in range(hidden[0][row], hidden[0][row + 1]):
            column, place, left = hidden[1][at], 0, 0
            score = own[column]
            if not score > too_low:
                continue
            while left < width and place < len(discounts):
                length = min(left + _STRETCH, width - left)
                place += _count_above(advance(own, left), length, score)
                left += length
            if place >= len(discounts):
                too_low = score
                continue
            for other in range(column):  # equal scores keep their columns' order
                place += own[other] == score
            gain += discounts[place] if place < len(discounts) else 0.0
        gains[row] = gain

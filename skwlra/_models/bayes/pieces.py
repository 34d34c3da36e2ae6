"""The rows in pieces, so that a sweep of a tall matrix holds few of their covariances at a time.

All of them would be far larger than the data, and would pass through memory instead of the cache.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from skwlra._data.opening import source_of
from skwlra._data.source import Source
from skwlra._data.transposition import transposed_source
from skwlra._utils.threads import Threads
from skwlra._utils.typing import Array

# A piece has to repay its dispatch, and its own sums for every column.
_LEAST_ROWS, _ROWS_PER_COLUMN = 2048, 4
# With so many pieces, each is work for one thread. Fewer share the threads, one after another.
_MANY = 8


@dataclass(frozen=True)
class Piece:
    rows: Source
    scaling: Array
    top: int = 0  # its first row

    @cached_property
    def columns(self) -> Source:
        """The standardised transpose."""
        return transposed_source(self.rows, self.scaling, np.float64)


def _count(part: Source) -> int:
    m, n = part.shape
    return max(m // max(_LEAST_ROWS, _ROWS_PER_COLUMN * n), 1)


def threads_across_pieces(part: Source) -> Threads:
    return part.threads if _count(part) >= _MANY else Threads()


def pieces_of(part: Source, scaling: Array) -> Iterator[Piece]:
    """How a part is cut does not depend on the number of threads."""
    count = _count(part)
    threads = Threads() if count >= _MANY else part.threads
    for top, stop in pairwise(part.shape[0] * index // count for index in range(count + 1)):
        rows = source_of(part.entries.between(top, stop), threads)
        yield Piece(rows, scaling, top)

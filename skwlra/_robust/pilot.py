"""The first stage of a fit under a robust loss, which finds the wild values.

The copy of the data without them is then fitted under the squared loss like any other.
That fit gives the scale of the noise, and the start of a last descent on the data itself.
"""

from typing import Protocol

import numpy as np

from skwlra._data.source import Source
from skwlra._utils.progress_bar import ProgressBar
from skwlra._utils.typing import Array


class Pilot(Protocol):
    def __call__(self, source: Source, rank: int, center: str | None, bar: ProgressBar) -> Array:
        """The sorted positions of the wild values, under a model of at most that rank.

        They depend on no seed and no penalty, so that a resumed fit finds the same ones.
        """


def inliers(source: Source, wild: Array) -> Source:
    return source.without(wild) if len(wild) else source


def positions_among_inliers(positions: Array, wild: Array) -> Array:
    kept = positions[~np.isin(positions, wild)]
    return kept - np.searchsorted(wild, kept)

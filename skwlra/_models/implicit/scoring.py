"""The three terms by which columns are ranked: the factors, the neighbours and popularity."""

from dataclasses import replace
from typing import Any

import numpy as np

from skwlra._models.implicit.neighbours import Neighbours
from skwlra._models.implicit.popularity import Popularity
from skwlra._prediction.top_n import Scorer
from skwlra._utils.typing import Array


def scorer_of(
    components: Array, neighbours: Neighbours | None, popularity: Popularity, dtype: Any
) -> Scorer:
    """For the rows' `Popularity.vectors`."""
    scorer = neighbours.scorer(components.T) if neighbours else Scorer(components.T)
    columns = np.column_stack([scorer.columns, popularity.shares])
    return replace(scorer, columns=np.ascontiguousarray(columns, dtype))

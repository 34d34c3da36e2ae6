"""The scores by which columns are ranked: the factors, an item-to-item term, and popularity."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from skwlra._data.opening import source_of
from skwlra._data.source import Source
from skwlra._models.implicit.confidence import positive, split
from skwlra._models.implicit.model import ClickModel
from skwlra._models.implicit.neighbours import Neighbours
from skwlra._models.implicit.popularity import Popularity
from skwlra._prediction.top_n import Scorer, ndcg, spans_of
from skwlra._utils.memory import check_result_fits
from skwlra._utils.typing import Array

# Lists from more cells than this are made in float32, whose rounding only reorders near ties.
_MANY_CELLS = 10**8
_LIST = 10


@dataclass(frozen=True)
class Recommender:
    """The `RowModel` of `ImplicitWLRA`."""

    factors: ClickModel
    neighbours: Neighbours | None
    popularity: Popularity

    def transform(self, source: Source, weight_unit: Any) -> Any:
        return self.factors.transform(source, weight_unit)

    def scorer(self, n_rows: int) -> Scorer:
        """For the `Popularity.vectors` of so many rows."""
        columns = self.factors.components.T
        dtype = np.float32 if n_rows * len(columns) > _MANY_CELLS else columns.dtype
        return scorer_of(columns.T, self.neighbours, self.popularity, dtype)

    def reconstruct(self, part: Source, weight_unit: Any) -> Array:
        check_result_fits(part.shape, part.dtype.itemsize)
        vectors = self.popularity.vectors(self.transform(part, weight_unit))
        scorer = scorer_of(self.factors.components, self.neighbours, self.popularity, part.dtype)
        return scorer.all(vectors, positive(part.entries))

    def ndcg(self, part: Source, weight_unit: Any) -> Array:
        """Each row's NDCG for a hidden part of its interactions, and whether it has any."""
        known, hidden = split(positive(part.entries))
        vectors = self.popularity.vectors(
            self.transform(source_of(known, part.threads), weight_unit)
        )
        columns, _ = self.scorer(len(vectors)).best(vectors, spans_of(known), _LIST, part.threads)
        return np.stack([ndcg(columns, hidden), np.diff(hidden.indptr) > 0])


def scorer_of(
    components: Array, neighbours: Neighbours | None, popularity: Popularity, dtype: Any
) -> Scorer:
    """For the rows' `Popularity.vectors`."""
    scorer = neighbours.scorer(components.T) if neighbours else Scorer(components.T)
    columns = np.column_stack([scorer.columns, popularity.shares])
    return replace(scorer, columns=np.ascontiguousarray(columns, dtype))

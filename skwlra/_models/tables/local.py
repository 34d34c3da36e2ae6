"""A mixture for a table of many columns: a low-rank model for each cluster of rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from skwlra._backend.clusters import Cells
from skwlra._data.entries import Entries
from skwlra._data.opening import source_of
from skwlra._data.source import Source
from skwlra._models.tables.kmeans import nearest, partition
from skwlra._prediction.protocols import Learner, PosteriorModel
from skwlra._utils.typing import Array

_MOST_RANK, _MAX_ITER, _TOL = 32, 40, 1e-2
# A smaller cluster is left to the model of all rows.
_LEAST_ROWS = 15


def _source(cells: Cells, noise: Array) -> Source:
    seen = cells.sites > 0
    columns = np.nonzero(seen)[1]
    weights = 1 / (1 + 1 / (cells.sites[seen] * noise[columns]))
    indptr = np.append(0, np.cumsum(seen.sum(axis=1)))
    return source_of(Entries(indptr, columns, cells.values[seen], weights, len(noise)))


def _fit(learner: Learner, cells: Cells, noise: Array, related: bool = True) -> PosteriorModel:
    """Standardised columns share a unit and an origin, whatever the table's were.

    They do by construction, so a model that takes them as `related` is too sure of both to draw.
    """
    return learner.fit(_source(cells, noise), _MOST_RANK, _MAX_ITER, _TOL, related=related)


@dataclass(frozen=True)
class LocalModels:
    """A row goes to the nearest centre, by its scores in the model of all rows."""

    learner: Learner
    noise: Array  # each column's variance, beside which a site counts as a weight
    whole: PosteriorModel
    centers: Array
    parts: list[PosteriorModel | None]

    @classmethod
    def single(
        cls, learner: Learner, cells: Cells, noise: Array, related: bool = True
    ) -> "LocalModels":
        return cls(learner, noise, _fit(learner, cells, noise, related), np.empty(0), [])

    @classmethod
    def of(cls, stored: dict[str, Any], learner: Learner) -> "LocalModels":
        whole = learner.restored(stored["whole"])
        parts = [learner.restored(part) if part else None for part in stored["parts"]]
        return cls(learner, stored["noise"], whole, stored["centers"], parts)

    @property
    def stored(self) -> dict[str, Any]:
        models = {"whole": vars(self.whole), "parts": [part and vars(part) for part in self.parts]}
        return {"noise": self.noise, "centers": self.centers} | models

    @property
    def is_single(self) -> bool:
        return not self.parts

    def _places(self, cells: Cells) -> Array:
        return self.whole.coordinates(_source(cells, self.noise), 1.0)

    def split(self, cells: Cells, count: int, rng: np.random.Generator) -> "LocalModels":
        return replace(self, centers=partition(self._places(cells), count, rng)).refined(cells)

    def refined(self, cells: Cells) -> "LocalModels":
        if not len(self.centers):
            return self.single(self.learner, cells, self.noise)
        homes = nearest(self._places(cells), self.centers)
        owns = (cells.take(homes == at) for at in range(len(self.centers)))
        enough = ((own, np.sum(own.sites.any(axis=1)) >= _LEAST_ROWS) for own in owns)
        return replace(
            self, parts=[_fit(self.learner, own, self.noise) if ok else None for own, ok in enough]
        )

    def resampled(self, cells: Cells, noise: Array, rng: np.random.Generator) -> "LocalModels":
        return self  # its draws come from posteriors

    def _by_cluster(self, cells: Cells) -> Iterator[tuple[Array, PosteriorModel, Source]]:
        """Each cluster's mask of rows, its model, and those rows."""
        homes = np.zeros(len(cells.values), int)
        if self.parts:
            homes = nearest(self._places(cells), self.centers)
        for at in np.unique(homes):
            model = (self.parts[at] if self.parts else None) or self.whole
            yield homes == at, model, _source(cells.take(homes == at), self.noise)

    def predict(self, cells: Cells, *, variances: bool) -> tuple[Array, Array | None]:
        means, spreads = np.empty((2, *cells.values.shape))
        for own, model, rows in self._by_cluster(cells):
            if variances:
                means[own], spreads[own] = model.moments(rows, 1.0)
            else:
                means[own] = model.reconstruct(rows, 1.0)
        return means, spreads if variances else None

    def draw(self, cells: Cells, rng: np.random.Generator) -> Array:
        draws = np.empty(cells.values.shape)
        for own, model, rows in self._by_cluster(cells):
            draws[own] = model.draw(rows, 1.0, None, rng)
        return draws

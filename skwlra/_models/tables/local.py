"""A mixture for a table of many columns: a low-rank model for each cluster of rows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from skwlra._backend.clusters import Cells
from skwlra._data.entries import Entries
from skwlra._data.opening import source_of
from skwlra._data.source import Source
from skwlra._models.bayes.learner import rough_posterior
from skwlra._models.bayes.posterior import Posterior
from skwlra._models.tables.mixture import nearest, partition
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


def _fit(cells: Cells, noise: Array) -> dict[str, Any]:
    rng = np.random.default_rng(0)
    return vars(rough_posterior(_source(cells, noise), "columns", _MOST_RANK, rng, _MAX_ITER, _TOL))


@dataclass(frozen=True)
class LocalModels:
    """A row goes to the nearest centre, by its scores in the model of all rows. Stored by field."""

    noise: Array  # each column's variance, beside which a site counts as a weight
    whole: dict[str, Any]  # the fields of a `Posterior`, like each of the `parts`
    centers: Array
    parts: list[dict[str, Any] | None]

    @classmethod
    def single(cls, cells: Cells, noise: Array) -> "LocalModels":
        return cls(noise, _fit(cells, noise), np.empty(0), [])

    def _places(self, cells: Cells) -> Array:
        whole = Posterior(**self.whole)
        scores = whole.rows(_source(cells, self.noise), 1.0, covariances=False).means
        return scores @ np.linalg.qr(whole.column_means[:, : whole.rank]).R.T

    def split(self, cells: Cells, count: int, rng: np.random.Generator) -> "LocalModels":
        return replace(self, centers=partition(self._places(cells), count, rng)).refined(cells)

    def refined(self, cells: Cells) -> "LocalModels":
        if not len(self.centers):
            return self.single(cells, self.noise)
        homes = nearest(self._places(cells), self.centers)
        owns = (cells.take(homes == at) for at in range(len(self.centers)))
        enough = ((own, np.sum(own.sites.any(axis=1)) >= _LEAST_ROWS) for own in owns)
        return replace(self, parts=[_fit(own, self.noise) if ok else None for own, ok in enough])

    def resampled(self, cells: Cells, rng: np.random.Generator) -> "LocalModels":
        return self  # its draws come from posteriors

    def _by_cluster(self, cells: Cells) -> list[tuple[Array, Posterior, Any]]:
        homes = np.zeros(len(cells.values), int)
        if self.parts:
            homes = nearest(self._places(cells), self.centers)
        found = []
        for at in np.unique(homes):
            posterior = Posterior(**((self.parts and self.parts[at]) or self.whole))
            rows = posterior.rows(_source(cells.take(homes == at), self.noise), 1.0)
            found.append((homes == at, posterior, rows))
        return found

    def predict(self, cells: Cells, *, variances: bool) -> tuple[Array, Array | None]:
        means, spreads = np.empty((2, *cells.values.shape))
        for own, posterior, rows in self._by_cluster(cells):
            means[own] = posterior.means(rows)
            if variances:
                noise = posterior.noise_variances(np.arange(len(self.noise)), None)
                spreads[own] = (posterior.variances(rows) + noise) * posterior.scale**2
        return means, spreads if variances else None

    def draw(self, cells: Cells, rng: np.random.Generator) -> Array:
        draws = np.empty(cells.values.shape)
        for own, posterior, rows in self._by_cluster(cells):
            draws[own] = posterior.sample(rows, rng)
        return draws

    @property
    def stored(self) -> dict:
        return vars(self)

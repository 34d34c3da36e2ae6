"""A mixture of Gaussians for a table of few columns, fitted by EM with its holes.

Each cluster's covariance is shrunk towards the pooled one, which is what lets clusters be small.
"""

from dataclasses import dataclass, replace

import numpy as np

from skwlra._backend.clusters import Cells, Clusters
from skwlra._models.tables.kmeans import nearest, partition
from skwlra._utils.typing import Array

# In rows, what the pooled covariance counts for in a cluster's: so many, and so many a column.
_PRIOR_ROWS, _PRIOR_ROWS_PER_COLUMN = 2.0, 0.5
# Added to a cluster's variances. Without the second, clusters would form around single levels.
_FLOOR, _LEVEL_FLOOR = 1e-3, 0.2
# EM that stops early fills as well as EM that has converged.
_STEPS, _MORE_STEPS, _BOOTSTRAP_STEPS = 10, 4, 12
_MANY_COLUMNS = 50
# The gain in log density for each cell.
_SETTLED = 3e-5


def _distinct(cells: Cells, weights: Array) -> tuple[Cells, Array]:
    """Equal rows, of which answers and categories make many, as one with the sum of their weights.

    They are brought together by sorting a projection, which is far quicker than sorting rows.
    So are rows with the same holes, which then share their factorisations.
    """
    seen, direction = cells.sites > 0, np.cos(np.arange(cells.sites.shape[1]))
    order = np.lexsort([(seen * cells.values) @ direction, seen @ direction])
    cells = cells.take(order)
    differs = (cells.values[1:] != cells.values[:-1]) | (cells.sites[1:] != cells.sites[:-1])
    starts = np.flatnonzero(np.append(True, differs.any(axis=1)))
    return cells.take(starts), np.add.reduceat(weights[order], starts)


@dataclass(frozen=True)
class Mixture(Clusters):
    """Of standardised cells. Stored by field."""

    is_level: Array  # which columns are indicators

    @classmethod
    def single(cls, cells: Cells, is_level: Array) -> "Mixture":
        width = len(is_level)
        start = cls(np.ones(1), np.zeros((1, width)), np.eye(width)[None], is_level)
        return start.refined(cells, _STEPS if width > _MANY_COLUMNS else 3 * _STEPS)

    def split(self, cells: Cells, count: int, rng: np.random.Generator) -> "Mixture":
        """A new fit with `count` clusters, which starts from this one's fills."""
        filled = np.where(cells.sites == np.inf, cells.values, self.expect(cells)[0])
        homes = nearest(filled, partition(filled, count, rng))
        rows = np.column_stack([filled, np.ones(len(filled))])
        moments = np.array([rows[homes == at].T @ rows[homes == at] for at in range(count)])
        return self._maximized(moments, np.zeros((count, filled.shape[1]))).refined(cells, _STEPS)

    def _maximized(
        self, moments: Array, origins: Array, noise: Array | float = np.inf
    ) -> "Mixture":
        masses, width = moments[:, -1, -1] + 1e-6, len(self.is_level)
        moves = moments[:, -1, :-1] / masses[:, None]
        scatters = moments[:, :-1, :-1] - masses[:, None, None] * moves[:, :, None] * moves[:, None]
        pooled = scatters.sum(axis=0) / masses.sum()
        floors = np.where(self.is_level, _LEVEL_FLOOR, _FLOOR)
        if len(masses) == 1:
            floors = np.full(width, 1e-6 + 1 / masses.sum())
        # A fit and its bootstrap each absorb a row's noise for each column. More blurs the draws.
        absorbed = 1e-6 + 2 * width * noise / masses.mean()
        floors = np.where(self.is_level, floors, np.minimum(floors, absorbed))
        prior = _PRIOR_ROWS + _PRIOR_ROWS_PER_COLUMN * width
        covariances = (scatters + prior * pooled) / (masses + prior)[:, None, None] + np.diag(
            floors
        )
        return Mixture(masses / masses.sum(), origins + moves, covariances, self.is_level)

    def refined(
        self,
        cells: Cells,
        steps: int = _MORE_STEPS,
        weights: Array | None = None,
        noise: Array | float = np.inf,
    ) -> "Mixture":
        weights = np.ones(len(cells.values)) if weights is None else weights
        mixture, before, distinct = self, -np.inf, _distinct(cells, weights)
        for _ in range(steps):
            density, moments = mixture.moments(*distinct)
            mixture = mixture._maximized(moments, mixture.means, noise)
            if abs(density - before) < _SETTLED * cells.values.size:
                break
            before = density
        return mixture

    def resampled(self, cells: Cells, noise: Array, rng: np.random.Generator) -> "Mixture":
        """The fit to a Bayesian bootstrap of the rows: one draw of what the truth may be.

        `noise` is the variance that each column has to itself, by the linear model.
        """
        weights = rng.exponential(size=len(cells.values))
        refit = self.refined(cells, _BOOTSTRAP_STEPS, weights, noise)
        return refit._with_drawn_noise(np.sum(cells.sites > 0, axis=0), rng)

    def _with_drawn_noise(self, counts: Array, rng: np.random.Generator) -> "Mixture":
        """With each column's variance, given the others, drawn from what its entries leave open.

        A bootstrap cannot show that a few entries lie close by chance. After n normal ones, the
        next has their mean squared deviation times (n + 1) / χ², with n − 1 degrees of freedom,
        which is Student's prediction interval.
        """
        covariances, precisions = self.covariances.copy(), self.precisions.copy()
        for at in np.flatnonzero(~self.is_level & (counts > 1)).tolist():
            factor, own = (counts[at] + 1) / rng.chisquare(counts[at] - 1), precisions[:, at].copy()
            covariances[:, at, at] += (factor - 1) / own[:, at]
            # Sherman and Morrison's update. One column at a time, all stay positive definite.
            precisions -= own[:, :, None] * (own * (1 - 1 / factor) / own[:, [at]])[:, None]
        return replace(self, covariances=covariances)

    def predict(self, cells: Cells, *, variances: bool) -> tuple[Array, Array | None]:
        found = self.expect(cells, squares=variances)
        return found[0], found[1] - found[0] ** 2 if variances else None

    @property
    def stored(self) -> dict:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

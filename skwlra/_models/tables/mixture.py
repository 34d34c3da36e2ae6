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
# Keeps a covariance invertible.
_LEAST_VARIANCE = 1e-6
# R² / (1 − R²), from where a prior that is uniform in R² has 0.1% left, up to that variance.
_ODDS = np.geomspace(1e-3, 1 / _LEAST_VARIANCE, 64)


def _projection(rows: Array) -> Array:
    return rows @ np.cos(np.arange(rows.shape[1]))


def distinct_rows(cells: Cells, weights: Array) -> tuple[Cells, Array]:
    """Equal rows, of which answers and categories make many, as one with the sum of their weights.

    They are brought together by sorting a projection, which is far quicker than sorting rows.
    So are rows with the same holes, which then share their factorisations.
    """
    seen = cells.sites > 0
    order = np.lexsort([_projection(seen * cells.values), _projection(seen)])
    cells = cells.take(order)
    differs = (cells.values[1:] != cells.values[:-1]) | (cells.sites[1:] != cells.sites[:-1])
    starts = np.flatnonzero(np.append(True, differs.any(axis=1)))
    return cells.take(starts), np.add.reduceat(weights[order], starts)


def _regression(moments: Array, rng: np.random.Generator) -> Array:
    """From the moments of rows (1, x, y), an estimate and a posterior draw of (−a, −b, 1) / σ.

    The model is y = a + b·x + noise of deviation σ. The slopes have a conjugate ridge prior, whose
    R² is uniform. Without any x, new values follow Student's prediction interval.
    """
    count, means = moments[0, 0], moments[0, 1:] / moments[0, 0]
    scatter = moments[1:, 1:] - count * np.outer(means, means)
    values, axes = np.linalg.eigh(scatter[:-1, :-1])
    sides, ridges = scatter[-1, :-1] @ axes, len(values) / _ODDS[:, None]
    precisions = np.maximum(values, 0) + ridges
    squares = np.maximum(scatter[-1, -1] - np.sum(sides**2 / precisions, axis=1), 0)
    squares += count * _LEAST_VARIANCE
    logs = np.log(ridges / precisions).sum(axis=1) / 2 - (count - 1) * np.log(squares) / 2
    at = np.argmax(logs + np.log(_ODDS / (1 + _ODDS) ** 2) + rng.gumbel(size=len(_ODDS)))
    stds = np.sqrt(squares[at] / [[count], [rng.chisquare(count - 1)]])
    errors = stds * [[0], [1]] * rng.standard_normal(len(means))
    slopes = (sides / precisions[at] + errors[:, 1:] @ axes / np.sqrt(precisions[at])) @ axes.T
    offsets = means[-1] - slopes @ means[:-1] + errors[:, 0] / np.sqrt(count)
    return np.column_stack([-offsets, -slopes, np.ones(2)]) / stds


@dataclass(frozen=True)
class Mixture(Clusters):
    """Of standardised cells. Stored by field."""

    is_level: Array  # which columns are indicators

    @classmethod
    def single(cls, cells: Cells, is_level: Array) -> "Mixture":
        width = len(is_level)
        start = cls(np.ones(1), np.zeros((1, width)), np.eye(width)[None], is_level)
        return start.refined(cells, _STEPS if width > _MANY_COLUMNS else 3 * _STEPS)

    @property
    def is_single(self) -> bool:
        return len(self.shares) == 1

    def filled(self, cells: Cells) -> Array:
        """The exact values, and the expected ones of the other cells."""
        exact, filled = cells.sites == np.inf, cells.values.copy()
        rows = np.flatnonzero(~exact.all(axis=1))
        rows = rows[np.argsort(_projection(exact[rows]))]
        filled[rows] = self.expect(cells.take(rows))[0]
        return np.where(exact, cells.values, filled)

    def split(self, cells: Cells, count: int, rng: np.random.Generator) -> "Mixture":
        """A new fit with `count` clusters, which starts from this one's fills."""
        filled = self.filled(cells)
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
            floors = np.full(width, _LEAST_VARIANCE + 1 / masses.sum())
        # A fit and its bootstrap each absorb a row's noise for each column. More blurs the draws.
        absorbed = _LEAST_VARIANCE + 2 * width * noise / masses.mean()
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
        mixture, before, distinct = self, -np.inf, distinct_rows(cells, weights)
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
        return refit._augmented(cells, rng)

    def _augmented(self, cells: Cells, rng: np.random.Generator) -> "Mixture":
        """After a step of monotone data augmentation.

        See Schafer, "Analysis of Incomplete Multivariate Data", 1997.
        EM barely moves a column of few entries, and a bootstrap cannot show that they fit by
        chance. So each column's regression on the longer ones is drawn from its posterior, given
        only the rows that hold it or a shorter one. That replaces a single Gaussian. Several
        clusters are moved together, as far as the draw is from the estimate. The rows stay behind,
        so each cluster is widened by that move. Otherwise they would all break a relation that
        holds in it alone, and their gaps would have to make up for that.
        """
        seen, width = cells.sites > 0, len(self.is_level)
        order = np.argsort(-seen.sum(axis=0), kind="stable")
        filled = np.where(cells.sites == np.inf, cells.values, self.draw(cells, rng))
        rows = np.column_stack([np.ones(len(filled)), filled[:, order]])
        ends = np.max(seen[:, order] * np.arange(1, width + 1), axis=1)
        # Two maps from a one and a row to a one and white noise: the present one, and the drawn.
        maps, moments = np.tile(np.eye(width + 1), (2, 1, 1)), np.zeros((width + 1, width + 1))
        if self.is_single:
            white = np.linalg.inv(np.linalg.cholesky(self.covariances[0, order][:, order]))
            maps[:, 1:] = np.column_stack([-white @ self.means[0, order], white])
        for at in range(width, 0, -1):
            own = rows[ends == at, : at + 1]
            moments = moments[: at + 1, : at + 1] + own.T @ own
            if moments[0, 0] > 1:
                estimate, maps[1, at, : at + 1] = _regression(moments, rng)
                if not self.is_single:
                    maps[0, at, : at + 1] = estimate
        places = 1 + np.argsort(order)
        move = np.linalg.solve(maps[1], maps[0])[places]
        turn = move[:, places]
        means, covariances = move[:, 0] + self.means @ turn.T, turn @ self.covariances @ turn.T
        if not self.is_single:
            shifts, shear = means - self.means, turn - np.eye(width)
            covariances += shear @ self.covariances @ shear.T + shifts[:, :, None] * shifts[:, None]
        return replace(self, means=means, covariances=covariances)

    def predict(self, cells: Cells, *, variances: bool) -> tuple[Array, Array | None]:
        found = self.expect(cells, squares=variances)
        return found[0], found[1] - found[0] ** 2 if variances else None

    @property
    def stored(self) -> dict:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

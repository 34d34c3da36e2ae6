"""The documented model of `BayesianWLRA`, in plain NumPy. It shares no code with skwlra."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import stats
from scipy.optimize import minimize, minimize_scalar
from scipy.special import digamma, gammaln

from verification._literal import Array
from verification.claims.estimators._problems import Matrix

# "The rank: falls by a factor of e⁵ with each component."
_LOG_ODDS_OF_A_COMPONENT = -5.0


class Lines(NamedTuple):
    """A Gaussian for each row's (u, b), or for each column's (v, μ)."""

    means: Array
    covariances: Array

    def divergence(self, prior_mean: Array) -> float:
        """The sum of KL divergences from the best shared prior with that mean."""
        deviations = self.means - prior_mean
        prior = deviations.T @ deviations / len(deviations) + self.covariances.mean(axis=0)
        # At that prior, the traces and the squared distances add up to the number of unknowns.
        return float(
            np.sum(np.linalg.slogdet(prior)[1] - np.linalg.slogdet(self.covariances)[1]) / 2
        )

    def divergence_from(
        self, mean: Array, covariance: Array, own_variances: Array, rank: int, size_variances: Array
    ) -> float:
        """The same from a given prior, to whose last variance each line adds its own.

        Each also adds its size variance along the mean of its first `rank` unknowns. Any further
        unknown follows them by its regression.
        """
        axis = covariance[:, :rank] @ np.linalg.solve(covariance[:rank, :rank], mean[:rank])
        priors = covariance + size_variances[:, None, None] * np.outer(axis, axis)
        priors[:, -1, -1] += own_variances
        deviations = self.means - mean
        moments = self.covariances + deviations[:, :, None] * deviations[:, None]
        traces = np.trace(np.linalg.solve(priors, moments), axis1=1, axis2=2)
        logs = np.linalg.slogdet(priors)[1] - np.linalg.slogdet(self.covariances)[1]
        return float(np.sum(traces - len(mean) + logs) / 2)

    def _best_prior(self, size_variances: Array) -> tuple[Array, Array]:
        """The mean and the covariance, by a search from those for sizes that are known."""
        size, first = self.means.shape[1], self.means.mean(axis=0)
        deviations, lower = self.means - first, np.tril_indices(size)
        root = np.linalg.cholesky(
            deviations.T @ deviations / len(deviations) + self.covariances.mean(axis=0)
        )

        def prior(steps: Array) -> tuple[Array, Array]:
            turn = np.eye(size)
            turn[lower] += steps[size:]
            return first + root @ steps[:size], root @ turn @ turn.T @ root.T

        def divergence(steps: Array) -> float:
            return self.divergence_from(*prior(steps), 0 * size_variances, size, size_variances)

        start = np.zeros(size + len(lower[0]))
        return prior(minimize(divergence, start).x if size and size_variances.any() else start)

    def least_divergence(self, own_variances: Array, rank: int, size_variances: Array) -> float:
        """From the best such prior, in which any further unknown is regressed on those."""
        first = np.column_stack([np.ones(len(self.means)), self.means])
        second = first[:, :, None] * first[:, None]
        second[:, 1:, 1:] += self.covariances
        loadings = Lines(self.means[:, :rank], self.covariances[:, :rank, :rank])
        mean, spread = loadings._best_prior(size_variances)
        known = own_variances, rank, size_variances
        if rank == self.means.shape[1]:
            return self.divergence_from(mean, spread, *known)

        def divergence(log_variance: float) -> float:
            sums = np.einsum("j,jab->ab", 1 / (np.exp(log_variance) + own_variances), second)
            intercept, *slopes = np.linalg.solve(sums[:-1, :-1], sums[:-1, -1])
            lift, last = np.vstack([np.eye(rank), slopes]), np.eye(rank + 1)[-1]
            covariance = lift @ spread @ lift.T + np.exp(log_variance) * np.diag(last)
            return self.divergence_from(lift @ mean + intercept * last, covariance, *known)

        return float(minimize_scalar(divergence, bounds=(-25, 10), method="bounded").fun)


@dataclass(frozen=True)
class Model:
    """a_ij = origin + s_j·(u_i·v_j + b_i + μ_j) + noise of variance σ_j² / w_ij."""

    rank: int
    center: str | None
    origin: float
    scales: Array  # s
    columns: Lines
    noise_variances: Array  # σ_j², or 1 / E[1/σ_j²] where it has a posterior

    def _moments(self, lines: Lines, offset_at: int) -> tuple[Array, Array]:
        """E[f] and E[f·fᵀ], for f = (u, b, 1) or (v, 1, μ). An absent offset is zero."""
        places = [*range(self.rank), self.rank + offset_at][: lines.means.shape[1]]
        lift = np.eye(self.rank + 2)[:, places]
        first = lines.means @ lift.T
        first[:, self.rank + 1 - offset_at] = 1
        return first, first[:, :, None] * first[:, None] + lift @ lines.covariances @ lift.T

    def _scaled(self, matrix: Matrix) -> Array:
        return np.nan_to_num(matrix.X - self.origin) / self.scales

    def solve_rows(self, matrix: Matrix, prior_mean: Array, prior_covariance: Array) -> Lines:
        """The best posterior of each row, given the columns'."""
        size, prior = len(prior_mean), np.linalg.inv(prior_covariance)
        first, second = self._moments(self.columns, 1)
        precisions = matrix.W * self.scales**2 / self.noise_variances
        sums = np.einsum("ij,jab->iab", precisions, second)
        pulls = (precisions * self._scaled(matrix)) @ first - sums[:, :, -1]
        covariances = np.linalg.inv(prior + sums[:, :size, :size])
        means = np.einsum("iab,ib->ia", covariances, pulls[:, :size] + prior @ prior_mean)
        return Lines(means, covariances)

    def predict(self, rows: Lines) -> Array:
        products = self._moments(rows, 0)[0] @ self._moments(self.columns, 1)[0].T
        return self.origin + self.scales * products

    def bound(self, matrix: Matrix, rows: Lines, of_columns: float) -> float:
        """The evidence lower bound, for that divergence `of_columns`, with σ_j² taken as known."""
        (f, ff), (g, gg) = self._moments(rows, 0), self._moments(self.columns, 1)
        A, seen = self._scaled(matrix), matrix.W > 0
        squares = (A**2 - 2 * A * (f @ g.T) + np.einsum("iab,jab->ij", ff, gg)) * self.scales**2
        precisions = (matrix.W / self.noise_variances)[seen]
        likelihood = np.sum(np.log(precisions / (2 * np.pi)) - precisions * squares[seen]) / 2
        # Without offsets, the rows' prior stays at zero.
        divergence = rows.divergence(rows.means.mean(axis=0) * (self.center is not None))
        divergence += of_columns
        return float(likelihood - divergence + _LOG_ODDS_OF_A_COMPONENT * self.rank)

    def noise_terms(self, matrix: Matrix, shape: float, typical_variances: Array) -> float:
        """What the bound gains if τ_j = 1/σ_j² has the prior Gamma(shape, shape·typical_j)."""
        counts, rates = np.count_nonzero(matrix.W, axis=0), shape * typical_variances
        shapes, means = shape + counts / 2, 1 / self.noise_variances
        logs = digamma(shapes) + np.log(means / shapes)  # E[log τ]
        log_priors = shape * np.log(rates) - gammaln(shape) + (shape - 1) * logs - rates * means
        entropies = stats.gamma.entropy(shapes, scale=means / shapes)
        return float(np.sum(counts / 2 * (logs - np.log(means)) + log_priors + entropies))

"""Counts, which may vary more than Poisson's: an observation has the variance μ + φ_j·μ².

That is the negative binomial distribution, which is Poisson's as φ_j tends to zero. The log φ_j are
normal about a level, with a spread that is learnt, so that a column borrows what it cannot tell.
As φ_j grows, zeros cease to bound a rate, so the mean φ_j also has an exponential prior. Its scale
is that of geometric counts, the widest whose distribution is still log-concave.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import betaln, digamma, zeta

from skwlra._data.entries import Entries
from skwlra._models.bayes.likelihood.binomial import Expected, Trials
from skwlra._models.bayes.likelihood.linked import Linked
from skwlra._models.bayes.likelihood.local import LikelihoodSums
from skwlra._optim.losses import LIKELIHOODS
from skwlra._utils.typing import Array

# The least φ adds this share to the variance of the fullest column. Under the greatest, about this
# share of the entries would hold all the counts.
_NEGLIGIBLE = 1e-4
# As the Gaussian noise does, φ starts at a tenth of the variance, so as to drown no component.
_FIRST_SHARE = 0.1
# Of a logarithm in one sweep. Over a longer step its curvature could change by more than e.
_LONGEST_STEP = 1.0
# Of the variance of log φ: from columns that differ by 3%, to ones that span all its range.
_SPREADS = 1e-3, 25.0


def _cut(step: Array) -> Array:
    return np.clip(step, -_LONGEST_STEP, _LONGEST_STEP)


@dataclass(frozen=True, kw_only=True)
class Counts(Linked):
    loss = LIKELIHOODS["poisson"]

    level: float
    departures: Array  # of each log φ_j from the level
    spread: float  # their prior variance, which is zero for a common φ
    limits: tuple[float, float]  # of log φ
    usual_weight: float
    largest: float = np.inf  # of the training values

    @classmethod
    def first(cls, means: Array, weights: Array, variance: float, *, common: bool) -> Self:
        least = np.log(_NEGLIGIBLE / means.max())
        most = max(np.log(weights.max() / _NEGLIGIBLE), least)
        guess = max(_FIRST_SHARE * variance * np.median(weights), np.finfo(float).tiny)
        return cls(
            level=float(np.clip(np.log(guess), least, most)),
            departures=np.zeros(len(means)),
            spread=0.0 if common else 1.0,
            limits=(float(least), float(most)),
            usual_weight=float(np.median(weights)),
        )

    @property
    def dispersions(self) -> Array:
        return np.exp(self.level + self.departures)

    @property
    def _costs(self) -> Array:
        """Each column's part of minus the exponential prior's logarithm."""
        return self.dispersions / (self.usual_weight * len(self.departures))

    def widened(self, seen: Array) -> Self:
        departures = np.zeros(len(seen))
        departures[seen] = self.departures
        return replace(self, departures=departures)

    def trials(self, entries: Entries, weights: Array) -> Trials:
        origins = -(self.level + self.departures)
        shapes = weights * np.exp(origins)[entries.indices]
        return Trials(weights * entries.values, shapes, origins[entries.indices])

    def constant(self, trials: Trials) -> float:
        counts, shapes, _ = trials.take(np.flatnonzero(trials.successes))
        return -float(np.sum(betaln(counts, shapes) + np.log(counts)))

    def for_dispersion(self, entries: Entries, trials: Trials, found: Expected) -> Array:
        """By each log φ_j: the slope, the curvature, and the Fisher information of large counts."""
        at, shapes = np.flatnonzero(trials.successes), trials.failures
        own, totals = shapes[at], shapes[at] + trials.successes[at]
        by_shape = -shapes * found.softplus
        by_shape[at] += own * (digamma(totals) - digamma(own))
        curvatures = found.curvatures - by_shape - 2 * shapes * found.chances
        curvatures[at] += own**2 * (zeta(2, own) - zeta(2, totals))
        terms = found.slopes - by_shape, curvatures, found.chances**2 / 2
        return np.array([entries.column_sums(term) for term in terms])

    def log_prior(self, tally: LikelihoodSums) -> float:
        """What integrating over the departures adds to the evidence, by Laplace's method."""
        if not self.spread:
            return -float(self._costs.sum())
        widenings = np.log1p(self.spread * tally.for_dispersion[1:].max(axis=0))
        return -float(np.sum(self._costs + (self.departures**2 / self.spread + widenings) / 2))

    def improved(self, tally: LikelihoodSums) -> Self:
        """A Newton step on the level and the departures, and MacKay's update of the spread."""
        slopes = tally.for_dispersion[0] - self._costs
        curvatures = tally.for_dispersion[1:].max(axis=0) + self._costs
        shrinkages = 1 / (1 + self.spread * curvatures)
        pulls = shrinkages * (slopes + curvatures * self.departures)
        information = shrinkages @ curvatures
        level = np.clip(self.level + _cut(pulls.sum() / information), *self.limits)
        pulls -= shrinkages * curvatures * (level - self.level)
        departures = self.departures + _cut(self.spread * pulls - self.departures)
        departures = np.clip(departures, *(self.limits - level))
        growth = _cut(np.log(pulls @ pulls / information + np.finfo(float).tiny))
        spread = self.spread and np.clip(self.spread * np.exp(growth), *_SPREADS)
        return replace(self, level=float(level), departures=departures, spread=float(spread))

    def observed(self, means: Array, variances: Array, columns: Array) -> Array:
        """The moments of a wide lognormal lie in a tail of which the data says nothing. So doubt
        raises no root mean square beyond the largest training value, or beyond e times the median.
        """
        room = np.log(self.largest + np.finfo(float).tiny) - means
        variances = np.minimum(variances, np.maximum(room, 1.0))
        rates, squares = (self.loss.means(means + variances * share) for share in (0.5, 1.0))
        noises = rates + self.dispersions[columns] * squares**2
        return np.stack([rates, -np.expm1(-variances) * squares**2, noises])

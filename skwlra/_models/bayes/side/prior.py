"""A prior whose mean is a regression on features.

Line i has the mean m + Σ_g A_gᵀ·f_gi and the covariance Σ. Each row of A_g has the prior
N(0, Σ / ridge_g), and a Gaussian posterior of its own. The ridges are fitted like the rest.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from skwlra._models.bayes.prior import MOST_GROWTH, Prior, fit_prior
from skwlra._models.bayes.side.features import Features
from skwlra._utils.typing import Array

# A ridge over the features' size is the covariance over the variance that they explain a priori.
_FIRST_RATIO, _LEAST_RATIO, _MOST_RATIO = 3.0, 1e-6, 1e8


class Term(NamedTuple):
    features: Features
    ridge: float
    coefficients: Array
    shifts: Array  # the features times the coefficients

    def pushed(self, earlier: "Term", momentum: float) -> "Term":
        """The coefficients of a term that is dying fast would be pushed through zero."""
        growth = self.ridge / earlier.ridge
        if growth > MOST_GROWTH**2:
            return self
        moved = (a + momentum * (a - b) for a, b in zip(self[2:], earlier[2:], strict=True))
        return Term(self.features, self.ridge * growth**momentum, *moved)


@dataclass(frozen=True)
class Side:
    """The user's features come first, if there are any, and then those of the pattern."""

    terms: tuple[Term, ...]
    covariance: Array

    def with_groups(self, groups: list[Features]) -> "Side":
        size = len(self.covariance)
        zeros = ((np.zeros((count, size)) for count in each.matrix.shape[::-1]) for each in groups)
        added = (
            Term(each, _FIRST_RATIO * each.size, *own)
            for each, own in zip(groups, zeros, strict=True)
        )
        return replace(self, terms=(*self.terms, *added))

    @property
    def shifts(self) -> Array:
        return sum((term.shifts for term in self.terms[1:]), self.terms[0].shifts)

    def mapped(self, matrix: Array, added: Array | float = 0.0) -> "Side":
        """For the lines matrix·x, with something `added` to their covariance."""
        terms = (Term(*t[:2], t.coefficients @ matrix.T, t.shifts @ matrix.T) for t in self.terms)
        return Side(tuple(terms), matrix @ self.covariance @ matrix.T + added)

    def pushed(self, earlier: "Side", momentum: float) -> "Side":
        terms = (
            now.pushed(old, momentum) for now, old in zip(self.terms, earlier.terms, strict=True)
        )
        now, old = (Prior(np.zeros(len(s.covariance)), s.covariance) for s in (self, earlier))
        return Side(tuple(terms), now.pushed(old, momentum).covariance)

    def refitted(
        self, deviations: Array, covariance_sum: Array, log_determinant_sum: float
    ) -> tuple["Side", float]:
        """For lines whose means differ from m by `deviations`, and its KL divergences."""
        (count, size), terms = deviations.shape, []
        precision = Prior(np.zeros(size), self.covariance).precision()
        residuals = deviations - self.shifts
        for features, ridge, coefficients, shifts in self.terms:
            if (squares := np.vdot(coefficients @ precision, coefficients)) > 0:
                ratio = size * features.dof(ridge) / squares / features.size
                ridge = float(np.clip(ratio, _LEAST_RATIO, _MOST_RATIO)) * features.size
            step, moved = features.improved(coefficients, residuals, ridge, precision)
            terms.append(Term(features, ridge, coefficients + step, shifts + moved))
            residuals = residuals - moved
        lines = np.vstack([residuals, *(np.sqrt(term.ridge) * term.coefficients for term in terms)])
        fit = fit_prior(count, np.zeros(size), lines, covariance_sum, log_determinant_sum)
        costs = sum(term.features.log_determinant(term.ridge) for term in terms)
        return Side(tuple(terms), fit.prior.covariance), fit.divergence + size * costs / 2

"""Claims about the estimators that people run. Each public module holds one group.

docs/estimator-claims.md lists them, and says how to add one.
"""

from verification._claim import Claim
from verification.claims.estimators import (
    bound,
    counted_laws,
    coverage,
    error_bars,
    guarantee,
    known_sources,
    leave_one_out,
    likelihoods,
    linked_posterior,
    nonnegative,
    objective,
    polish,
    pooling,
    recommending,
    robust,
)

CLAIMS: list[Claim] = [
    *objective.CLAIMS,
    *leave_one_out.CLAIMS,
    *guarantee.CLAIMS,
    *polish.CLAIMS,
    *bound.CLAIMS,
    *coverage.CLAIMS,
    *linked_posterior.CLAIMS,
    *error_bars.CLAIMS,
    *pooling.CLAIMS,
    *robust.CLAIMS,
    *likelihoods.CLAIMS,
    *counted_laws.CLAIMS,
    *nonnegative.CLAIMS,
    *known_sources.CLAIMS,
    *recommending.CLAIMS,
]

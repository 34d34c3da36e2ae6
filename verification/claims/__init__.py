"""Every claim, in the order in which it is checked. Each module holds one group."""

from verification._claim import Claim
from verification.claims import (
    confinement_proofs,
    confinement_runs,
    convergence,
    cross_checks,
    errata,
    estimators,
    expansions,
    geometry,
    gradient,
    hessian,
    laws,
    lemmas,
    optima,
    pullback,
    sequences,
    transport,
)

CLAIMS: list[Claim] = [
    *geometry.CLAIMS,
    *gradient.CLAIMS,
    *hessian.CLAIMS,
    *confinement_proofs.CLAIMS,
    *confinement_runs.CLAIMS,
    *expansions.CLAIMS,
    *transport.CLAIMS,
    *pullback.CLAIMS,
    *sequences.CLAIMS,
    *lemmas.CLAIMS,
    *convergence.CLAIMS,
    *optima.CLAIMS,
    *cross_checks.CLAIMS,
    *errata.CLAIMS,
    *estimators.CLAIMS,
    *laws.CLAIMS,
]

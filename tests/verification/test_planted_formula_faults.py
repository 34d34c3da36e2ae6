"""Each wrong formula makes its claims fail, and every formula claim can be made to fail."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import sympy

from skwlra._backend.kernels import entrywise
from skwlra._backend.kernels.rate import rate_from_kappa
from skwlra._models.riemannian.paper import adaptive_rate, bounds, history, sampling
from skwlra._optim import stiefel
from tests.verification.planting import Plant, cases, planted, times
from verification import _literal
from verification._claim import Context
from verification._outcome import run_claim
from verification.claims import (
    confinement_proofs,
    confinement_runs,
    errata,
    geometry,
    gradient,
    hessian,
)

GROUPS = geometry, gradient, hessian, confinement_proofs, confinement_runs, errata
CLAIMS = {claim.name: claim for group in GROUPS for claim in group.CLAIMS}


def scaled_gradient(*, loss=1, penalty=1, by_V=1):
    """(3.12) with its parts scaled."""

    def change(f, value, lambda_, u, x, v, by_u, by_x, by_v):
        residual = f(value, 0, u, x, v, by_u, by_x, by_v)
        by_u *= loss
        by_x[:] = by_x * loss + x * (2 * penalty * lambda_)
        by_v *= loss * by_V
        return residual

    return Plant(entrywise._sample_gradient, change)


def untransposed_retraction(f, point, tangent_vector):
    moved = point + tangent_vector
    return moved @ np.linalg.inv(np.linalg.cholesky(moved.T @ moved))


def unweighted_loss(f, cells, lambda_, point, total, scratch):
    f(cells, lambda_, point, total, scratch)
    even = cells._replace(probabilities=np.ones_like(cells.probabilities))
    return f(even, lambda_, point, deepcopy(total), scratch)


def unnormalised_cells(f, entries):
    cells = f(entries)
    return cells._replace(probabilities=cells.probabilities / cells.probabilities.max())


def inverted_exponent(f, kappa, alpha, epsilon):
    rate = f(kappa, alpha, epsilon)
    return rate._replace(per_gradient=(kappa / alpha) ** rate.power)


def short_reach(f, a, k, lambda_, kappa, rho0):
    return f(a, k, lambda_, kappa, rho0) - 4 * lambda_**2 * rho0 * kappa**2


def short_rho0(f, a, k, lambda_, kappa):
    return f(a, k, lambda_, kappa) * (1 + 8 * k * kappa) / (1 + 16 * k * kappa)


def printed_rho0(f, *args, **kwargs):
    return replace(f(*args, **kwargs), rho0=_literal.rho0(*args))


def without_step_0(f, cells, draws, *state):
    taken, *results = f(cells, draws[1:], *state)
    return taken + 1, *results


# Name → the fault, and the claims that must each fail.
FAULTS = {
    "gradient sign": (
        scaled_gradient(loss=-1),
        "gradient-kernel gradient-differences gradient-taylor gradient-pymanopt expectation-exact "
        "hessian-exact confinement-inner",
    ),
    "gradient factor": (
        scaled_gradient(penalty=0.5),
        "gradient-kernel gradient-differences gradient-taylor gradient-pymanopt "
        "hessian-differences confinement-inner confinement-search",
    ),
    "gradient by V off by a thousandth": (
        scaled_gradient(by_V=1.001),
        "gradient-kernel gradient-differences gradient-taylor gradient-pymanopt",
    ),
    "no projection in the full gradient": (
        Plant(stiefel.projection, lambda f, point, vector: vector, within=history),
        "gradient-differences gradient-pymanopt",
    ),
    "no projection in the accumulated norm": (
        Plant(entrywise._projected_squared_norm, lambda f, u, g: g @ g),
        "gradient-kernel step-rule",
    ),
    "projection without its skew part": (
        Plant(stiefel.projection, lambda f, point, vector: stiefel.horizontal(point, vector)),
        "projection retraction-qf gradient-differences",
    ),
    "QR without the sign fix": (
        Plant(stiefel.qf, lambda f, matrix: np.linalg.qr(matrix)[0]),
        "retraction-qf step-rule",
    ),
    "retraction off the manifold": (
        Plant(stiefel.retraction, untransposed_retraction),
        "retraction-axioms retraction-qf hessian-differences",
    ),
    "wrong Gram matrix in the fast step": (
        Plant(entrywise._cholesky, lambda f, u, h, uu, *rest: f(u, h, uu * 2 / 3, *rest)),
        "gradient-pymanopt step-rule",
    ),
    "loss without its weights": (
        Plant(entrywise.add_expected_gradient, unweighted_loss),
        "expectation-exact",
    ),
    "weights that do not sum to 1": (
        Plant(sampling.weighted_cells, unnormalised_cells),
        "expectation-history",
    ),
    "wrong exponent in (3.26)": (Plant(rate_from_kappa, inverted_exponent), "step-rule"),
    # skwlra has no (3.14) of its own. The 8 reaches it only through (3.19), below.
    "4 for 8 in (3.14)": (
        Plant(_literal.hessian_form, times(0.5)),
        "hessian-exact hessian-differences confinement-curvature",
    ),
    "4 for 8 in (3.19)": (
        Plant(bounds.paper_reach, short_reach),
        "confinement-reach confinement-constants",
    ),
    "wrong paper rho0": (
        Plant(bounds.paper_rho0, short_rho0),
        "confinement-paper confinement-constants",
    ),
    "paper rho0 halved": (Plant(bounds.paper_rho0, times(0.5)), "confinement-search"),
    "sharp rho0 short by a thousandth": (
        Plant(bounds.sharp_rho0, times(0.999)),
        "confinement-sharp confinement-search",
    ),
    "sharp rho0 without its lambda": (
        Plant(bounds.sharp_rho0, lambda f, a, lambda_, kappa: f(a, lambda_, kappa) * lambda_ / 10),
        "confinement-points confinement-runs",
    ),
    "wrong paper bound on kappa": (
        Plant(bounds.paper_limit, lambda f, k, lambda_: f(k / 2, lambda_)),
        "confinement-paper confinement-constants",
    ),
    "wrong sharp bound on kappa": (
        Plant(bounds.sharp_limit, lambda f, lambda_: f(lambda_ / 2)),
        "confinement-sharp confinement-search",
    ),
    "any kappa accepted": (
        Plant(bounds.check_kappa, lambda f, kappa, k, lambda_: kappa),
        "confinement-escape",
    ),
    "rho1 without x0": (
        Plant(bounds.confinement, lambda f, *args, x0=None: f(*args)),
        "confinement-constants",
    ),
    "rho0 of 0 for a zero matrix": (Plant(bounds.confinement, printed_rho0), "erratum-zero-matrix"),
    "loop that skips step 0": (Plant(entrywise.take_steps, without_step_0), "erratum-loop"),
    # These claims are about the paper alone, so their faults go into the statement.
    "(3.3) without orthonormal factors": (
        Plant(geometry._on_stiefel, lambda f, expression, *points: f(expression)),
        "norm",
    ),
    "misprinted partial derivatives": (
        Plant(gradient._printed_partials, lambda f, *args: f(*args)[::-1]),
        "gradient-formula",
    ),
    "a step that satisfies (2.16)": (Plant(errata._LONG_STEP, 1, within=errata), "erratum-descent"),
    "a beta above 1": (
        Plant(adaptive_rate, lambda f, **rule: f(**rule | {"alpha": 1.0}), within=errata),
        "erratum-small-beta",
    ),
    "a bounded gradient": (
        Plant(errata._steep_sample, lambda f, index, x: f(1, x)),
        "erratum-unbounded",
    ),
    "a gradient that attains its supremum": (
        Plant(errata._rising_sample, lambda f, index, x: f(sympy.S.One, x)),
        "erratum-maximum",
    ),
    "a curved retraction": (
        Plant(errata._flat_retraction, lambda f, x, u: f(x, u) + u**2),
        "erratum-zero-constant",
    ),
}
SLOW = {
    "gradient factor",
    "gradient by V off by a thousandth",
    "no projection in the full gradient",
    "no projection in the accumulated norm",
    "wrong Gram matrix in the fast step",
    "paper rho0 halved",
    "sharp rho0 short by a thousandth",
    "sharp rho0 without its lambda",
    "wrong sharp bound on kappa",
}


def verdict(name):
    outcome = run_claim(CLAIMS[name], Context())
    # An exception would be a failure too, but might come from the planting.
    assert outcome.error is None
    return outcome.verdict


@pytest.mark.parametrize("name", cases(FAULTS, SLOW))
def test_the_fault_makes_its_claims_fail(name):
    plant, claims = FAULTS[name]
    with planted(plant):
        assert [claim for claim in claims.split() if verdict(claim) != "FAIL"] == []


def test_every_claim_meets_a_fault():
    assert {claim for _, claims in FAULTS.values() for claim in claims.split()} == set(CLAIMS)


def test_planting_alone_fails_nothing():
    names = "gradient-kernel gradient-pymanopt expectation-exact step-rule confinement-constants"
    faults = "loss without its weights", "QR without the sign fix", "wrong paper rho0"
    with planted(scaled_gradient(), *(FAULTS[name][0].harmless() for name in faults)):
        assert {verdict(name) for name in names.split()} == {"pass"}


@pytest.mark.parametrize(
    "name", ["gradient sign", pytest.param("QR without the sign fix", marks=pytest.mark.thorough)]
)
def test_a_fault_ends_with_its_block(name):
    with planted(FAULTS[name][0]):
        assert verdict("step-rule") == "FAIL"
    assert verdict("step-rule") == "pass"

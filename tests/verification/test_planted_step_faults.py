"""A fault in the geometry or in a step makes the claims about Lemmas 2.8 to 2.17 fail."""

import numpy as np
import pytest
import sympy

from skwlra._backend.kernels import entrywise
from skwlra._backend.kernels.rate import learning_rate
from skwlra._models.riemannian.paper import history, iteration, riemannian
from skwlra._optim import stiefel
from tests.verification.planting import Plant, cases, planted, times
from verification import _steps
from verification._claim import Context
from verification.claims import expansions, pullback, sequences, transport

GROUPS = expansions, transport, pullback, sequences
CLAIMS = {claim.name: claim for group in GROUPS for claim in group.CLAIMS}


def halved_penalty(f, value, lambda_, *rest):
    return f(value, lambda_ / 2, *rest)


def kinked_retraction(f, point, vector):
    return f(point, vector + np.linalg.norm(vector) * stiefel.projection(point, point[::-1]))


def small_C1(f, *args):
    run = f(*args)
    return _steps.Run(**vars(run) | {"C1": 0.9 * run.C1})


# Name → the fault, and the claims that must each fail.
FAULTS = {
    "gradient factor": (
        Plant(entrywise._sample_gradient, halved_penalty),
        "taylor-runs lipschitz pullback-frames pullback-uniform",
    ),
    "no projection in the full gradient": (
        Plant(stiefel.projection, lambda f, point, vector: vector, within=history),
        "lipschitz pullback-uniform",
    ),
    "retraction a hundredth too far": (
        Plant(stiefel.retraction, lambda f, point, vector: f(point, 1.01 * vector)),
        "taylor-runs lipschitz transport-runs pullback-frames pullback-uniform",
    ),
    "retraction with a kink": (
        Plant(stiefel.retraction, kinked_retraction),
        "transport-differentiable",
    ),
    "retraction that jumps where it changes method": (
        Plant(stiefel.qf, lambda f, matrix: f(matrix)[:, ::-1], within=stiefel),
        "transport-runs",
    ),
    "general: steps ignore the rate": (
        Plant(riemannian._scaled, lambda f, vector, factor: f(vector, -0.3)),
        "sequence-runs taylor-runs",
    ),
    "entrywise: steps are longer than their recorded rate": (
        Plant(learning_rate, times(1e-3), within=iteration),
        "sequence-runs",
    ),
    # skwlra has none of these formulas, so the faults go into the statements.
    "C₁ on the sphere short by a tenth": (Plant(_steps._sphere_run, small_C1), "lipschitz"),
    "Hessian of h for that of h∘R": (
        Plant(expansions._pullback_hessian, lambda f, h, R: sympy.hessian(h, list(R))),
        "taylor-exact",
    ),
    "Christoffel symbols with two indices swapped": (
        Plant(transport._christoffel, lambda f, slopes, i, j, k: f(slopes, k, j, i)),
        "transport-exact",
    ),
    "√m for m in Lemma 2.14": (
        Plant(pullback._stretch_bound, lambda f, size, bound: f(sympy.sqrt(size), bound)),
        "pullback-exact",
    ),
    "L for 2L": (Plant(sequences._largest_drop, times(sympy.S.Half)), "sequence-exact"),
}
SLOW = {"gradient factor", "no projection in the full gradient", "retraction a hundredth too far"}


def holding(claims):
    return [claim for claim in claims.split() if CLAIMS[claim].check(Context()).holds]


@pytest.mark.parametrize("name", cases(FAULTS, SLOW))
def test_the_fault_makes_its_claims_fail(name):
    plant, claims = FAULTS[name]
    with planted(plant):
        assert holding(claims) == []


def test_every_claim_meets_a_fault():
    assert {claim for _, claims in FAULTS.values() for claim in claims.split()} == set(CLAIMS)


@pytest.mark.thorough
def test_planting_alone_fails_nothing():
    faults = "gradient factor", "retraction with a kink", "general: steps ignore the rate"
    with planted(*(FAULTS[name][0].harmless() for name in faults)):
        assert holding(" ".join(CLAIMS)) == list(CLAIMS)

"""A fault in the shipped iterations makes the matching claim about whole runs fail."""

from dataclasses import replace

import numpy as np
import pytest

from skwlra._backend.kernels import entrywise
from skwlra._backend.kernels.rate import learning_rate, rate_from_kappa
from skwlra._models.riemannian import adaptive as rows
from skwlra._models.riemannian.paper import adaptive_rate, bounds, riemannian
from skwlra._models.riemannian.paper.sampling import AliasTable
from skwlra._optim.objective import Objective
from skwlra._optim.penalties import Frobenius
from skwlra._optim.point import Point
from tests.verification.planting import Plant, cases, planted, times
from verification import _decay
from verification._claim import Context
from verification.claims import convergence, cross_checks, lemmas, optima

GROUPS = convergence, cross_checks, lemmas, optima
CLAIMS = {claim.name: claim for group in GROUPS for claim in group.CLAIMS}


def peeking(module, source, squared_norm):
    """The rate counts its own step's gradient, which is read off the last call of `source`."""
    current = 0.0

    def watch(f, *args):
        nonlocal current
        result = f(*args)
        current = squared_norm(result, *args)
        return result

    def peek(f, rate, accumulated, step):
        return f(rate, accumulated + current, step)

    return [Plant(source, watch), Plant(learning_rate, peek, within=module)]


def cell_squared_norm(residual, value, lambda_, u, x, v, by_u, by_x, by_v):
    projected = entrywise._projected_squared_norm
    return projected(u, by_u) + by_x @ by_x + projected(v, by_v)


def constant_rate(f, rate, accumulated, step):
    return rate.initial


def summable_rate(f, rate, accumulated, step):
    return f(rate, accumulated, step) / (1 / rate.per_gradient + accumulated)


def without_first_component(f, penalty, V, loss_gradient):
    return f(penalty, V, loss_gradient * (np.arange(V.shape[1]) > 0))


def doubled_ridge(f, objective, point):
    return f(replace(objective, lam=2 * objective.lam), point)


# Name → the fault, and the claims that must each fail. The solvers share rule (2.6), so its faults
# go into one solver at a time: a claim that looked at only one of them would otherwise pass here.
FAULTS = {
    "general: current gradient in the rate": (
        peeking(riemannian, riemannian._checked_norm, lambda norm, *args: norm**2),
        "rate-rule expected-descent pymanopt-iterates",
    ),
    "general: rate never decays": (
        [Plant(learning_rate, constant_rate, within=riemannian)],
        "decay-sphere rate-sums",
    ),
    "general: norms are not squared": (
        [Plant(riemannian._checked_norm, lambda f, *args: f(*args) ** 0.5)],
        "rate-rule",
    ),
    "general: rates are summable": (
        [Plant(learning_rate, summable_rate, within=riemannian)],
        "rate-sums",
    ),
    "entrywise: current gradient in the rate": (
        peeking(entrywise, entrywise._sample_gradient, cell_squared_norm),
        "rate-rule pymanopt-iterates",
    ),
    "entrywise: norm before projection": (
        [Plant(entrywise._projected_squared_norm, lambda f, u, g: g @ g)],
        "rate-rule",
    ),
    # Not through `learning_rate`: these millions of steps need the compiled kernel.
    "entrywise: rate never decays": (
        [Plant(adaptive_rate, lambda f, *args: f(*args)._replace(per_gradient=0.0))],
        "decay-paper-kappa decay-sharp-kappa rate-sums",
    ),
    "entrywise: wrong exponent": (
        [Plant(adaptive_rate, lambda f, kappa, alpha, epsilon: f(kappa, alpha, epsilon / 2))],
        "rate-rule",
    ),
    "entrywise: cells drawn without their weights": (
        [Plant(AliasTable.draw, lambda f, table, n, rng: rng.integers(len(table.shares), size=n))],
        "cell-probabilities",
    ),
    "entrywise: kappa is O(sqrt(lambda))": (
        [Plant(bounds.paper_limit, lambda f, k, lambda_: f(k, lambda_) / lambda_**0.5)],
        "small-lambda-is-slow",
    ),
    "rows: rate never decays": (
        [Plant(learning_rate, constant_rate, within=rows)],
        "rate-rule-default-solver",
    ),
    "rows: wrong exponent": (
        [Plant(rate_from_kappa, lambda f, kappa, alpha, _: f(kappa, alpha, 0.0), within=rows)],
        "rate-rule-default-solver",
    ),
    # Without a polish, the only inner product of points is the ⟨gradient, direction⟩ of the rule.
    "rows: norm outside the metric": (
        [Plant(Point.inner, lambda f, gradient, direction: f(direction, direction))],
        "rate-rule-default-solver",
    ),
    "rows: gradient lacks a component": (
        [Plant(Frobenius.gradient, without_first_component)],
        "decay-default-solver pymanopt-optimum optimum-unpenalised",
    ),
    "rows: gradient is halved": (
        [Plant(Frobenius.gradient, times(0.5))],
        "pymanopt-eliminated-rows",
    ),
    "rows: ridge is doubled": (
        [Plant(Objective.regression, doubled_ridge)],
        "pymanopt-optimum pymanopt-eliminated-rows optimum-penalised",
    ),
    # skwlra has no such bound, so the fault goes into the statement.
    "Lemma 2.18 with b for b − 1": (
        [Plant(lemmas._series_bound, lambda f, first, b: f(first, b) * (b - 1) / b)],
        "series-bound",
    ),
}
SLOW = {
    "general: current gradient in the rate",
    "general: rate never decays",
    "general: norms are not squared",
    "entrywise: current gradient in the rate",
    "entrywise: norm before projection",
    "entrywise: rate never decays",
    "rows: gradient lacks a component",
}


def holding(claims):
    return [claim for claim in claims.split() if CLAIMS[claim].check(Context()).holds]


@pytest.mark.parametrize("name", cases(FAULTS, SLOW))
def test_claims_fail(name):
    plants, claims = FAULTS[name]
    with planted(*plants):
        assert holding(claims) == []


def test_every_claim_meets_a_fault():
    assert {claim for _, claims in FAULTS.values() for claim in claims.split()} == set(CLAIMS)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param("entrywise: current gradient in the rate", marks=pytest.mark.thorough),
        "rows: gradient is halved",
    ],
)
def test_planting_alone_fails_nothing(name):
    plants, claims = FAULTS[name]
    with planted(*(plant.harmless() for plant in plants)):
        assert holding(claims) == claims.split()


def test_a_fault_in_a_method_ends_with_its_block():
    plants, claim = FAULTS["entrywise: cells drawn without their weights"]
    with planted(*plants):
        assert not holding(claim)
    assert holding(claim)


@pytest.mark.thorough
def test_decay_shows_nothing_if_the_control_decays_too():
    # The β of the runs that the control is compared with.
    with planted(Plant(_decay._FROZEN_BETA, 0.04, within=_decay)):
        finding = CLAIMS["decay-sphere"].check(Context())
    assert not finding.holds
    assert "control" in finding.detail

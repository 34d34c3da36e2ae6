import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from skwlra import confinement
from skwlra._models.riemannian.paper import check_kappa


def limit(bound, k, lambda_):
    return lambda_ / (4 * k + 2 * lambda_**2) if bound == "paper" else 1 / (1 + 2 * lambda_)


def test_paper_constants_are_those_printed():
    a, k, lambda_, kappa = 25, 3, 0.7, 0.02
    rho0 = (1 + 16 * k * kappa) * a / (4 * lambda_ - 16 * k * kappa - 8 * lambda_**2 * kappa)
    rho1 = rho0 + a * kappa + (16 * k * a + 8 * lambda_**2 * rho0 + 16 * k * rho0) * kappa**2
    result = confinement(a, k, lambda_, kappa)
    assert (result.kappa, result.rho0, result.rho1) == pytest.approx((kappa, rho0, rho1))


def test_sharp_ball_is_invariant_and_no_smaller_one_is():
    a, lambda_, kappa = 4.0, 0.1, 0.3
    rho0 = confinement(a, 2, lambda_, kappa, bound="sharp").rho0
    angles = np.linspace(0, 2 * np.pi, 100_001)
    c = np.stack([np.cos(angles), np.sin(angles)], axis=1)

    def farthest(rho):
        x = np.array([np.sqrt(rho), 0])
        moved = x + 2 * kappa * ((np.sqrt(a) - c @ x)[:, None] * c - lambda_ * x)
        return np.max(np.sum(moved**2, axis=1))

    assert farthest(rho0) == pytest.approx(rho0, rel=1e-8)
    assert farthest(0.99 * rho0) > 0.99 * rho0


@pytest.mark.parametrize("bound", ["paper", "sharp"])
@given(
    a=st.just(0.0) | st.floats(1e-3, 1e3),
    k=st.integers(1, 4),
    lambda_=st.floats(1e-4, 50),
    fraction=st.floats(1e-3, 0.999),
)
def test_constants_satisfy_definition_2_5(bound, a, k, lambda_, fraction):
    kappa = fraction * limit(bound, k, lambda_)
    result = confinement(a, k, lambda_, kappa, bound=bound)
    assert 0 < result.rho0 < result.rho1
    rng = np.random.default_rng(0)
    u, v, direction = (z / np.linalg.norm(z, axis=0) for z in rng.normal(size=(3, k, 500)))
    values = np.sqrt(a) * rng.choice([-1, 0.3, 1], 500)

    def point_and_gradient(rho):
        x = direction * np.sqrt(rho)
        return x, -2 * (values - np.sum(u * x * v, axis=0)) * u * v + 2 * lambda_ * x

    x, gradient = point_and_gradient(result.rho0 * rng.choice([0, 0.5, 1], 500))
    assert np.sum((x - kappa * gradient) ** 2, axis=0).max() <= result.rho1 * (1 + 1e-12)  # (2.2)
    x, gradient = point_and_gradient(rng.uniform(result.rho0, result.rho1, 500))
    margin = np.sum(2 * x * gradient - kappa * gradient**2, axis=0)
    assert margin.min() >= -1e-12 * result.rho1  # (2.3)


@pytest.mark.parametrize("bound", ["paper", "sharp"])
def test_rho1_covers_the_start(bound):
    assert confinement(1, 2, 0.5, 0.01, x0=[30, 40], bound=bound).rho1 == 2500


@pytest.mark.parametrize("bound", ["paper", "sharp"])
@pytest.mark.parametrize("lambda_", [1e-8, 0.3, 100])
def test_kappa_may_approach_its_limit_but_not_reach_it(bound, lambda_):
    edge = limit(bound, 2, lambda_)
    for kappa in (1e-300, np.nextafter(edge, 0)):
        result = confinement(1, 2, lambda_, kappa, bound=bound)
        assert 0 < result.rho0 < result.rho1 < np.inf
        assert check_kappa(kappa, 2, lambda_) == kappa
    with pytest.raises(ValueError, match=f"too large for bound='{bound}'"):
        confinement(1, 2, lambda_, edge, bound=bound)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"a": -1}, "largest squared entry"),
        ({"a": np.ones((2, 2))}, "largest squared entry"),
        ({"a": 1e308}, "overflows"),
        ({"k": 0}, "k must be"),
        ({"lambda_": 0}, "lambda_ must be"),
        ({"kappa": -1}, "kappa must be"),
        ({"bound": "tight"}, "bound must be"),
        ({"x0": [1]}, "x0 must be"),
        ({"x0": [1, np.nan]}, "x0 must be"),
    ],
)
def test_bad_arguments_are_refused(change, message):
    with pytest.raises(ValueError, match=message):
        confinement(**{"a": 1, "k": 2, "lambda_": 0.1, "kappa": 0.01} | change)

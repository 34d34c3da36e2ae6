import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skwlra import adaptive_sgd, deterministic_sgd
from tests.models.riemannian.paper.problems import draw_samples, make_problem
from verification._literal import dense_measures, retract, sample_gradient


def literal_rates(a, x0, lam, K, count):
    k = len(x0)
    rho0 = max(np.sum(x0**2), a / (4 * lam))
    first = (lam + 2 * lam**0.5 + 1) * a
    second = 32 * k * a * lam + 8 * k * (2 + lam**2) * (2 * lam * rho0 + (np.pi**2 + 12) / 6)
    return 1 / (np.arange(1, count + 1) * K * max(first, second**0.5))


@pytest.mark.parametrize(
    ("scale", "lambda_"),
    [(1, 1e-3), (1, 0.7), (5, 0.05)],
    ids=["rho0 from the data", "rho0 from the start", "phi from the largest entry"],
)
@pytest.mark.parametrize(("m", "n", "k"), [(12, 9, 3), (12, 9, 1), (4, 9, 4)])
def test_matches_the_literal_algorithm(m, n, k, scale, lambda_):
    A, W, init = make_problem(m, n, k)
    A, samples = scale * A, draw_samples(W, 300)
    result = deterministic_sgd(
        A, W, k, lambda_, n_steps=300, K=0.2, init=init, samples=samples, record_every=7
    )
    rates, point = literal_rates(np.max(A[W > 0] ** 2), init[1], lambda_, 0.2, 301), init
    for rate, tau, gamma in zip(rates[:-1], *samples, strict=True):
        point = retract(point, sample_gradient(A[tau, gamma], lambda_, *point, tau, gamma), -rate)

    for actual, wanted, start in zip((result.U, result.x, result.V), point, init, strict=True):
        assert_allclose(actual, wanted, rtol=0, atol=1e-10)
        assert np.abs(actual - start).max() > 1e-3
    assert_allclose(result.history["learning_rate"], rates[result.history["step"]], rtol=1e-12)
    for name, value in dense_measures(A, W, lambda_, *point).items():
        assert result.history[name][-1] == pytest.approx(value)


def test_default_k_is_section_4s_and_unweighted_cells_do_not_count():
    A, W, init = make_problem()
    result = deterministic_sgd(np.where(W > 0, A, 1e6), W, 3, 0.01, n_steps=1, init=init)
    expected = literal_rates(np.max(A[W > 0] ** 2), init[1], 0.01, 1e4, 2)
    assert_allclose(result.history["learning_rate"], expected, rtol=1e-12)


def test_one_seed_gives_both_algorithms_the_same_start_and_draw():
    A, W, _ = make_problem()
    first = deterministic_sgd(A, W, 3, 0.01, n_steps=1, K=1, random_state=4)
    kappa = first.history["learning_rate"][0]
    second = adaptive_sgd(A, W, 3, 0.01, n_steps=1, kappa=kappa, random_state=4)
    assert_array_equal(first.U, second.U)


@pytest.mark.parametrize(
    "bad", [{"K": 0}, {"K": np.inf}, {"K": "1"}, {"k": 10}, {"lambda_": 0}, {"n_steps": -1}]
)
def test_a_bad_argument_is_named(bad):
    A, W, _ = make_problem()
    with pytest.raises(ValueError, match=f"^{next(iter(bad))} must be"):
        deterministic_sgd(A, W, **{"k": 3, "lambda_": 0.01, "n_steps": 5, **bad})


@pytest.mark.parametrize(("scale", "K"), [(1e200, 1), (1, 1e-12)])
def test_an_overflow_names_the_remedy(scale, K):
    A, W, init = make_problem()
    with pytest.raises(FloatingPointError, match="raise K"):
        deterministic_sgd(scale * A, W, 3, 0.5, n_steps=100, K=K, init=init, random_state=0)

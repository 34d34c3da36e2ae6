import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import coo_array

from skwlra import adaptive_sgd, confinement
from skwlra._data.input import read_entries
from skwlra._models.riemannian.paper import EntrywiseSGD, adaptive_rate, iteration
from tests.models.riemannian.paper.problems import draw_samples, make_problem, orthonormality_error
from verification._literal import dense_measures, literal_sgd


def assert_matches_literal(A, W, init, samples, lambda_=1e-3, kappa=0.05, alpha=1, epsilon=1 / 64):
    rule = {"kappa": kappa, "alpha": alpha, "epsilon": epsilon}
    k, n_steps = len(init[1]), len(samples[0])
    result = adaptive_sgd(A, W, k, lambda_, n_steps=n_steps, init=init, samples=samples, **rule)
    expected, rates = literal_sgd(A, lambda_, init, samples, **rule)
    for actual, wanted in zip((result.U, result.x, result.V), expected, strict=True):
        assert_allclose(actual, wanted, rtol=0, atol=1e-10)
    assert_allclose(result.history["learning_rate"], rates[[0, -1]], rtol=1e-10)
    return result


def assert_same_point(first, second):
    for name in "UxV":
        assert_array_equal(getattr(first, name), getattr(second, name))


@pytest.fixture
def declined(monkeypatch):
    """The kernel's state at each step that it left to a QR factorisation."""
    factors, literal_step = [], iteration._literal_step

    def spy(factor, index):
        factors.append(factor)
        return literal_step(factor, index)

    monkeypatch.setattr(iteration, "_literal_step", spy)
    return factors


@pytest.mark.parametrize(
    ("m", "n", "k"), [(12, 9, 3), (12, 9, 1), (4, 9, 4), (9, 4, 4), (3, 3, 3), (40, 35, 19)]
)
def test_matches_the_literal_algorithm(m, n, k):
    A, W, init = make_problem(m, n, k)
    result = assert_matches_literal(A, W, init, draw_samples(W, 2000))
    for moved, start in zip((result.U, result.x, result.V), init, strict=True):
        assert np.abs(moved - start).max() > 0.1


def test_matches_under_the_papers_kappa_without_any_factorisation(declined):
    A, W, init = make_problem()
    kappa = 0.9 * 0.05 / (12 + 2 * 0.05**2)
    result = assert_matches_literal(A, W, init, draw_samples(W, 2000), 0.05, kappa, 10, 0.5)
    assert np.abs(result.U - init[0]).max() > 0.1
    assert not declined


def test_matches_when_ill_conditioning_forces_folds(declined):
    A, W, init = make_problem(noise=0.3)
    assert_matches_literal(A, W, init, draw_samples(W, 2000), alpha=3)
    assert any(np.linalg.norm(factor.inverse, 2) > 20 for factor in declined)


def test_matches_across_periodic_folds():
    A, W, init = make_problem()
    entries = read_entries(A, W, dtype=np.float64)
    sgd = EntrywiseSGD(entries, 1e-3, init, adaptive_rate(0.05, 1, 0.25), np.random.default_rng(0))
    sgd._fold_period = 50
    draws = np.random.default_rng(0).integers(len(sgd.cells.rows), size=2000)
    sgd.visit(draws)
    samples = sgd.cells.rows[draws], sgd.cells.columns[draws]
    expected, _ = literal_sgd(A, 1e-3, init, samples, 0.05, 1, 0.25)
    for actual, wanted in zip(sgd.point(), expected, strict=True):
        assert_allclose(actual, wanted, rtol=0, atol=1e-10)
    assert_array_equal(sgd._left.mixer, np.eye(3))


@pytest.mark.parametrize("offset", [0, 1e-9, -1e-9])
def test_matches_when_the_first_step_has_a_singular_t(declined, offset):
    A, W, (U, x, V) = make_problem()
    # Choose a_00 so that T's least eigenvalue, 1 + (u·h − ‖u‖‖h‖)/2, is `offset`.
    u, direction = U[0], x * V[0]
    length = 2 * (1 - offset) / (np.linalg.norm(u) * np.linalg.norm(direction) - u @ direction)
    A[0, 0] = u @ direction - length / (2 * 0.9)
    rows, cols = draw_samples(W, 2000)
    rows[0] = cols[0] = 0
    assert_matches_literal(A, W, (U, x, V), (rows, cols), kappa=0.9)
    u, h = declined[0].row, declined[0].step
    assert abs(np.linalg.det(np.eye(3) + (np.outer(u, h) + np.outer(h, u)) / 2)) < 1e-7


def test_matches_after_a_huge_step(declined):
    A, W, (U, x, V) = make_problem(k=1)
    # The residual's sign makes u·h positive, so T is far from singular.
    A[0, 0] = -1e4 * np.sign(U[0, 0] * V[0, 0])
    assert_matches_literal(A, W, (U, x, V), ([0], [0]), kappa=0.5)
    assert len(declined) == 2


@given(st.integers(1, 6), st.integers(1, 6), st.integers(1, 6), st.integers(0, 999), st.data())
def test_matches_for_any_shape_and_rule(m, n, k, seed, data):
    A, W, init = make_problem(m, n, min(m, n, k), seed)
    kappa, epsilon = data.draw(st.floats(1e-6, 0.9)), data.draw(st.floats(1e-3, 0.5))
    assert_matches_literal(A, W, init, draw_samples(W, 20), kappa=kappa, epsilon=epsilon)


@pytest.mark.parametrize(
    ("kappa", "n_steps"),
    [
        pytest.param(0.05, 10_000_000, marks=pytest.mark.thorough),
        (0.05, 1_000_000),
        (1e-9, 1_000_000),
    ],
)
def test_stays_orthonormal(kappa, n_steps):
    A, W, init = make_problem(k=2)
    result = adaptive_sgd(A, W, 2, 1e-3, n_steps=n_steps, kappa=kappa, init=init, random_state=0)
    assert orthonormality_error(result.U) < 1e-10
    assert orthonormality_error(result.V) < 1e-10


def test_random_draws_minimise_the_weighted_objective():
    A, W, _ = make_problem(k=2, noise=0.5)
    result = adaptive_sgd(A, W, 2, 1e-3, n_steps=500_000, kappa=0.1, alpha=0.1, random_state=0)
    point = result.U, result.x, result.V
    weighted = dense_measures(A, W, 1e-3, *point)["gradient_norm"]
    assert weighted < result.history["gradient_norm"][0] / 10
    assert weighted < dense_measures(A, W > 0, 1e-3, *point)["gradient_norm"] / 3


@given(st.integers(0, 999), st.floats(1e-3, 10), st.floats(0.01, 0.99))
def test_rho_stays_within_the_sharp_confinement(seed, lambda_, fraction):
    A, W, init = make_problem(4, 3, 2, seed)
    kappa = fraction / (1 + 2 * lambda_)
    options = {"kappa": kappa, "alpha": 1e3, "init": init, "random_state": seed}
    history = adaptive_sgd(A, W, 2, lambda_, n_steps=30, record_every=1, **options).history
    limit = confinement(np.max(A**2), 2, lambda_, kappa, x0=init[1], bound="sharp").rho1
    assert history["rho"].max() <= limit * (1 + 1e-12)
    assert (np.diff(history["learning_rate"]) <= 0).all()


def test_history_matches_dense_formulas():
    A, W, init = make_problem()
    rows, cols = samples = draw_samples(W, 30)
    history = adaptive_sgd(
        A, W, 3, 0.01, n_steps=25, kappa=0.1, init=init, samples=samples, record_every=10
    ).history
    assert list(history) == ["step", "objective", "loss", "gradient_norm", "learning_rate", "rho"]
    assert history["step"].tolist() == [0, 10, 20, 25]
    for record in pd.DataFrame(history).to_dict("records"):
        t = record.pop("step")
        point, rates = literal_sgd(A, 0.01, init, (rows[:t], cols[:t]), 0.1, 1, 1 / 64)
        expected = {**dense_measures(A, W, 0.01, *point), "learning_rate": rates[-1]}
        assert record == pytest.approx(expected, rel=1e-11)


def test_no_steps_return_the_start_and_the_default_kappa():
    A, W, init = make_problem()
    result = adaptive_sgd(A, W, 3, 0.5, n_steps=0, init=init, samples=([], []))
    assert_allclose(result.U, init[0], atol=1e-14)
    assert result.history["step"].tolist() == [0]
    assert result.history["learning_rate"] == pytest.approx([0.9 * 0.5 / 12.5])


def test_iterates_depend_on_the_seed_and_not_on_recording():
    A, W, _ = make_problem()
    options = {"n_steps": 70_000, "kappa": 0.1, "alpha": 3}
    first = adaptive_sgd(A, W, 3, 1e-3, random_state=0, **options)
    assert_same_point(
        first, adaptive_sgd(A, W, 3, 1e-3, random_state=0, record_every=777, **options)
    )
    assert not np.allclose(first.U, adaptive_sgd(A, W, 3, 1e-3, random_state=1, **options).U)


def test_missing_cells_may_be_nan_absent_or_of_zero_weight():
    A, W, _ = make_problem()
    observed = W > 0
    forms = [
        (A, observed * 1e300),
        (np.where(observed, A, np.nan), None),
        (coo_array((A[observed], observed.nonzero()), A.shape), None),
    ]
    first, *others = (adaptive_sgd(*form, 3, 0.1, n_steps=99, random_state=0) for form in forms)
    for other in others:
        assert_same_point(first, other)


def test_arguments_are_not_written_to():
    A, W, init = make_problem()
    copies = [array.copy() for array in (A, W, *init)]
    adaptive_sgd(A, W, 3, 0.1, n_steps=50, init=init, random_state=0)
    for array, copy in zip((A, W, *init), copies, strict=True):
        assert_array_equal(array, copy)


def test_memory_does_not_grow_with_the_steps():
    A, W, init = make_problem(k=1)
    peaks = []
    for n_steps in (1, 200_000, 1_000_000):  # the first run loads the kernels
        tracemalloc.start()
        adaptive_sgd(A, W, 1, 0.1, n_steps=n_steps, init=init, random_state=0)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.5 * peaks[1]


@pytest.mark.parametrize("kappa", [1e-7, 1e-300])
def test_a_huge_beta_keeps_the_rate_at_kappa(kappa):
    A, W, _ = make_problem()
    history = adaptive_sgd(A, W, 3, 1e-4, n_steps=99, kappa=kappa, alpha=1e5).history
    assert_allclose(history["learning_rate"], kappa, rtol=1e-14)


def test_zero_data_stay_at_zero():
    result = adaptive_sgd(np.zeros((5, 4)), None, 2, 0.1, n_steps=100, random_state=0)
    assert_array_equal(result.x, 0)
    assert orthonormality_error(result.U) < 1e-14


@pytest.mark.parametrize("scale", [1e100, 1e200])
def test_overflow_is_reported(scale):
    A, W, _ = make_problem()
    with pytest.raises(FloatingPointError, match="Scale the data down"):
        adaptive_sgd(scale * A, W, 3, 0.1, n_steps=10, random_state=0)


def test_the_private_class_accepts_any_kappa_and_reports_the_escape():
    A, W, init = make_problem()
    entries = read_entries(A, W, dtype=np.float64)
    sgd = EntrywiseSGD(entries, 1, init, adaptive_rate(5, 1e300, 0.5), np.random.default_rng(0))
    sgd.run(10)
    assert np.linalg.norm(sgd.point()[1]) > 1e6
    with pytest.raises(FloatingPointError):
        sgd.run(1000)


U0, X0, V0 = np.eye(4, 2), np.ones(2), np.eye(3, 2)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"k": 0}, "k must be an integer"),
        ({"k": 1.5}, "k must be an integer"),
        ({"k": 4}, r"at most min\(m, n\) = 3"),
        ({"lambda_": 0}, "lambda_ must be"),
        ({"lambda_": np.nan}, "lambda_ must be"),
        ({"n_steps": -1}, "n_steps must be"),
        ({"n_steps": True}, "n_steps must be"),
        ({"record_every": 0}, "record_every must be"),
        ({"kappa": 0}, "kappa must be"),
        ({"kappa": "auto"}, "kappa must be"),
        ({"kappa": 0.5}, r"\(3.21\) needs kappa < 0.0588235.*sharp bound needs kappa < 0.5"),
        ({"alpha": np.inf}, "alpha must be"),
        ({"alpha": 1e-300}, "beta underflows"),
        ({"epsilon": 0}, "epsilon must be"),
        ({"epsilon": 0.6}, "epsilon must be at most"),
        ({"A": np.full((4, 3), np.inf)}, r"\bA\b"),
        ({"W": -np.ones((4, 3))}, r"\bW\b"),
        ({"W": np.zeros((4, 3))}, r"\b[AW]\b"),
        ({"init": (U0, X0)}, "triple"),
        ({"init": (U0, 1j * X0, V0)}, "real arrays"),
        ({"init": (U0, X0, V0.T)}, r"V must have shape \(3, 2\)"),
        ({"init": (U0, np.nan * X0, V0)}, "x must be finite"),
        ({"init": (2 * U0, X0, V0)}, "U must have orthonormal"),
        ({"samples": 3}, "pair"),
        ({"samples": ([0], [1])}, "at least n_steps=2"),
        ({"samples": ([0, 0, 0], [1, 1])}, "one length"),
        ({"samples": ([0.0, 0.0], [1, 1])}, "integers"),
        ({"samples": ([0, -1], [1, 1])}, r"rows\[1\] = -1"),
        ({"samples": ([0, 0], [3, 1])}, r"cols\[0\] = 3"),
        ({"samples": ([0, 2], [1, 1])}, r"cell \(2, 1\) at step 1"),
        ({"samples": ([3, 0], [2, 1])}, r"cell \(3, 2\) at step 0"),
    ],
)
def test_bad_arguments_are_refused(change, message):
    W = 1 - np.eye(4, 3, k=-1)
    arguments = {"A": np.ones((4, 3)), "W": W, "k": 2, "lambda_": 0.5, "n_steps": 2}
    with pytest.raises(ValueError, match=message):
        adaptive_sgd(**arguments | change)

"""The parameters that steer the descent, and what it reports."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning

from tests.helpers import (
    assert_close,
    assert_same_fit,
    each_center,
    each_penalty,
    each_shape,
    fitted_matrix,
    planted,
    tight,
    wlra,
)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_pure_sgd_nears_the_optimum_on_digits():
    X = load_digits().data
    X[np.random.default_rng(0).random(X.shape) > 0.6] = np.nan
    optimum = wlra(12, lam=0.02, tol=1e-10).fit(X).objective_
    model = wlra(12, lam=0.02, polish=None, max_iter=100).fit(X)
    assert model.objective_ == pytest.approx(optimum, rel=1e-3)
    assert "lbfgs" not in model.history_["stage"]


@each_shape
@each_penalty
@pytest.mark.parametrize(
    "options",
    [{"polish": None}, {"polish": "lbfgs"}, {"batch_size": 1}, {"batch_size": 999}, {"kappa": 50}],
    ids=str,
)
def test_every_route_reaches_the_same_optimum(shape, penalty, options):
    X, W = planted(shape)
    optimum = tight(penalty=penalty, lam=1).fit(X, weights=W).objective_
    model = wlra(penalty=penalty, lam=1, max_iter=3000, **options).fit(X, weights=W)
    assert model.objective_ == pytest.approx(optimum, rel=2e-3)


@pytest.mark.sampled
@each_shape
@each_penalty
@each_center
@pytest.mark.parametrize("lam", [0, "auto"])
def test_history_has_a_row_for_each_pass_of_the_kept_fit(shape, penalty, center, lam):
    X, W = planted(shape)
    model = wlra(lam=lam, penalty=penalty, center=center).fit(X, weights=W)
    history = pd.DataFrame(model.history_)
    assert list(history) == ["stage", "objective", "gradient_norm", "learning_rate", "seconds"]
    assert model.converged_
    assert len(history) == model.n_iter_ >= 1
    assert history["objective"].iloc[-1] == pytest.approx(model.objective_, rel=1e-3)


@pytest.mark.sampled
@each_shape
@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({}, "Raise max_iter"),
        ({"polish": None}, 'Use polish="auto"'),
        ({"solver": "entrywise"}, 'Use solver="adaptive"'),
    ],
)
@pytest.mark.parametrize("method", ["fit", "fit_transform"])
def test_running_out_of_passes_warns_once_with_a_remedy(shape, options, remedy, method):
    model = wlra(lam="auto", max_iter=2, tol=1e-12, n_init=2, **options)
    with pytest.warns(ConvergenceWarning, match=f"max_iter=2 .*{remedy}") as caught:
        getattr(model, method)(planted(shape)[0])
    assert [warning.filename for warning in caught] == [__file__]
    assert (model.n_iter_, model.converged_) == (2, False)


@each_shape
@each_penalty
@each_center
def test_a_warm_start_at_the_optimum_stays_there(shape, penalty, center):
    X, W = planted(shape)
    model = tight(penalty=penalty, center=center, scale="std", warm_start=True).fit(X, weights=W)
    expected = fitted_matrix(model)
    model.set_params(tol=1e-5).fit(X, weights=W)
    assert model.n_iter_ <= 2
    assert_close(fitted_matrix(model), expected, 1e-5)


@each_shape
@each_penalty
@pytest.mark.parametrize(
    "earlier", [{"n_components": 1}, {"n_components": 4}, {"lam": 1e300}, {"center": None}], ids=str
)
def test_a_warm_start_from_another_model_finds_the_optimum(shape, penalty, earlier):
    X, W = planted(shape)
    cold = wlra(penalty=penalty, lam=1).fit(X, weights=W)
    model = wlra(**cold.get_params() | earlier).fit(X[2:], weights=W[2:])
    model.set_params(**cold.get_params() | {"warm_start": True}).fit(X, weights=W)
    assert model.objective_ == pytest.approx(cold.objective_, rel=1e-3)


def test_a_warm_start_needs_the_same_columns():
    X, _ = planted()
    with pytest.raises(ValueError, match="warm_start=False"):
        wlra(warm_start=True).fit(X).fit(X[:, 1:])


@pytest.mark.thorough
def test_more_starts_escape_local_minima():
    gains = []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        X, W = rng.normal(size=(8, 8)), rng.lognormal(0, 3, (8, 8))
        one, many = (
            wlra(1, lam=1e-3, n_init=n, max_iter=1000).fit(X, weights=W).objective_ for n in (1, 6)
        )
        gains.append(1 - many / one)
    assert min(gains) > -1e-9
    assert max(gains) > 0.01


@pytest.mark.thorough
@pytest.mark.parametrize("make_seed", [int, np.random.RandomState, np.random.default_rng])
def test_a_seed_fixes_the_fit(make_seed):
    X, _ = planted()
    models = (wlra(lam="auto", polish=None, tol=1e-3, random_state=make_seed(s)) for s in (1, 1, 2))
    first, second, other = (model.fit(X) for model in models)
    assert_same_fit(first, second)
    assert first.objective_ != other.objective_


def test_a_small_default_fit_is_the_same_without_a_seed():
    X, _ = planted()
    assert_same_fit(*(wlra(lam="auto", random_state=None).fit(X) for _ in range(2)))


def test_verbose_shows_each_stage_and_changes_nothing(capsys):
    X, _ = planted()
    quiet = wlra(lam="auto", n_init=2).fit(X)
    assert capsys.readouterr() == ("", "")
    assert_same_fit(wlra(lam="auto", n_init=2, verbose=1).fit(X), quiet)
    out, err = capsys.readouterr()
    assert out == ""
    assert all(text in err for text in ("choosing lam", "fitting: 100%", "start 2", "objective="))


@pytest.mark.sampled
@each_shape
@each_penalty
def test_auto_lam_predicts_nearly_as_well_as_the_best_of_a_grid(shape, penalty):
    complete, _ = planted((4 * shape[0], 4 * shape[1]), 3, missing=0, noise=3)
    hidden = np.random.default_rng(0).random(complete.shape) < 0.6

    def error(lam):
        model = wlra(4, lam=lam, penalty=penalty).fit(np.where(hidden, np.nan, complete))
        return np.sqrt(np.mean((fitted_matrix(model) - complete)[hidden] ** 2))

    grid = np.logspace(-2.5, 0, 8) * (100 if penalty == "nuclear" else 1)
    assert error("auto") < 1.03 * min(map(error, grid))


@pytest.mark.parametrize("copies", [1, 40])
def test_tol_bounds_what_is_left_to_gain_at_any_size(copies):
    X = np.tile(planted((200, 80), 3, noise=1.0)[0], (copies, 1))
    options = {"penalty": "nuclear", "lam": 7 * np.sqrt(copies), "batch_size": len(X)}
    model = wlra(5, warm_start=True, **options).fit(X)  # the spare components are slow to settle
    reached = model.objective_
    least = model.set_params(tol=1e-8, max_iter=1000).fit(X).objective_
    assert reached - least < 3e-5 * least


def test_a_rank_far_above_the_true_one_says_why_it_is_slow():
    X = planted((200, 40), 2, missing=0.4)[0]
    with pytest.warns(
        ConvergenceWarning, match="the last ([3-9]|1[0-2]) of them explain about equally"
    ):
        wlra(14, lam=1e-3, max_iter=30).fit(X)


def test_given_rates_are_reported():
    model = wlra(kappa=0.5, alpha=2.0).fit(planted()[0])
    assert_allclose([model.kappa_, model.alpha_], [0.5, 2.0])

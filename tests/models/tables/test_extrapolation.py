"""How far fills and draws go beyond the values of the training rows."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from skwlra import WLRAImputer
from skwlra._models.tables.normal_scores import with_tails
from verification.claims.laws._draws import draw


def imputer(**parameters):
    return WLRAImputer(random_state=0, **parameters)


def alone(value, width):
    return np.where(np.arange(width) == 0, value, np.nan)[None]


def mostly_zero(seed):
    rng = np.random.default_rng(seed)
    return np.maximum(rng.normal(rng.normal(size=(20, 1)), 0.3, (20, 6)) - 0.7, 0)


@pytest.mark.parametrize("n_clusters", ["auto", 1])
def test_a_slope_that_rests_on_one_entry_is_not_followed_beyond_it(n_clusters):
    X = mostly_zero(0)
    X[:, 0] = 0.1 * (X[:, 1] == X[:, 1].max())
    X[X[:, 0] > 0, 1:] *= 2
    filled = imputer(n_clusters=n_clusters).fit(X).transform(alone(0.8, 6))
    assert filled[0, 0] == 0.8
    assert filled[0, 1:].max() < 1.1 * X.max()


@pytest.mark.parametrize("count", [4, 8, 50])
def test_a_slope_that_all_entries_bear_out_is_followed(count):
    X = np.random.default_rng(0).normal(np.outer(np.linspace(1, 2, count), [1, 2, 3]), 1e-3)
    assert_allclose(imputer().fit(X).transform(alone(4.0, 3)), [[4, 8, 12]], rtol=0.1)


def test_twice_the_greatest_value_gives_about_twice_the_greatest_fill():
    X = mostly_zero(0)
    filled = imputer().fit(X).transform(np.where(np.eye(6), 2 * X.max(axis=0), np.nan))
    # The columns are one quantity with noise, so their true slopes are under one.
    assert filled.max() < 2.5 * X.max()


def test_a_pile_of_zeros_does_not_steepen_the_tail():
    values = np.maximum(stats.norm.ppf((np.arange(30) + 0.5) / 30) - 0.7, 0)
    own, at = np.unique(values, return_index=True)
    knots = np.stack([own, stats.norm.ppf((stats.rankdata(values)[at] - 0.5) / 30)])
    values, scores = with_tails(knots, np.array([0, np.inf]), 30)
    assert_allclose(values[1:], scores[1:] - 0.7, rtol=1e-6)
    assert scores[-1] == 4


def test_the_draws_of_a_log_normal_column_have_its_mean_where_it_was_never_seen():
    rng, ratios = np.random.default_rng(0), []
    for _ in range(30):
        x = rng.normal(size=600)
        gaps, amounts = x > 0.5, np.exp(rng.normal(0.6 * x, 0.5))
        X = np.column_stack([np.where(gaps, np.nan, amounts), x])
        sampler = imputer(sample_posterior=True).fit(X)
        drawn = np.mean([sampler.transform(X)[gaps, 0] for _ in range(20)])
        ratios.append(drawn / np.exp(0.6 * x[gaps] + 0.5**2 / 2).mean())
    # A table's ratio has a standard error of 0.12, so that of the mean is 0.02.
    assert np.mean(ratios) == pytest.approx(1, abs=0.12)


def test_a_sampler_has_the_best_guesses_of_a_plain_imputer():
    rng = np.random.default_rng(0)
    X = rng.normal(rng.normal(size=(200, 1)), 0.5, (200, 5))
    X[rng.random(X.shape) < 0.2] = np.nan
    sampler = imputer(sample_posterior=True).fit(X).set_params(sample_posterior=False)
    assert_allclose(sampler.transform(X), imputer().fit_transform(X))


def test_a_relation_that_one_row_showed_is_followed_where_a_new_row_bears_it_out():
    rng = np.random.default_rng(0)
    sizes = np.r_[100, rng.lognormal(size=99), rng.uniform(300, 600, 50)]
    full = rng.normal(np.outer(sizes, [1, 2, 3]))
    new = np.where(np.arange(3) == 0, np.nan, full[100:])
    filled = WLRAImputer(random_state=0).fit(full[:100]).transform(new)
    assert filled[:, 0] == pytest.approx(sizes[100:], rel=0.05)


@pytest.mark.parametrize("seed", [2, 7])
def test_columns_of_noise_do_not_outvote_a_far_row(seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_t(1.5, (400, 1)) + 0.3 * rng.normal(size=(400, 3))
    X = np.c_[X, rng.normal(size=(400, 2))][:200]
    X[rng.random(X.shape) < 0.05] = np.nan
    filled = imputer().fit(X).transform([[np.nan, 5000, 5000, 0, 0]])
    assert filled[0, 0] == pytest.approx(5000, rel=0.1)


def test_a_trend_that_a_dozen_rows_show_is_followed_far_beyond_them():
    rng, times, shares = np.random.default_rng(0), np.arange(12.0), []
    for _ in range(24):
        X = np.c_[times, rng.normal(times, 1.5)]
        shares.append(imputer().fit(X).transform([[55.0, np.nan]])[0, 1] / 55)
    # A slope has a standard error of 0.125, so that of the mean is 0.026.
    assert np.mean(shares) == pytest.approx(1, abs=0.09)


def test_the_only_value_that_is_not_zero_informs_no_fill():
    rng = np.random.default_rng(0)
    X = np.c_[np.zeros(40), rng.normal(rng.normal(size=(40, 1)), 0.5, (40, 3))]
    X[0, 0], X[20:, 0] = 999, np.nan
    assert_allclose(imputer().fit_transform(X)[:, 0], np.r_[999, np.zeros(39)])


def test_a_far_value_in_a_loosely_related_column_still_informs_its_row():
    X = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.65], [0.65, 1]], 2000)
    assert imputer().fit(X).transform([[5.0, np.nan]])[0, 1] == pytest.approx(5 * 0.65, rel=0.2)


def test_a_value_is_not_the_only_one_because_a_sample_has_no_other(monkeypatch):
    monkeypatch.setattr("skwlra._models.tables.screening.sample_size", lambda _: 50)
    rng = np.random.default_rng(0)
    X = np.c_[rng.random((2000, 8)) < 0.02, rng.normal(size=(2000, 2))]
    typical = imputer().fit(X).estimator_.mean_
    assert typical[:8] == pytest.approx(X[:, :8].mean(axis=0), rel=0.1)


def test_a_wild_value_alone_in_its_row_is_not_followed_where_columns_are_mostly_noise():
    rng = np.random.default_rng(0)
    X = rng.normal(np.sqrt(0.4) * rng.normal(size=(2000, 1)), np.sqrt(0.6), (2000, 6))
    assert_allclose(imputer().fit(X).transform([[30.0] + 5 * [np.nan]])[0, 1:], 0, atol=0.2)


@pytest.mark.filterwarnings("ignore:BayesianWLRA did not converge")
def test_far_values_do_not_vouch_for_one_another_by_overshooting():
    # Ten wide rows of mostly zeros, whose columns have chance loadings, and one large new row.
    problem = draw(250202, "WLRAImputer")
    fitted, new = imputer().fit(problem.train.X), problem.new.values
    seen = np.random.default_rng(0).random(new.shape[1]) < 0.5
    filled = fitted.transform(np.where(seen, new, np.nan))
    ours, plain = (
        np.linalg.norm((fills - new) / problem.spread) for fills in (filled, problem.train.means())
    )
    assert ours < 2 * plain


def test_the_only_value_is_found_whether_or_not_a_sample_holds_it(monkeypatch):
    monkeypatch.setattr("skwlra._models.tables.screening.sample_size", lambda _: 50)
    X = np.c_[np.zeros((200, 8)), np.random.default_rng(0).normal(size=(200, 2))]
    np.fill_diagonal(X[:8], 999)
    X[150:, :8] = np.nan
    assert_allclose(imputer().fit_transform(X)[150:, :8], 0)


@pytest.mark.parametrize("seed", range(2))
def test_a_panels_large_units_do_not_leap_to_the_size_of_the_next_ones(seed):
    rng = np.random.default_rng(seed)
    sizes = np.r_[np.sort(rng.lognormal(0, 1.3, 96)).clip(max=12), 20, 25, 110, 130]
    unit, wave = np.indices((100, 10)).reshape(2, -1)
    truth = sizes[unit] * rng.lognormal(0.1 * wave, 0.02)
    gaps = (wave == 9) & np.isin(unit, [96, 97])
    names = [f"unit {each}" for each in unit]
    X = pd.DataFrame({"unit": names, "wave": wave, "size": np.where(gaps, np.nan, truth)})
    fitted = pickle.loads(pickle.dumps(imputer().set_output(transform="pandas").fit(X)))
    assert_allclose(fitted.transform(X)["size"][gaps], truth[gaps], rtol=0.4)

"""Robust losses, beside fits that are told which cells are wild."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score

from skwlra import BayesianWLRA, RiemannianWLRA, RiemannianWLRACV, WeightedNMF
from skwlra.model_selection import EntrySplitter
from tests.data.dask.arrays import lazy
from tests.helpers import assert_close, bayesian, each_dtype, fitted_matrix, to_sparse, wlra
from verification import check_fit

MODELS = {
    "huber": lambda **options: wlra(3, **{"lam": 1e-4, "loss": "huber"} | options),
    "student": lambda **options: wlra(3, **{"lam": 1e-4, "loss": "student"} | options),
    "bayesian": lambda **options: bayesian(5, **{"loss": "student"} | options),
}
each_model = pytest.mark.parametrize("make", MODELS.values(), ids=MODELS)


def spoilt(shape=(150, 40), share=0.08, size=10.0, seed=0):
    """The truth, noisy data with gaps, the same with wild values, and where those are."""
    rng = np.random.default_rng(seed)
    truth = rng.normal(size=(shape[0], 3)) @ rng.normal(size=(3, shape[1])) + rng.normal(
        size=shape[1]
    )
    clean = np.where(rng.random(shape) < 0.1, np.nan, rng.normal(truth, 0.1))
    wild = (rng.random(shape) < share) & ~np.isnan(clean)
    return truth, clean, np.where(wild, rng.uniform(-size, size, shape), clean), wild


def error(model, truth):
    return np.sqrt(np.mean((fitted_matrix(model) - truth) ** 2))


@pytest.mark.sampled
@each_model
@each_dtype
@pytest.mark.parametrize("size", [10.0, 1e6])
@pytest.mark.parametrize("shape", [(150, 40), (40, 150)], ids=["tall", "wide"])
def test_a_fit_is_nearly_as_good_as_one_that_is_told(make, dtype, size, shape):
    truth, _, X, wild = spoilt(shape, size=size)
    model, told = make().fit(X.astype(dtype)), make(loss="squared").fit(np.where(wild, np.nan, X))
    allowed = 1.4 if model.loss == "huber" else 1.3  # under Huber's, wild values still pull
    assert error(model, truth) < allowed * error(told, truth)
    seen = ~np.isnan(X)
    assert average_precision_score(wild[seen], np.abs(model.residuals(X))[seen]) > 0.95
    assert_close(model.transform(X.astype(dtype)), model.embedding_, 1e-3)


@each_model
def test_clean_data_loses_little(make):
    truth, X, *_ = spoilt()
    assert error(make().fit(X), truth) < 1.04 * error(make(loss="squared").fit(X), truth)


@settings(max_examples=5)
@given(st.integers(-8, 8), st.integers(-8, 8), st.sampled_from(["huber", "student"]))
def test_the_units_of_data_and_weights_do_not_matter(data_power, weight_power, loss):
    X = spoilt((60, 20))[2]
    W = np.random.default_rng(0).uniform(0.5, 2, X.shape)
    expected = fitted_matrix(wlra(3, loss=loss).fit(X, weights=W))
    model = wlra(3, loss=loss).fit(X * 2.0**data_power, weights=W * 2.0**weight_power)
    assert_close(fitted_matrix(model) / 2.0**data_power, expected, 1e-6)


def test_wild_values_do_not_set_the_columns_scales():
    truth, clean, X, _ = spoilt(size=1e4)
    units = np.geomspace(1e-3, 1e3, 40)
    model = MODELS["student"](scale="std").fit(X * units)
    assert np.abs(model.scale_ / np.nanstd(clean * units, axis=0) - 1).max() < 0.2
    assert np.std(fitted_matrix(model) / units - truth) < 0.06


def test_the_searches_see_past_the_outliers():
    truth, _, X, _ = spoilt(size=30.0)
    search = RiemannianWLRACV(range(1, 6), cv=1, loss="student", random_state=0).fit(X)
    assert search.n_components_ == 3
    assert error(search, truth) < 0.05
    assert error(MODELS["huber"](lam="auto").fit(X), truth) < 0.05


def test_the_score_prefers_the_true_rank_and_is_near_the_noise():
    X = spoilt((250, 40), size=1e3)[2]
    scores = [wlra(k, lam=1e-4, loss="student").fit(X[:150]).score(X[150:]) for k in (1, 2, 3)]
    assert scores[0] < scores[1] < scores[2]
    assert 0.01 < -scores[2] < 0.03


@each_model
def test_dask_sparse_input_and_pickles_give_the_same_fit(make):
    X = spoilt((100, 20))[2]
    model = make(tol=1e-4).fit(X)
    assert_close(fitted_matrix(make(tol=1e-4).fit(to_sparse(X))), fitted_matrix(model), 1e-12)
    copy, array = pickle.loads(pickle.dumps(model)), lazy(X, (50, -1))
    assert_close(copy.transform(array).compute(), model.embedding_, 1e-6)
    assert copy.score(array) == pytest.approx(model.score(X))


@pytest.mark.thorough
@each_model
def test_a_fit_to_a_dask_array_is_as_good(make):
    truth, _, X, _ = spoilt((100, 20))
    model = make(tol=1e-3).fit(lazy(X, (50, -1)))
    assert float(error(model, truth)) < 1.1 * error(make(tol=1e-3).fit(X), truth)


def test_a_stream_honours_the_loss_and_does_not_warn():
    truth, _, X, _ = spoilt((600, 40), size=1e5)
    model = MODELS["student"]()
    for rows in np.split(np.arange(600), 6):
        model.partial_fit(X[rows])
    assert np.std(model.inverse_transform(model.transform(X)) - truth) < 0.04
    with pytest.raises(ValueError, match="loss='student', but loss is now 'huber'"):
        model.set_params(loss="huber").partial_fit(X)


def test_a_checkpoint_knows_its_loss(tmp_path):
    X, file = spoilt((60, 20))[2], tmp_path / "fit.npz"
    first = MODELS["huber"](random_state=None).fit(X, checkpoint=file)
    again = MODELS["huber"](random_state=None).fit(X, checkpoint=file)
    assert again.objective_ == pytest.approx(first.objective_, rel=1e-2)
    with pytest.raises(ValueError, match="from a fit with loss='huber'"):
        MODELS["student"]().fit(X, checkpoint=file)


def test_rows_with_understated_error_bars_are_found_and_do_no_harm():
    truth, X, *_ = spoilt((80, 60))
    X[:4] += np.random.default_rng(1).normal(0, 2, (4, 60))
    model = bayesian(loss="student").fit(X)
    assert model.n_active_components_ == 3
    assert model.row_noise_[:4].min() > 20 * np.median(model.row_noise_)
    assert set(np.argsort(model.score_samples(X))[:4]) == {0, 1, 2, 3}
    assert np.std((fitted_matrix(model) - truth)[4:]) < 0.04
    stds = model.predict_entries([0, 50], [0, 0], return_std=True)[1]
    assert stds[0] > 4 * stds[1]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_table_of_mostly_zeros_gets_a_warning_from_the_bayesian_model():
    X = np.random.default_rng(0).poisson(0.3, (40, 10))
    with pytest.warns(UserWarning, match="may take all the others for outliers"):
        assert np.isfinite(MODELS["bayesian"](max_iter=20).fit_transform(pd.DataFrame(X))).all()


@pytest.mark.parametrize("kind", [RiemannianWLRA, WeightedNMF])
def test_counts_among_zeros_are_not_outliers(kind):
    rng = np.random.default_rng(0)
    rates = 0.3 * rng.gamma(0.5, size=(150, 2)) @ rng.gamma(1, size=(2, 30))
    counts, spikes = rng.poisson(rates), rng.random(rates.shape) < 0.003
    plain = kind(2, random_state=0).fit(counts)
    robust = kind(2, loss="student", tol=1e-4, random_state=0).fit(counts + 200 * spikes)
    assert error(robust, rates) < 1.15 * error(plain, rates)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("kind", [RiemannianWLRA, WeightedNMF])
def test_wild_values_with_the_heaviest_weights_stay_local_and_are_found(kind):
    rng = np.random.default_rng(3)
    truth = rng.gamma(2, size=(200, 3)) @ rng.gamma(1, size=(3, 20))
    W = 100 * np.exp(rng.normal(0, 3, truth.shape))
    X = rng.normal(truth, W**-0.5)
    wild = (rng.random(X.shape) < 0.01) | (np.sort(W, axis=None)[-10] <= W)
    make = partial(kind, 3, lam=1e-6, n_init=1, tol=1e-4, max_iter=200, random_state=0)
    told = make().fit(np.where(wild, np.nan, X), weights=W)
    model = make(loss="student").fit(X + 30 * wild, weights=W)
    assert error(model, truth) < 1.3 * error(told, truth)
    assert np.abs(model.residuals(X + 30 * wild, weights=W))[wild & (W > 1)].min() > 5


def test_a_spare_component_does_not_adopt_wild_values():
    truth, X, *_ = spoilt((80, 40))
    wild = np.zeros(X.shape, bool)
    wild[7, :4] = wild[np.arange(20, 30), np.arange(10, 20)] = True
    X = np.where(wild, truth + 3, X)
    model = wlra(5, loss="student").fit(X)
    assert np.abs(fitted_matrix(model) - truth)[wild].max() < 1


def test_what_needs_the_squared_loss_says_so():
    X = spoilt((30, 10))[2]
    with pytest.raises(ValueError, match="loss must be one of"):
        RiemannianWLRA(loss="l1").fit(X)
    with pytest.raises(ValueError, match='solver="entrywise" needs loss="squared"'):
        RiemannianWLRA(loss="huber", solver="entrywise").fit(X)
    with pytest.raises(ValueError, match="check_fit judges the squared loss"):
        check_fit(wlra(loss="huber").fit(X), X)


@pytest.mark.parametrize("make", [RiemannianWLRA, WeightedNMF])
def test_a_column_in_a_large_unit_is_not_taken_for_outliers(make):
    rng = np.random.default_rng(0)
    truth = rng.exponential(size=(200, 2)) @ rng.uniform(0.2, 1, (2, 15))
    units, gaps = np.where(np.arange(15) == 3, 1000, 1), rng.random(truth.shape) < 0.2
    X = np.where(gaps, np.nan, rng.normal(truth, 0.05) * units)
    errors = fitted_matrix(make(2, loss="student", random_state=0).fit(X)) / units - truth
    assert np.sqrt(np.mean(errors[:, 3] ** 2)) < 0.3 * truth[:, 3].std()


def positive(shape, offset=0.0):
    """A truth of rank two about an offset, and noisy data with gaps outside its first row."""
    rng = np.random.default_rng(0)
    truth = offset + rng.gamma(4, size=(shape[0], 2)) @ rng.uniform(0.1, 1, (2, shape[1]))
    gaps = (rng.random(shape) < 0.25) & (np.arange(shape[0]) > 0)[:, None]
    return truth, np.where(gaps, np.nan, rng.normal(truth, 0.1))


def with_first_cell(X, value):
    X = X.copy()
    X[0, 0] = value
    return X


quiet = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@quiet
@pytest.mark.parametrize("kind", [RiemannianWLRA, RiemannianWLRACV, WeightedNMF])
def test_a_gross_value_is_as_good_as_a_gap(kind):
    X = positive((30, 10))[1]
    model, told = (
        kind(2, loss="student", n_init=1, random_state=0).fit(with_first_cell(X, value))
        for value in (1e5, np.nan)
    )
    assert model.lam_ == pytest.approx(told.lam_, rel=1e-9)
    assert np.abs(fitted_matrix(model) - fitted_matrix(told)).max() < 0.01


@quiet
@pytest.mark.parametrize("kind", [RiemannianWLRA, WeightedNMF])
def test_lam_is_beside_the_mean_of_all_weights_even_if_a_gross_value_has_most(kind):
    X = positive((30, 10))[1]
    W, count = with_first_cell(np.ones(X.shape), 1e3), np.sum(~np.isnan(X))
    make = partial(kind, 2, loss="student", n_init=1, tol=1e-9, random_state=0)
    model = make(lam=0.01).fit(with_first_cell(X, 1e6), weights=W)
    told = make(lam=0.01 * (count + 999) / count).fit(with_first_cell(X, np.nan))
    assert model.lam_ == 0.01
    assert np.abs(fitted_matrix(model) - fitted_matrix(told)).max() < 0.01


@quiet
@pytest.mark.parametrize("kind", [RiemannianWLRA, WeightedNMF])
def test_under_hubers_loss_a_spare_component_does_not_follow_a_gross_value(kind):
    truth, X = positive((60, 12))
    X = with_first_cell(X, 1e3)
    model = kind(4, lam=1e-4, loss="huber", n_init=1, max_iter=200, random_state=0).fit(X)
    assert abs(fitted_matrix(model) - truth)[0].max() < 1
    assert np.nanargmax(np.abs(model.residuals(X))) == 0


def test_under_hubers_loss_a_new_row_does_not_follow_a_heavy_gross_value():
    truth, X = positive((60, 8))
    model, weights = wlra(2, lam=1e-3, loss="huber").fit(X), with_first_cell(np.ones((1, 8)), 1e3)
    restored = model.reconstruct(with_first_cell(X[:1], 1e3), weights=weights)
    assert np.abs(restored - truth[:1]).max() < 0.5


@quiet
def test_non_negative_factors_find_a_wild_value_that_is_small_beside_the_offsets():
    truth, X = positive((40, 8), offset=1e4)
    X = with_first_cell(X, 1.05e4)
    model = WeightedNMF(3, loss="student", n_init=1, random_state=0).fit(X)
    assert abs(fitted_matrix(model) - truth)[0].max() < 1
    assert model.residuals(X)[0, 0] > 5


@quiet
def test_non_negative_factors_keep_a_short_column_that_lies_far_from_the_rest():
    X = positive((60, 10))[1]
    X[:, -1] = np.nan
    X[:3, -1] = 1e4 + np.arange(3)
    model = WeightedNMF(3, loss="student", n_init=1, random_state=0).fit(X)
    assert np.abs(fitted_matrix(model)[:3, -1] - 1e4).max() < 100


@pytest.mark.parametrize("seed", range(4))
def test_a_step_that_is_undone_leaves_no_row_in_a_worse_minimum(seed):
    """The line search would then fail at any length."""
    truth, X, *_ = spoilt((80, 40))
    X[7, :4] = truth[7, :4] + 3
    X[np.arange(20, 30), np.arange(10, 20)] = truth[np.arange(20, 30), np.arange(10, 20)] + 3
    model = wlra(5, loss="student").fit(np.random.default_rng(seed).permutation(X, axis=1))
    assert model.history_["learning_rate"].min() > 1e-6


def with_far_rows(kind):
    """The truth, and clean data in which three rows lack their first entry."""
    rng = np.random.default_rng(1)
    truth = rng.normal(size=(150, 2)) @ rng.normal(size=(2, 24))
    if kind == "bright":
        truth[:3] *= 40
    else:
        strengths = np.append([90, 70, 50], rng.exponential(size=147))
        truth[:, :5] += np.outer(strengths, [1, 2, 3, 2, 1])
    X = rng.normal(truth, 0.2)
    X[:3, 0] = np.nan
    return truth, X


@each_model
@pytest.mark.parametrize("kind", ["bright", "line"])
def test_far_values_that_predict_each_other_are_kept_beside_a_wild_one(make, kind):
    truth, X = with_far_rows(kind)
    X[9, 2] = X[:, 2].max()
    model = make().fit(X)
    assert np.abs(model.reconstruct(X) - truth).max() < 1.5
    assert np.argwhere(np.abs(model.residuals(X)) > 5).tolist() == [[9, 2]]


def test_the_penalty_does_not_tear_a_fit_from_far_values():
    _, X = with_far_rows("line")
    robust, plain = (wlra(3, lam=3e-3, loss=loss).fit(X) for loss in ("student", "squared"))
    assert_close(robust.reconstruct(X), plain.reconstruct(X), 0.02)


@each_model
def test_runs_and_rows_of_a_marker_do_not_pass_for_far_rows(make):
    truth, X, *_ = spoilt(seed=1)
    X[:2], X[5:9, 3:7] = -999, 9999
    model = make().fit(X)
    assert np.abs(model.reconstruct(X) - truth)[2:].max() < 0.5
    assert np.abs(model.residuals(X)[np.abs(X) > 900]).min() > 5


def streamed(X, loss):
    model = wlra(3, lam="auto", loss=loss)
    for batch in np.array_split(X, len(X) // 100):
        model.partial_fit(batch)
    return model


@pytest.mark.parametrize("loss", ["student", "huber"])
def test_a_streams_scale_recovers_from_a_quiet_start(loss):
    truth, clean, X, _ = spoilt((1500, 30), share=0.03)
    X[:100] = truth[:100] + 0.02 * (clean - truth)[:100]
    assert np.nanstd(streamed(X, loss).residuals(clean[100:])) == pytest.approx(1, abs=0.2)


def test_one_batch_of_nonsense_hardly_moves_a_streams_scale():
    _, clean, *_ = spoilt((2000, 30))
    X = clean.copy()
    X[500:600] = np.random.default_rng(0).normal(0, 1e4, (100, 30))
    assert np.nanstd(streamed(X, "student").residuals(clean)) == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize("loss", ["huber", "student"])
def test_outliers_are_no_part_of_the_variance_to_explain(loss):
    rng = np.random.default_rng(0)
    clean = rng.normal(rng.normal(size=(150, 3)) @ rng.normal(size=(3, 14)), 0.3)
    X = clean + (rng.random(clean.shape) < 0.03) * rng.normal(0, 100, clean.shape)
    ours = RiemannianWLRA(0.9, loss=loss, random_state=0).fit(X).explained_variance_ratio_
    squares = np.linalg.svd(clean - clean.mean(axis=0))[1] ** 2
    assert ours == pytest.approx(squares[:3] / squares.sum(), abs=0.03)


@pytest.mark.parametrize("loss", ["student", "huber"])
@pytest.mark.parametrize(("factors", "levels", "sigma"), [(1, 0, 3e-3), (0, 15, 1e-6)])
def test_no_clean_line_is_given_up_to_save_the_penalty_on_its_offset(loss, factors, levels, sigma):
    rng = np.random.default_rng(2)
    truth = factors * rng.normal(size=(300, 2)) @ rng.normal(size=(2, 14)) + 3 * rng.normal(size=14)
    truth += levels * rng.normal(size=(300, 1))
    model = RiemannianWLRA(loss=loss, center="both", random_state=0).fit(rng.normal(truth, sigma))
    gaps = rng.random(truth.shape) < 0.25
    for found in (fitted_matrix(model), model.reconstruct(np.where(gaps, np.nan, truth))):
        assert np.std(found - truth) < max(3 * sigma, 1e-3 * levels)


@pytest.mark.parametrize("seed", range(2))
def test_rows_without_spare_entries_do_not_make_the_others_look_wild(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(rng.normal(size=(400, 3)) @ rng.normal(size=(3, 5)) / 3**0.5, 0.3)
    X[rng.random(X.shape) < 0.5] = np.nan
    model = RiemannianWLRA(3, loss="student", random_state=0).fit(X)
    assert np.mean(np.abs(model.residuals(X)[~np.isnan(X)]) > 4) < 0.03


@pytest.mark.parametrize("loss", ["student", "huber"])
def test_no_precise_row_is_given_up_to_save_the_penalty_on_its_scores(loss):
    rng = np.random.default_rng(0)
    truth = rng.normal(size=(300, 2)) @ rng.normal(size=(2, 6))
    X = np.where(rng.random(truth.shape) < 0.1, np.nan, rng.normal(truth, 1e-4))
    model = RiemannianWLRA(2, loss=loss, lam=2e-4, random_state=0).fit(X)
    assert np.abs(model.reconstruct(X) - truth)[~np.isnan(X)].max() < 0.02


def test_the_noise_of_a_precise_table_with_row_offsets_is_measured():
    rng = np.random.default_rng(0)
    truth = rng.normal(size=(300, 2)) @ rng.normal(size=(2, 12)) + rng.normal(size=(300, 1))
    X = rng.normal(truth, 0.003) + (rng.random(truth.shape) < 0.02) * 0.1
    model = RiemannianWLRA(2, loss="student", center="both", random_state=0).fit(X)
    assert model.noise_variance_**0.5 == pytest.approx(0.003, rel=0.25)


def precise(seed, *, brightness=0.0, short=0):
    """The truth and data with noise of 0.001, whose rows' sizes are log-normal."""
    rng = np.random.default_rng(seed)
    scores = rng.gamma(1, size=(200, 2)) * np.exp(brightness * rng.normal(size=(200, 1)))
    truth = scores @ rng.gamma(1, size=(2, 24))
    X = np.where(rng.random(truth.shape) < 0.1, np.nan, rng.normal(truth, 1e-3))
    X[:, :short][rng.permuted(np.tile(np.arange(200), (short, 1)), axis=1).T >= 14] = np.nan
    return truth, X, (rng.random(truth.shape) < 0.01) & ~np.isnan(X)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("shape", [{"brightness": 1.5}, {"short": 4}], ids=["bright", "short"])
@pytest.mark.parametrize(
    ("kind", "loss"),
    [(RiemannianWLRA, "huber"), (RiemannianWLRA, "student"), (WeightedNMF, "student")],
)
def test_precise_data_keeps_its_bright_rows_and_short_columns(kind, loss, shape, seed):
    truth, X, wild = precise(seed, **shape)
    told = kind(2, random_state=0).fit(np.where(wild, np.nan, X))
    model = kind(2, loss=loss, random_state=0).fit(X + 0.1 * wild)
    assert error(model, truth) < 2 * error(told, truth)


@pytest.mark.parametrize("kind", [RiemannianWLRA, WeightedNMF])
def test_the_wild_values_of_each_block_of_a_dask_array_are_left_out(kind):
    truth, X, wild = precise(0, short=4)
    X = X + 5 * wild
    model = kind(2, loss="huber", random_state=0).fit(lazy(X, 70))
    assert np.sqrt(np.mean((model.reconstruct(X) - truth) ** 2)) < 2e-3


def test_given_splits_and_lams_score_no_wild_value():
    _, _, X, wild = spoilt()
    X, weights = X + 1e3 * wild, np.where(wild, 3.0, 1.0)
    lams, cv = [1e-4, 3e-3, 0.07], EntrySplitter(2, random_state=0)
    model = RiemannianWLRACV([2, 3], lam=lams, cv=cv, loss="student").fit(X, weights=weights)
    assert set(model.cv_results_["param_lam"]) == set(lams)
    assert (model.n_components_, model.lam_ in lams) == (3, True)
    assert -model.cv_results_["mean_test_score"].max() == pytest.approx(0.1**2, rel=0.4)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", [RiemannianWLRA, WeightedNMF, BayesianWLRA])
def test_a_short_columns_own_noise_does_not_take_in_its_wild_value(kind, seed):
    rng = np.random.default_rng(seed)
    truth = rng.gamma(2, size=(10, 2)) @ rng.gamma(2, size=(2, 150))
    X = rng.normal(truth, 0.05)
    X[rng.integers(10, size=40), np.arange(40)] += 50
    assert error(kind(2, loss="student", random_state=0).fit(X), truth) < 0.05

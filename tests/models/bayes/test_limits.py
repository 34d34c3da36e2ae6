"""Cells below or above a limit, and low values that go missing."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.sparse import csr_array
from sklearn import config_context
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from skwlra import WLRAImputer
from tests.data.dask.arrays import lazy
from tests.helpers import assert_close, bayesian, to_sparse, wlra
from verification.claims.laws import _draws
from verification.claims.laws._trial import Trial


def censored(shape=(300, 12), share=0.25, seed=0):
    """The values, those with the lowest of each column replaced by its limit, and the mask."""
    rng = np.random.default_rng(seed)
    signal = rng.normal(size=(shape[0], 2)) @ rng.normal(size=(2, shape[1]))
    values = rng.normal(signal + rng.normal(5, 1, shape[1]), 0.4)
    limits = np.quantile(values, share, axis=0)
    return values, np.maximum(values, limits), values < limits


def rms(errors):
    return np.sqrt(np.mean(errors**2))


VALUES, X, BELOW = censored()


@pytest.fixture(scope="module")
def model():
    return bayesian().fit(X, below=BELOW)


def test_predictions_obey_the_limits_and_their_intervals_hold(model):
    means, stds = model.predict_entries(*np.nonzero(BELOW), return_std=True)
    assert np.all(means < X[BELOW])
    assert 0.86 < np.mean(np.abs(means - VALUES[BELOW]) < 1.645 * stds) < 0.95
    assert model.n_active_components_ == 2
    assert np.median(model.noise_variance_) == pytest.approx(0.16, rel=0.1)
    blind = bayesian().fit(np.where(BELOW, np.nan, X)).predict_entries(*np.nonzero(BELOW))
    assert rms(means - VALUES[BELOW]) < 0.85 * rms(np.minimum(blind, X[BELOW]) - VALUES[BELOW])


def test_new_rows_get_what_training_rows_do(model):
    model = pickle.loads(pickle.dumps(model))
    cells = np.indices(X.shape)
    found = model.reconstruct(X, below=BELOW, return_std=True)
    assert_close(np.array(found), np.array(model.predict_entries(*cells, return_std=True)), 1e-9)
    assert_close(model.transform(X[:7], below=BELOW[:7]), model.embedding_[:7], 1e-9)
    assert_array_equal(np.isnan(model.residuals(X, below=BELOW)), BELOW)
    assert model.predict_entries(*np.argwhere(BELOW)[0]) == found[0][BELOW][0]


def test_one_column_gets_the_censored_maximum_likelihood():
    values = np.random.default_rng(0).normal(3, 2, 2000)
    below, limited = values < 3.5, np.maximum(values, 3.5)
    model = bayesian(1, tol=1e-9, max_iter=20000).fit(limited[:, None], below=below[:, None])
    mean, std = stats.norm.fit(stats.CensoredData.left_censored(limited, below))
    assert model.mean_[0] == pytest.approx(mean, abs=0.02)
    assert model.get_covariance()[0, 0] == pytest.approx(std**2, rel=0.02)


def test_above_mirrors_below(model):
    mirrored = bayesian().fit(-X, above=BELOW)
    cells = np.nonzero(BELOW)
    assert_close(-mirrored.predict_entries(*cells), model.predict_entries(*cells), 1e-3)


@settings(max_examples=8)
@given(
    st.integers(0, 1000),
    st.floats(0.05, 0.6),
    st.booleans(),
    st.sampled_from(["squared", "student"]),
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_every_fill_and_draw_obeys_its_limit(seed, share, sampling, loss):
    values, limited, below = censored((40, 6), share, seed)
    highs = np.quantile(values, 0.9, axis=0)
    above, limited = values > highs, np.minimum(limited, highs).astype(np.float32)
    estimator = bayesian(loss=loss, max_iter=20)
    imputer = WLRAImputer(estimator, sample_posterior=sampling, add_indicator=True, random_state=0)
    filled, marks = np.hsplit(imputer.fit_transform(limited, below=below, above=above), 2)
    assert np.all(filled[below] <= limited[below])
    assert np.all(filled[above] >= limited[above])
    assert np.mean(filled[below] < limited[below]) > 0.95
    assert_array_equal(filled[~(below | above)], limited[~(below | above)])
    assert_array_equal(marks, below | above)


def test_draws_have_the_spread_of_the_unseen_values():
    # Far from zero, below which the imputer would draw nothing. The standard error is 0.008.
    values, limited, below = censored((800, 12))
    values, limited = values + 20, limited + 20
    sampler = WLRAImputer(bayesian(), sample_posterior=True, random_state=0)
    sampler.fit(limited, below=below)
    draws = np.array([sampler.transform(limited, below=below)[below] for _ in range(19)])
    inside = (draws.min(axis=0) < values[below]) & (values[below] < draws.max(axis=0))
    assert inside.mean() == pytest.approx(0.9, abs=0.04)


def test_masks_come_in_any_form(model):
    expected = model.transform(X[:20], below=BELOW[:20])
    for mask in (
        csr_array(BELOW[:20]),
        BELOW[:20].astype(int),
        pd.DataFrame(BELOW[:20], dtype="boolean"),
    ):
        assert_array_equal(model.transform(to_sparse(X[:20]), below=mask), expected)
    for mask in (lazy(BELOW[:20], (7, 5)), BELOW[:20]):
        assert_allclose(model.transform(lazy(X[:20], (9, -1)), below=mask).compute(), expected)


@pytest.mark.thorough
def test_a_fit_to_a_dask_array_agrees():
    options, cells = {"n_components": 3, "tol": 1e-4}, np.nonzero(BELOW)
    found = bayesian(**options).fit(lazy(X, (150, -1)), below=lazy(BELOW, (100, -1)))
    expected = bayesian(**options).fit(X, below=BELOW)
    assert_close(found.predict_entries(*cells), expected.predict_entries(*cells), 2e-2)


def test_masks_are_routed():
    with config_context(enable_metadata_routing=True):
        search = GridSearchCV(bayesian(tol=1e-3), {"n_components": [1, 2]}, cv=2).fit(
            X, below=BELOW
        )
        pipeline = make_pipeline(WLRAImputer(bayesian(tol=1e-3)), Ridge())
        pipeline.fit(X, VALUES[:, 0], below=BELOW)
        assert pipeline.score(X, VALUES[:, 0], below=BELOW) > 0.9
    assert search.best_params_ == {"n_components": 2}


def test_limits_that_lose_their_masks_get_a_warning(model):
    with pytest.warns(UserWarning, match=f"fitted with limits, and {BELOW.sum()} cells"):
        model.transform(X)
    model.transform(VALUES)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"below": X}, "below must be a boolean mask, but has"),
        ({"below": BELOW[:5]}, r"below has shape \(5, 12\)"),
        ({"below": BELOW, "above": BELOW}, "below and above both mark row"),
        ({"X": np.where(BELOW, np.nan, X), "below": BELOW}, "where X is missing. Put the limit"),
        ({"X": pd.DataFrame(X), "above": pd.DataFrame(BELOW)[::-1]}, "row labels of above differ"),
    ],
)
def test_a_bad_mask_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        bayesian().fit(**{"X": X} | arguments)


def test_a_model_without_a_likelihood_refuses_limits():
    with pytest.raises(ValueError, match="below and above need a likelihood"):
        WLRAImputer(wlra()).fit(X, below=BELOW)


@pytest.mark.parametrize("blur", [0.0, 0.5])
def test_low_gaps_lose_most_of_their_bias(blur):
    noisy = np.random.default_rng(1).normal(VALUES, blur)
    gaps = noisy < np.quantile(noisy, 0.25, axis=0)
    holed = np.where(gaps, np.nan, VALUES)
    blind, low = (bayesian(missingness=kind).fit(holed) for kind in ("random", "low"))
    biases = [
        np.mean(each.predict_entries(*np.nonzero(gaps)) - VALUES[gaps]) for each in (blind, low)
    ]
    assert abs(biases[1]) < biases[0] / 3
    assert_close(low.reconstruct(holed)[gaps], low.predict_entries(*np.nonzero(gaps)), 1e-9)


def test_random_gaps_are_not_taken_for_low_ones():
    gaps = np.random.default_rng(1).random(VALUES.shape) < 0.25
    holed = np.column_stack([np.where(gaps, np.nan, VALUES), np.full(len(X), np.nan)])
    errors = (
        bayesian(missingness="low").fit(holed).predict_entries(*np.nonzero(gaps)) - VALUES[gaps]
    )
    assert abs(errors.mean()) < 0.06
    assert rms(errors) < 0.55


def test_the_first_sweeps_under_dropout_do_not_take_a_column_for_noiseless():
    trial = Trial("BayesianWLRA", _draws.draw(30119, "BayesianWLRA"))
    assert trial.gaps.errors(trial.base.answer).ratio < 0.5


@pytest.mark.parametrize("seed", [2, 6, 10])
def test_dropout_settles_in_a_small_table_and_at_any_origin(seed):
    rng = np.random.default_rng(seed)
    signal = rng.normal(size=(20, 2)) @ rng.normal(size=(2, 4)) + rng.normal(size=4)
    full = rng.normal(signal, 0.5)
    gaps = full + rng.normal(0, 0.3 * (seed % 3), full.shape) < np.quantile(full, 0.3)
    X, cells = np.where(gaps, np.nan, full), np.nonzero(gaps)
    first, moved = (bayesian(missingness="low", tol=1e-4).fit(X + shift) for shift in (0, 1000))
    assert first.converged_
    assert np.allclose(moved.predict_entries(*cells) - 1000, first.predict_entries(*cells), 0, 1e-3)

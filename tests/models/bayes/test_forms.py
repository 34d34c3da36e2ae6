"""Forms of a survey that share too few columns to relate all their components."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from skwlra import BayesianWLRA, WeightedNMF, WLRAImputer
from tests.data.dask.arrays import lazy

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
HEIGHT, WIDTH, RANK, NOISE = 150, 8, 3, 0.1


def survey(seed, shared=1, chained=False, n_forms=2):
    """The whole table, the same with its gaps, and the loadings. The shared columns come first."""
    rng = np.random.default_rng(seed)
    n_shared = shared * (n_forms - 1 if chained else 1)
    loadings = rng.normal(size=(n_shared + n_forms * WIDTH, RANK))
    whole = rng.normal(rng.normal(size=(n_forms * HEIGHT, RANK)) @ loadings.T + 10, NOISE)
    own = np.kron(np.eye(n_forms), np.ones((HEIGHT, WIDTH)))
    links = np.eye(n_forms, n_forms - 1) + np.eye(n_forms, n_forms - 1, -1)
    links = np.kron(links if chained else np.ones((n_forms, 1)), np.ones((HEIGHT, shared)))
    return whole, np.where(np.hstack([links, own]), whole, np.nan), loadings


def rms(errors):
    return np.sqrt(np.mean(errors**2))


def fitted(model, X):
    return model.fit_transform(X) if isinstance(model, WLRAImputer) else model.fit(X).reconstruct(X)


@settings(max_examples=6, deadline=None)
@given(st.integers(0, 1000), st.integers(0, 2))
def test_gaps_get_what_the_shared_columns_predict(seed, shared):
    whole, X, loadings = survey(seed, shared)
    gaps, common = np.isnan(X), loadings[:shared]
    covariance = common @ common.T + NOISE**2 * np.eye(shared)
    best = 10 + (whole[:, :shared] - 10) @ np.linalg.solve(covariance, common @ loadings.T)
    fills = fitted(BayesianWLRA(random_state=0), X)
    assert rms((fills - whole)[gaps]) < 1.1 * rms((best - whole)[gaps])
    assert rms((fills - whole)[~gaps]) < NOISE


@pytest.mark.parametrize("make", [BayesianWLRA, WLRAImputer, lambda: WeightedNMF(4, n_init=1)])
@pytest.mark.parametrize("layout", [{}, {"n_forms": 3}, {"n_forms": 3, "chained": True}])
@pytest.mark.filterwarnings("ignore:X falls into")
def test_gaps_are_no_worse_than_the_means(make, layout):
    whole, X, _ = survey(1, **layout)
    gaps, fills = np.isnan(X), fitted(make().set_params(random_state=0), X)
    assert rms((fills - whole)[gaps]) < 1.02 * rms((np.nanmean(X, axis=0) - whole)[gaps])


def test_the_intervals_hold_what_no_column_predicts():
    whole, X, _ = survey(0)
    cells = np.nonzero(np.isnan(X))
    means, stds = BayesianWLRA(random_state=0).fit(X).predict_entries(*cells, return_std=True)
    assert np.mean(np.abs(means - whole[cells]) < 1.645 * stds) == pytest.approx(0.9, abs=0.05)


@pytest.mark.parametrize("loading", [0, 1])
def test_a_long_shared_section_that_measures_little_relates_no_more(loading):
    whole, X, _ = survey(0)
    rng, cells = np.random.default_rng(1), np.nonzero(np.isnan(X))
    section = rng.normal(loading * whole[:, :1], 1, (len(X), 20))
    section[rng.random(section.shape) < 0.1] = np.nan
    model = BayesianWLRA(random_state=0).fit(np.hstack([X, section]))
    means, stds = model.predict_entries(*cells, return_std=True)
    assert rms(means - whole[cells]) < 1.02 * rms((np.nanmean(X, axis=0) - whole)[cells])
    assert np.mean(np.abs(means - whole[cells]) < 1.645 * stds) == pytest.approx(0.9, abs=0.05)


def test_enough_shared_columns_relate_all_components():
    whole, X, _ = survey(0, shared=4)
    model = BayesianWLRA(random_state=0)
    assert rms(fitted(model, X) - whole) < 2 * NOISE
    assert model.n_active_components_ == RANK


def test_a_bound_that_leaves_no_room_is_named():
    with pytest.warns(UserWarning, match="2 blocks .* linked by fewer columns than the 3 comp"):
        BayesianWLRA(RANK, random_state=0).fit(survey(0)[1])


@pytest.mark.thorough
def test_a_dask_array_gets_the_same_fills():
    X = survey(0)[1]
    chunked, whole = (BayesianWLRA(random_state=0).fit(each) for each in (lazy(X, (70, -1)), X))
    assert_allclose(chunked.reconstruct(X), whole.reconstruct(X), atol=NOISE)


def test_a_column_with_a_few_entries_in_each_form_relates_nothing():
    X = survey(0)[1]
    few = np.where(np.arange(len(X)) % 100 == 0, X[:, 0], np.nan)
    plain, wider = (fitted(BayesianWLRA(random_state=0), each) for each in (X, np.c_[X, few]))
    assert rms(wider[:, :-1] - plain) < NOISE


def test_without_offsets_the_forms_are_named_and_their_gaps_are_not_zeroed():
    X = survey(0, shared=0)[1]
    with pytest.warns(UserWarning, match="2 unconnected blocks"):
        fills = fitted(BayesianWLRA(center=None, random_state=0), X)
    assert rms(fills[np.isnan(X)]) > 1


def test_a_chain_of_forms_is_named():
    with pytest.warns(UserWarning, match="blocks .* linked by fewer columns"):
        BayesianWLRA(random_state=0).fit(survey(0, chained=True, n_forms=4)[1])

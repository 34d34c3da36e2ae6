import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline

from skwlra import MissingWeightsWarning
from tests.helpers import each_shape, planted, wlra

GRID = {"lam": [1e-5, 0.03, 3], "n_components": [1, 2, 3, 5, 7]}


@pytest.fixture
def routing():
    with sklearn.config_context(enable_metadata_routing=True):
        yield


@pytest.mark.thorough
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("shape", [(150, 20), (45, 60)], ids=["tall", "wide"])
def test_a_plain_grid_search_finds_the_rank_and_an_inner_lam(shape):
    X, _ = planted(shape, 3, missing=0.4, noise=2)
    search = GridSearchCV(wlra(), GRID, cv=3, error_score="raise").fit(X)
    assert search.best_params_ == {"lam": 0.03, "n_components": 3}


@pytest.mark.sampled
@each_shape
@pytest.mark.usefixtures("routing")
@pytest.mark.parametrize("n_jobs", [None, 2])
def test_a_search_routes_weights_to_fit_and_score(shape, n_jobs):
    X, W = planted(shape)
    grid = {"riemannianwlra__lam": [0.05, 1]}
    search = GridSearchCV(make_pipeline(wlra()), grid, cv=3, n_jobs=n_jobs, error_score="raise")
    search.fit(X, weights=W)
    expected = [
        wlra().fit(X[train], weights=W[train]).score(X[test], weights=W[test])
        for train, test in KFold(3).split(X)
    ]
    assert_allclose(search.cv_results_["mean_test_score"][0], np.mean(expected), rtol=1e-12)


@pytest.mark.usefixtures("routing")
def test_a_pipeline_routes_weights_to_fit_and_transform():
    X, W = planted()
    y = wlra().fit_transform(X, weights=W) @ [1, -2]
    pipeline = make_pipeline(wlra(), LinearRegression()).fit(X, y, weights=W)
    assert_allclose(pipeline.predict(X, weights=W), y, atol=1e-10)
    assert pipeline.score(X, y, weights=W) == pytest.approx(1)


def test_without_routing_a_pipeline_takes_prefixed_weights():
    X, W = planted()
    scores = make_pipeline(wlra()).fit_transform(X, riemannianwlra__weights=W)
    assert_array_equal(scores, wlra().fit(X, weights=W).embedding_)


def test_without_routing_cross_validation_warns_that_it_scores_without_weights():
    X, W = planted()
    with pytest.warns(MissingWeightsWarning):
        cross_val_score(wlra(), X, params={"weights": W}, cv=2, error_score="raise")

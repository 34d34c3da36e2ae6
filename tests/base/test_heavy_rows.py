"""New rows whose error bars are far smaller than any in training."""

import numpy as np
import pytest
from scipy.stats import multivariate_normal
from sklearn.base import clone

from skwlra import BayesianWLRA, RiemannianWLRA, WeightedNMF, WLRAImputer
from skwlra._data.opening import open_source
from skwlra._data.scaling import make_scaling
from skwlra._prediction.heavy_rows import RowLaw

MODELS = [
    BayesianWLRA(random_state=0),
    BayesianWLRA(missingness="low", random_state=0),
    RiemannianWLRA(3, random_state=0),
    WeightedNMF(3, random_state=0),
    WLRAImputer(random_state=0),
]


def fill_errors(model, truth, sigma, rng):
    """In the gaps of new rows with the training's error bars, and with ones ten times smaller."""
    train, new = np.split(truth, [600])
    weights, gaps = np.full((1, truth.shape[1]), sigma**-2.0), rng.random(new.shape) < 0.3
    model = clone(model).fit(rng.normal(train, sigma), weights=weights)
    fill = model.transform if isinstance(model, WLRAImputer) else model.reconstruct
    for factor in (1, 10):
        rows = np.where(gaps, np.nan, rng.normal(new, sigma / factor))
        yield np.sqrt(np.mean((fill(rows, weights=weights * factor**2) - new)[gaps] ** 2))


@pytest.mark.parametrize("model", MODELS, ids=type)
def test_scatter_that_no_measurement_removes_is_not_carried_into_the_gaps(model):
    rng = np.random.default_rng(0)
    signal = rng.normal(size=(1200, 3)) @ rng.normal(0, 0.6, (3, 7))
    truth = 10 + signal + rng.normal(size=signal.shape)
    usual, precise = fill_errors(model, truth, 0.2, rng)
    assert precise < 1.06 * usual


@pytest.mark.parametrize("model", MODELS, ids=type)
def test_a_row_that_bears_out_its_weights_gains_from_them(model):
    rng = np.random.default_rng(0)
    truth = rng.gamma(2, size=(900, 3)) @ rng.gamma(1, size=(3, 15))
    usual, precise = fill_errors(model, truth, 1.0, rng)
    assert precise < 0.4 * usual


def test_a_stream_learns_of_heavier_rows():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 3)) @ rng.normal(size=(3, 6)) + 0.01 * rng.normal(size=(600, 6))
    model = RiemannianWLRA(3, random_state=0).partial_fit(X[:300], weights=np.ones((1, 6)))
    model.partial_fit(X[300:], weights=np.full((1, 6), 50.0))
    np.testing.assert_allclose(model._row_model.heaviest, 50.0)


def test_the_densities_are_those_of_the_factor_model():
    rng = np.random.default_rng(0)
    X, loadings = rng.normal(size=(20, 6)), rng.normal(size=(6, 2))
    weights = rng.lognormal(size=X.shape) * (rng.random(X.shape) < 0.7)
    weights[:, 0] = 1.0
    with open_source(X, weights, None, usual_weight=None, estimator=BayesianWLRA()) as source:
        scaling = make_scaling(0.0, 1.0, np.full(6, source.weight_unit))
        found = RowLaw(scaling, loadings).log_densities(source.entries)
    for density, row, own in zip(found, X, weights, strict=True):
        seen = own > 0
        covariance = loadings[seen] @ loadings[seen].T + np.diag(1 / own[seen])
        expected = multivariate_normal(cov=covariance).logpdf(row[seen])
        assert density - seen.sum() * np.log(2 * np.pi) / 2 == pytest.approx(expected)

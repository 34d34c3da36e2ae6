"""New rows that are far dimmer or brighter than any in training."""

import pickle

import numpy as np
import pytest
from scipy.special import xlogy
from sklearn.datasets import load_digits

from skwlra import BayesianWLRA, WeightedNMF


def hidden(rows, rng):
    gaps = rng.random(rows.shape) < 0.2
    return np.where(gaps, np.nan, rows), gaps


def by_depth(X, means):
    """Each row's total, spread in the proportions of the columns' means."""
    return np.outer(np.nansum(X, axis=1) / (~np.isnan(X) @ means), means)


def deviance(counts, rates):
    return 2 * np.mean(xlogy(counts, counts / rates) - counts + rates)


@pytest.fixture(scope="module")
def digits():
    X = load_digits().data
    return X[:400], X[400:500], WeightedNMF(4, random_state=0).fit(X[:400])


@pytest.mark.parametrize("depth", [0.1, 20])
def test_a_multiple_of_a_row_is_filled_nearly_as_well_as_the_row(digits, depth):
    _, new, model = digits
    X, gaps = hidden(new, np.random.default_rng(0))
    usual, found = (
        np.sqrt(np.mean((model.reconstruct(each * X) / each - new)[gaps] ** 2))
        for each in (1, depth)
    )
    assert found < 1.25 * usual


def test_the_left_out_errors_of_a_dim_row_are_of_its_own_size(digits):
    _, new, model = digits
    usual, dim = (np.nanmean(model.residuals(each * new) ** 2) ** 0.5 for each in (1, 0.1))
    assert dim < 1.5 * 0.1 * usual


def test_one_wild_value_makes_no_row_bright(digits):
    train, new, _ = digits
    X, gaps = hidden(new, np.random.default_rng(0))
    X[:, 28] = 1000
    robust = WeightedNMF(4, loss="student", random_state=0).fit(train)
    assert robust.reconstruct(X)[gaps].max() < 2 * train.max()


@pytest.fixture(scope="module", params=[WeightedNMF(3), BayesianWLRA(center="both")], ids=repr)
def counted(request):
    rng = np.random.default_rng(0)
    rates = np.exp(
        rng.normal(3, 1, 30) + 0.2 * rng.normal(size=(300, 2)) @ rng.normal(size=(2, 30))
    )
    train = rng.poisson(rates[:200] * rng.gamma(20, 1 / 20, (200, 30)))
    return train, rates[200:], request.param.set_params(loss="poisson", random_state=0).fit(train)


@pytest.mark.parametrize("depth", [0.02, 0.2])
def test_shallow_counts_are_filled_as_well_as_by_their_depth(counted, depth):
    (train, rates, model), rng = counted, np.random.default_rng(1)
    new = rng.poisson(depth * rates)
    X, gaps = hidden(new, rng)
    found = pickle.loads(pickle.dumps(model)).reconstruct(X)[gaps]
    assert found.sum() == pytest.approx(new[gaps].sum(), rel=0.15)
    assert deviance(new[gaps], found) < 1.1 * deviance(new[gaps], by_depth(X, train.mean(0))[gaps])


def test_no_training_row_is_taken_for_one_of_another_depth():
    rng = np.random.default_rng(0)
    depths = np.r_[0.02, 30, np.ones(198)][:, None]
    X = hidden(rng.poisson(depths * rng.uniform(2, 30, 12)), rng)[0]
    model = BayesianWLRA(loss="poisson", center="both", random_state=0).fit(X)
    np.testing.assert_allclose(model.reconstruct(X), model.predict_entries(*np.indices(X.shape)))


@pytest.mark.parametrize("depth", [0, 0.01])
def test_one_blank_or_dim_sample_leaves_the_fills_of_percentages_alone(depth):
    rng = np.random.default_rng(0)
    parts = rng.lognormal(
        np.log([70, 12, 8, 4, 3, 2, 1]), [0.01, 0.05, 0.1, 0.2, 0.2, 0.2, 0.2], (150, 7)
    )
    truth = 100 * parts / parts.sum(axis=1, keepdims=True)
    X, gaps = hidden(truth, rng)
    clean, found = (
        np.std((WeightedNMF(3, random_state=0).fit(rows).reconstruct(X) - truth)[gaps])
        for rows in (X, np.vstack([X, depth * truth[0]]))
    )
    assert found < 1.1 * clean

"""A stream's automatic lam, where its first rows are complete."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_breast_cancer
from sklearn.decomposition import PCA

from skwlra import RiemannianWLRA

RNG = np.random.default_rng(0)
FULL = RNG.normal(RNG.normal(size=(3000, 4)) @ RNG.normal(size=(4, 12)))


def streamed(X, rank, first="partial_fit"):
    model = getattr(RiemannianWLRA(rank, random_state=0), first)(X[:200])
    for batch in np.split(X[200:], 28):
        model.partial_fit(batch)
    return model


def test_one_complete_batch_is_its_pca():
    model = RiemannianWLRA(3).partial_fit(FULL)
    assert model.lam_ == 0
    assert_allclose(model.explained_variance_, PCA(3).fit(FULL).explained_variance_)


def test_complete_batches_get_no_penalty():
    model = streamed(FULL, 3)
    assert model.lam_ == 0
    assert_allclose(model.explained_variance_, PCA(3).fit(FULL).explained_variance_, rtol=0.05)


@pytest.mark.parametrize("first", ["fit", "partial_fit"])
def test_a_few_short_rows_do_not_take_over_a_component(first):
    rng, X = np.random.default_rng(1), FULL.copy()
    is_short = rng.random((2800, 1)) < 0.015
    X[200:][is_short & (rng.random((2800, 12)).argsort(axis=1) >= 8)] = np.nan
    found, exact = (m.explained_variance_.sum() for m in (streamed(X, 8, first), PCA(8).fit(FULL)))
    assert found == pytest.approx(exact, rel=0.2)  # a penalty for gaps takes off up to that


@pytest.mark.parametrize("seed", range(4))
def test_a_few_gaps_do_not_bring_a_penalty_far_above_the_noise(seed):
    rng = np.random.default_rng(seed)
    full = rng.permutation(load_breast_cancer().data)[:550]
    X = np.where(rng.random(full.shape) < 0.002, np.nan, full)
    model = RiemannianWLRA(10, random_state=0).partial_fit(full[:50])
    for batch in np.split(X[50:], 10):
        model.partial_fit(batch)
    found, exact = (m.inverse_transform(m.transform(full)) for m in (model, PCA(10).fit(full)))
    assert np.std(found - full) < 3 * np.std(exact - full)

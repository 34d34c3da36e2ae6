"""Streams whose batches are no fair samples, since the rows come sorted."""

import numpy as np
import pytest
from sklearn.decomposition import PCA

from skwlra import RiemannianWLRA


def sorted_rows(seed):
    rng = np.random.default_rng(seed)
    scores = rng.normal(size=(4000, 4)) * [3, 2, 1.5, 1]
    signal = scores[np.argsort(scores[:, 0])] @ rng.normal(size=(4, 30))
    return rng.normal(signal, 0.5), rng


def streamed(X):
    model = RiemannianWLRA(2, random_state=0)
    for batch in np.split(X, 20):
        model.partial_fit(batch)
    return model


@pytest.mark.parametrize("seed", range(2))
def test_complete_rows_get_nearly_their_pca(seed):
    X = sorted_rows(seed)[0]
    models = streamed(X), PCA(2).fit(X)
    ours, best = (np.linalg.norm(each.inverse_transform(each.transform(X)) - X) for each in models)
    assert ours < 1.15 * best


@pytest.mark.parametrize("seed", range(2))
def test_gaps_are_filled_nearly_as_well_as_by_one_fit(seed):
    truth, rng = sorted_rows(seed)
    X = np.where(gaps := rng.random(truth.shape) < 0.15, np.nan, truth)
    models = streamed(X), RiemannianWLRA(2, random_state=0).fit(X)
    ours, best = (np.linalg.norm((each.reconstruct(X) - truth)[gaps]) for each in models)
    assert ours < 1.1 * best

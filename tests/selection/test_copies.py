"""Copies of a row are no further evidence, but rows that are equal by chance are."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array

from skwlra import BayesianWLRA, RiemannianWLRACV
from skwlra._data.copies import Copies
from skwlra._data.opening import open_source
from skwlra.model_selection import EntrySplitter
from tests.data.dask.arrays import lazy


def table():
    rng = np.random.default_rng(0)
    whole = rng.normal(rng.normal(size=(30, 2)) @ rng.normal(size=(2, 20)))
    return np.where(rng.random(whole.shape) < 0.3, np.nan, whole)


def test_copies_do_not_raise_the_chosen_rank():
    search = RiemannianWLRACV(n_components=[1, 2, 4, 8], random_state=0)
    assert search.fit(np.tile(table(), (5, 1))).n_components_ == 2


@pytest.mark.parametrize("form", [np.asarray, lambda X: lazy(X, (50, -1))])
def test_copies_do_not_change_the_posterior(form):
    X = table()
    rows = np.repeat(np.arange(len(X)), 1 + np.arange(len(X)) % 5)
    once, often = (BayesianWLRA(random_state=0).fit(each) for each in (X, form(X[rows])))
    assert_allclose(*(m.reconstruct(X, return_std=True) for m in (once, often)), atol=0.01)
    assert often.embedding_.shape[0] == len(rows)


def test_absent_zeros_have_the_same_copies_as_stored_ones():
    rng = np.random.default_rng(0)
    X = np.tile(rng.poisson(0.1, (400, 300)) * (np.arange(400) > 2)[:, None], (2, 1))
    for data in (X, csr_array(X)):
        with open_source(data, None, 1, usual_weight=None, estimator=None, absent="zero") as source:
            copies = Copies.of(source)
        assert_array_equal(copies.originals, np.arange(3, 400))
        assert_array_equal(copies.rows, copies.originals + 400)


@pytest.mark.parametrize("pattern", ["random", "like_missing"])
def test_copies_hide_the_same_cells(pattern):
    X = np.tile(table(), (3, 1))
    for split in EntrySplitter(3, pattern=pattern, random_state=0).split(X):
        first, *others = np.split(np.isnan(split.X_train) & ~np.isnan(X), 3)
        assert first.any()
        assert_array_equal(others, [first, first])


def test_the_most_common_row_counts_every_time():
    rng = np.random.default_rng(0)
    X = np.vstack([rng.normal(size=(200, 8)), np.full((200, 8), 3.0)])
    typical = BayesianWLRA(random_state=0).fit(X).reconstruct(np.full_like(X[:1], np.nan))
    assert_allclose(typical[0], X.mean(axis=0), atol=0.05)


def test_equal_rows_with_features_of_their_own_all_count():
    rng, X = np.random.default_rng(0), table()
    features = rng.normal(size=(2 * len(X), 2))
    fits = (
        BayesianWLRA(2, random_state=0).fit(np.vstack([X, X + gap]), row_features=features)
        for gap in (0.0, 1e-9)
    )
    assert_allclose(
        *(model.reconstruct(X, row_features=features[:30]) for model in fits), atol=1e-3
    )


@pytest.mark.parametrize("form", [np.asarray, csr_array])
def test_copies_with_copied_features_count_once(form):
    X, features = table(), np.random.default_rng(0).normal(size=(30, 2))
    fits = (
        BayesianWLRA(random_state=0).fit(
            np.tile(X, (n, 1)), row_features=form(np.tile(features, (n, 1)))
        )
        for n in (1, 5)
    )
    assert_allclose(
        *(model.reconstruct(X, row_features=form(features)) for model in fits), atol=0.02
    )


def test_copies_do_not_narrow_the_bootstrap():
    def width(X):
        low, high = BayesianWLRA(2, random_state=0).fit(X).bootstrap(X).interval(0.9)
        return np.mean(high - low)

    # Five times the evidence would give 0.45.
    assert width(np.tile(table(), (5, 1))) / width(table()) == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize("kind", ["votes", "one-hot", "clusters"])
def test_rows_that_are_equal_by_chance_all_count(kind):
    rng = np.random.default_rng(0)
    groups = rng.choice(3, 400, p=[0.8, 0.15, 0.05])
    X = {
        "votes": 1.0 * (rng.random((400, 8)) < np.array([0.95, 0.05, 0.5])[groups, None]),
        "one-hot": np.eye(30)[np.minimum(rng.geometric(0.15, 400), 29)],
        "clusters": rng.normal(size=(3, 8))[groups],
    }[kind]
    typical = BayesianWLRA(random_state=0).fit(X).reconstruct(np.full_like(X[:1], np.nan))
    assert_allclose(typical[0], X.mean(axis=0), atol=0.03)

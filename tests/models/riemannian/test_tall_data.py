"""Starts from a sample of rows, and batches that grow, beside descents on all rows."""

import numpy as np
import pytest

from skwlra import RiemannianWLRACV
from skwlra._backend.regression import Regression
from skwlra._models.riemannian import batches, sample
from skwlra._models.riemannian.batches import GrowingBatches
from tests.data.dask.arrays import lazy
from tests.helpers import assert_close, each_center, each_penalty, each_scale, planted, tight, wlra

X, W = planted((40_000, 8), noise=1.0)
LAMS = {"frobenius": 0.02, "nuclear": 20.0}


@pytest.fixture(autouse=True)
def small_samples(monkeypatch):
    monkeypatch.setattr(sample, "_LEAST_ENTRIES", 5000)
    monkeypatch.setattr(batches, "_LEAST_ENTRIES", 2000)


@pytest.fixture
def solved(monkeypatch):
    """The rows of each regression."""
    counts, solve = [], Regression.solve

    def counted(regression, block):
        counts.append(len(block.rows))
        return solve(regression, block)

    monkeypatch.setattr(Regression, "solve", counted)
    return counts


def optimum(X, weights=None, **options):
    return tight(batch_size=len(X), tol=1e-10, **options).fit(X, weights=weights)


@pytest.mark.sampled
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@each_penalty
@each_center
@each_scale
def test_the_start_is_within_a_percent_and_one_pass_nearly_ends(penalty, center, scale):
    options = {"lam": LAMS[penalty], "penalty": penalty, "center": center, "scale": scale}
    least = optimum(X, W, **options).objective_
    start, after = (wlra(max_iter=count, **options).fit(X, weights=W) for count in (1, 2))
    assert start.objective_ < 1.01 * least
    assert after.objective_ < 1.001 * least
    assert wlra(**options).fit(X, weights=W).objective_ == pytest.approx(least, rel=1e-4)


def test_a_default_fit_solves_the_rows_only_a_few_times(solved):
    def passes(**options):
        solved.clear()
        wlra(**options).fit(X)
        return sum(solved) / len(X)

    assert (
        np.median([passes(random_state=seed) for seed in range(7)]) < 4 < passes(batch_size=len(X))
    )


@each_penalty
def test_the_lam_of_a_sample_predicts_as_well_as_that_of_all_rows(penalty, monkeypatch):
    monkeypatch.setattr(sample, "_LEAST_ENTRIES", 30_000)
    truth = planted(X.shape, noise=0.0, missing=0.0)[0]
    errors = []
    for size in ("auto", len(X)):
        model = wlra(lam="auto", penalty=penalty, batch_size=size)
        errors.append(np.std(model.inverse_transform(model.fit_transform(X)) - truth))
    assert errors[0] < 1.01 * errors[1]


def spoilt(kind):
    data = X.copy()
    if kind == "rare column":
        data[5:, 0] = np.nan
    elif kind == "huge rows":
        data[:3] = 1e4 * np.random.default_rng(1).normal(size=(3, 8))
    else:
        data = data[np.argsort(data[:, 0])]
    return data


@pytest.mark.parametrize("kind", ["rare column", "huge rows", "sorted rows"])
def test_what_a_sample_misses_is_still_fitted(kind):
    data = spoilt(kind)
    assert wlra().fit(data).objective_ < 1.001 * optimum(data).objective_


def test_dask_draws_the_same_sample_and_batches():
    ours, theirs = (wlra().fit(data) for data in (X, lazy(X, (15_000, -1))))
    assert_close(theirs.history_["objective"], ours.history_["objective"], 1e-9)


def test_a_batch_grows_only_once_its_gradient_stops_falling():
    growing, sizes = GrowingBatches(10, 1000), []
    for squared_norm in (100.0, 10.0, 1.0, 0.9, 0.45):
        growing.observe(squared_norm)
        sizes.append(growing.rows)
    assert sizes == [10, 10, 10, 20, 40]


@each_penalty
def test_the_rank_search_of_a_sample_chooses_as_that_of_all_rows(penalty, solved, monkeypatch):
    def search():
        solved.clear()
        return RiemannianWLRACV([1, 2, 3, 4], penalty=penalty, random_state=0).fit(X), sum(solved)

    monkeypatch.setattr(sample, "_LEAST_ENTRIES", 30_000)
    sampled, few = search()
    monkeypatch.setattr(sample, "_MOST_SHARE", 0.0)
    whole, many = search()
    assert sampled.n_components_ == whole.n_components_
    assert sampled.lam_ == pytest.approx(whole.lam_, rel=0.5)
    assert sampled.lam_ == sampled.cv_results_["param_lam"][sampled.best_index_]
    assert few < many / 3


def test_one_gap_outside_the_sample_still_gets_a_penalty():
    complete = planted(X.shape, noise=1.0, missing=0.0)[0]
    complete[0, 0] = np.nan
    assert RiemannianWLRACV([1, 2], random_state=0).fit(complete).lam_ > 0

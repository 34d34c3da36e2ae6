import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.optimize import nnls
from scipy.special import softmax

from skwlra import BayesianWLRA, RiemannianWLRA, WLRAImputer
from skwlra._backend.clusters import Cells, Clusters, Mixtures
from skwlra._models.tables.blending import _least_on_orthant
from skwlra._models.tables.local import LocalModels
from skwlra._models.tables.mixture import Mixture
from tests.data.dask.arrays import lazy
from tests.helpers import each_route, planted
from verification.claims.estimators.pooling import pooled_coverage


def imputer(*arguments, **parameters):
    return WLRAImputer(*arguments, **{"random_state": 0} | parameters)


def holed(full, share=0.2, seed=0):
    return np.where(np.random.default_rng(seed).random(full.shape) < share, np.nan, full)


def clustered(m=400, n=8, clusters=4, rank=2, seed=0):
    rng = np.random.default_rng(seed)
    homes, loadings = rng.integers(clusters, size=m), rng.normal(size=(clusters, rank, n))
    signal = np.einsum("il,ilj->ij", rng.normal(size=(m, rank)), loadings[homes])
    return rng.normal(signal + rng.normal(0, 2, (clusters, n))[homes], 0.1)


def error(filled, full, X):
    return np.sqrt(np.mean((filled - full)[np.isnan(X)] ** 2))


@each_route
@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(1, 11), st.integers(1, 7), st.integers(0, 99))
def test_the_kernel_conditions_as_numpy_does(count, width, seed):
    rng = np.random.default_rng(seed)
    roots, means = rng.normal(size=(count, width, width + 2)), rng.normal(size=(count, width))
    mixture = Clusters(rng.dirichlet(np.ones(count) * 3), means, roots @ roots.mT + np.eye(width))
    cells = Cells(rng.normal(size=(1, width)), rng.choice([0, 2.0, np.inf], (1, width)))
    x, seen = cells.values[0], cells.sites[0] > 0
    logs, firsts, seconds = np.log(mixture.shares), [], []
    for at, (mean, C) in enumerate(zip(means, mixture.covariances, strict=True)):
        K = C[np.ix_(seen, seen)] + np.diag(1 / cells.sites[0, seen])
        gain = C[:, seen] @ np.linalg.inv(K)
        firsts.append(move := gain @ (x - mean)[seen])
        seconds.append(C - gain @ C[seen] + np.outer(move, move))
        logs[at] += stats.multivariate_normal(mean[seen], K).logpdf(x[seen]) if seen.any() else 0
    shares, unknown = softmax(logs), cells.sites[0] < np.inf
    assert_allclose(
        mixture.expect(cells)[0, 0, unknown], (shares @ (means + firsts))[unknown], atol=1e-9
    )
    other = Clusters(np.ones(1), np.ones((1, width)), np.eye(width)[None])
    together = Mixtures([other, mixture, other]).expect(cells, squares=True)[:, 1, 0, unknown]
    squares = np.einsum("cjj->cj", seconds) + means * (means + 2 * np.array(firsts))
    assert_allclose(together, (shares @ [means + firsts, squares])[:, unknown], atol=1e-9)
    moments = mixture.moments(cells, np.ones(1))[1]
    assert_allclose(moments[:, :-1, :-1], shares[:, None, None] * seconds, atol=1e-9)
    many = cells.take(np.zeros(4000, int))
    assert_allclose(mixture.draw(many, rng).mean(axis=0), mixture.expect(cells)[0, 0], atol=0.3)


@each_route
def test_a_run_of_rows_with_the_same_holes_is_conditioned_as_each_alone():
    rng = np.random.default_rng(0)
    roots, means = rng.normal(size=(9, 7, 9)), rng.normal(0, 6, (9, 7))
    mixture = Clusters(np.full(9, 1 / 9), means, roots @ roots.mT / 9)
    sites = np.repeat(rng.choice([0, 2.0, np.inf], (12, 7)), rng.integers(1, 6, 12), axis=0)
    cells = Cells(rng.normal(means[rng.integers(9, size=len(sites))]), sites)
    weights, rows = rng.random(len(sites)), np.arange(len(sites))[:, None]
    alone = zip(*(mixture.moments(cells.take(row), weights[row]) for row in rows), strict=True)
    for together, parts in zip(mixture.moments(cells, weights), alone, strict=True):
        assert_allclose(together, sum(parts), atol=1e-9)
    fills = np.hstack([mixture.expect(cells.take(row)) for row in rows])
    assert_allclose(mixture.expect(cells), fills, atol=1e-9)


def test_serving_leaves_no_trace_in_a_pickle_or_a_later_fit():
    first, second = (holed(np.exp(clustered(120, 4, seed=seed) / 3)) for seed in (0, 1))
    model = imputer(n_clusters=3).fit(first)
    before = pickle.dumps(model)
    rows = np.vstack([model.transform(row[None]) for row in first[:10]])
    assert len(pickle.dumps(model)) == len(before)
    assert_allclose(rows, pickle.loads(before).transform(np.tile(first, (3, 1)))[:10])
    fresh = imputer(n_clusters=3).fit_transform(second)
    assert_array_equal(model.fit_transform(second), fresh)


@pytest.mark.parametrize("n_clusters", ["auto", 4])
def test_clusters_beat_the_linear_model_on_new_rows(n_clusters):
    X = holed(full := clustered(600))
    mixed, linear = (imputer(n_clusters=count).fit(X[:400]) for count in (n_clusters, 1))
    errors = [error(each.transform(X[400:]), full[400:], X[400:]) for each in (mixed, linear)]
    assert errors[0] < 0.7 * errors[1]
    assert (mixed.mixture_weight_ > 0.5, linear.mixture_weight_) == (True, 0)
    assert_array_equal(
        mixed.estimator_.components_, BayesianWLRA(random_state=0).fit(X[:400]).components_
    )
    assert_allclose(mixed.transform(X[400:401]), mixed.transform(X[400:])[:1])


@pytest.mark.thorough
def test_a_wide_table_gets_a_low_rank_model_for_each_cluster():
    X = holed(full := clustered(300, 150, clusters=3, rank=6), 0.6)
    mixed, linear = (imputer(BayesianWLRA(10), n_clusters=count) for count in ("auto", 1))
    assert error(mixed.fit_transform(X), full, X) < 0.7 * error(linear.fit_transform(X), full, X)
    assert error(mixed.set_params(sample_posterior=True).fit_transform(X), full, X) < 1


def test_linear_data_keeps_the_single_model():
    assert imputer().fit(planted((300, 12))[0]).mixture_weight_ == 0


def test_weights_and_limits_reach_the_mixture():
    full, rng = clustered(), np.random.default_rng(1)
    sigma = np.where(rng.random(full.shape) < 0.15, 10.0, 0.1)
    X = holed(rng.normal(full, sigma))
    told, linear = (imputer(n_clusters=n).fit_transform(X, weights=sigma**-2) for n in ("auto", 1))
    assert error(told, full, X) < 0.85 * error(linear, full, X)
    limits = np.quantile(full, 0.15, axis=0)
    X, below = holed(np.maximum(full, limits)), holed(full) < limits
    told, linear = (imputer(n_clusters=n).fit_transform(X, below=below) for n in ("auto", 1))
    assert error(told, full, X) < 0.85 * error(linear, full, X)
    assert np.all((told <= limits)[below])


@pytest.mark.parametrize("width", [6, pytest.param(140, marks=pytest.mark.thorough)])
def test_a_log_normal_table_gets_positive_fills_that_beat_the_linear_ones(width):
    rng = np.random.default_rng(0)
    full = np.exp(rng.normal(rng.normal(size=(400, 2)) @ rng.uniform(0.3, 1, (2, width)), 0.3))
    X = holed(full)
    filled, linear = (imputer(n_clusters=count).fit_transform(X) for count in ("auto", 1))
    assert min(filled.min(), linear.min()) > 0
    assert error(filled, full, X) < 0.7 * error(np.nanmean(X, axis=0), full, X)
    assert error(np.log(filled), np.log(full), X) < 0.8 * error(np.log(linear), np.log(full), X)


@pytest.mark.parametrize("sample_posterior", [False, True])
def test_fills_are_possible_values(sample_posterior):
    rng = np.random.default_rng(0)
    z = rng.normal(size=300)
    columns = rng.poisson(np.exp(z)), stats.norm.cdf(3 * z), np.minimum(z, 1), z > 0, -np.exp(z), z
    X = holed(np.column_stack(columns))
    filled = imputer(sample_posterior=sample_posterior).fit_transform(X)
    counts, shares, capped, flags, debts, _ = filled.T
    assert set(counts) <= set(range(100))
    assert 0 <= min(shares.min(), flags.min()) <= max(shares.max(), capped.max(), flags.max()) <= 1
    assert debts.max() < 0
    assert (set(flags) == {0, 1}) == sample_posterior


def test_a_finite_bound_replaces_the_inferred_one():
    X = np.outer(np.linspace(1, 2, 50), [1, 1]) + np.array([0, 5])
    rows = [[np.nan, 3.5]]
    assert imputer().fit(X).transform(rows)[0, 0] > 0
    assert imputer(min_value=-1e9).fit(X).transform(rows)[0, 0] == pytest.approx(-1.5, abs=0.01)


@pytest.mark.parametrize("weighted", [False, True])
def test_a_columns_unit_changes_no_fill(weighted):
    X, units = holed(np.exp(clustered(200) / 4)), np.where(np.arange(8) == 2, 1e6, 1)
    W = np.random.default_rng(0).uniform(1, 3, X.shape) if weighted else None
    scaled = imputer().fit_transform(X * units, weights=W if W is None else W / units**2) / units
    assert (
        np.max(np.abs(scaled - imputer().fit_transform(X, weights=W)) / scaled.std(axis=0)) < 1e-6
    )


def test_threads_and_dask_change_nothing():
    X = holed(clustered(200))
    filled = imputer().fit_transform(X)
    assert_array_equal(imputer(BayesianWLRA(n_jobs=2)).fit_transform(X), filled)
    assert_allclose(imputer().fit_transform(lazy(X, (100, 8))).compute(), filled, atol=1e-4)


def test_pooled_intervals_hold_the_coefficients():
    assert pooled_coverage(np.random.default_rng(0), 25, n_draws=8) > 0.85


@pytest.mark.parametrize(
    "parameters",
    [{"n_clusters": 0}, {"n_clusters": 10**6}, {"n_clusters": 2, "estimator": RiemannianWLRA()}],
)
def test_a_bad_number_of_clusters_is_named(parameters):
    with pytest.raises(ValueError, match="n_clusters"):
        imputer(**parameters).fit(clustered(50))


@pytest.mark.parametrize("shape", [(1, 3), (3, 1), (5, 4), (60, 1), (45, 40)])
@pytest.mark.parametrize("n_clusters", ["auto", 7])
def test_tiny_tables_are_filled(shape, n_clusters):
    X = holed(np.exp(clustered(*shape) / 2), 0.1)
    for sampling in (False, True):
        assert np.isfinite(
            imputer(n_clusters=n_clusters, sample_posterior=sampling).fit_transform(X)
        ).all()


def test_a_column_that_is_constant_in_a_cluster_does_not_throw_its_new_rows_off():
    rng = np.random.default_rng(0)
    values = rng.normal(rng.normal(size=(60, 1)), 0.1, (60, 8))
    values[:, 0] *= 1e-5
    cells = Cells(values, np.full(values.shape, np.inf))
    member = LocalModels.single(BayesianWLRA()._learner(), cells, np.ones(8))
    row = Cells(np.array([[1.0, 0.5, 0.5, 0.5, 0, 0, 0, 0]]), np.repeat([[np.inf, 0.0]], 4, axis=1))
    assert_allclose(member.predict(row, variances=False)[0][0, 4:], 0.5, atol=0.2)


@pytest.mark.parametrize("size", [1, 2, 4, 7])
def test_the_blends_weights_are_those_of_scipys_nonnegative_least_squares(size):
    rng = np.random.default_rng(size)
    designs = rng.normal(rng.normal(size=(200, 9, 1)), 0.1, (200, 9, size))  # alike, as fills are
    targets = rng.normal(designs.mean(axis=2))
    found = _least_on_orthant(designs.mT @ designs, np.einsum("jia,ji->ja", designs, targets))
    expected = [nnls(*problem)[0] for problem in zip(designs, targets, strict=True)]
    assert_allclose(found, expected, atol=1e-9)


def test_a_step_of_em_counts_each_of_equal_rows_with_its_weight():
    rng = np.random.default_rng(0)
    sites = rng.choice([0, 2.0, np.inf], (300, 3), p=[0.2, 0.1, 0.7])
    cells, weights = (
        Cells(rng.integers(2, size=(300, 3)) * (sites > 0) * 1.0, sites),
        rng.random(300),
    )
    start = Mixture.single(cells, np.zeros(3, bool)).split(cells, 3, rng)
    expected = start._maximized(start.moments(cells, weights)[1], start.means)
    assert_allclose(start.refined(cells, 1, weights).covariances, expected.covariances, atol=1e-12)


def test_the_rows_of_a_cluster_with_a_relation_of_its_own_stay_likely_in_a_draw_of_it():
    rng = np.random.default_rng(0)
    means = np.array([[-3.0, -3, 0], [3, 3, 0]])
    covariances = np.array([[[1, 1, 0], [1, 1 + 1e-6, 0], [0, 0, 1]], np.eye(3)])
    tight, loose = map(rng.multivariate_normal, means, covariances, [200, 200])
    cells = Cells(np.vstack([tight, loose]), np.full((400, 3), np.inf))
    model = Mixture(np.full(2, 0.5), means, covariances, np.zeros(3, bool))
    for _ in range(10):
        drawn = model._augmented(cells, rng)
        offsets = (tight - drawn.means[0]).T
        distances = np.sum(offsets * np.linalg.solve(drawn.covariances[0], offsets), axis=0)
        assert distances.mean() < 2 * 3  # rows of that very Gaussian would have χ² of mean 3

"""Yes/no data and counts."""

import pickle
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats
from scipy.sparse import csr_array
from scipy.special import expit, logsumexp, xlogy
from sklearn.exceptions import ConvergenceWarning

from skwlra import BayesianWLRA, WLRAImputer
from skwlra._data import zero_filled
from skwlra._data.entries import Entries
from skwlra._models.bayes.likelihood.answers import Answers
from skwlra._models.bayes.likelihood.binomial import expected
from skwlra._models.bayes.likelihood.counts import Counts
from tests.data.dask.arrays import lazy

LOSSES = ["logistic", "poisson"]


def fit(loss, X, weights=None, **settings):
    return BayesianWLRA(loss=loss, random_state=0, **settings).fit(X, weights=weights)


def planted(loss, shape=(120, 20), holes=0.2):
    """The true means, and values with holes."""
    rng = np.random.default_rng(0)
    signal = rng.normal(size=(shape[0], 2)) @ rng.normal(size=(2, shape[1]))
    means = expit(1.5 * signal) if loss == "logistic" else np.exp(1 + signal / 2)
    values = rng.binomial(1, means) if loss == "logistic" else rng.poisson(means)
    return means, np.where(rng.random(shape) < holes, np.nan, values)


def deviances(loss, values, means):
    rest = xlogy(1 - values, (1 - values) / (1 - means)) if loss == "logistic" else means - values
    return 2 * (xlogy(values, values / means) + rest)


@pytest.fixture(scope="module", params=LOSSES)
def case(request):
    X = planted(request.param)[1]
    return request.param, X, fit(request.param, X)


def counts_of(log_dispersion):
    fields = {"departures": np.zeros(1), "spread": 0.0, "limits": (-9, 9), "usual_weight": 1.0}
    return Counts(level=log_dispersion, **fields)


def terms(likelihood, value, weight, mean, variance):
    entries = Entries(np.array([0, 1]), np.array([0]), np.array([value]), None, 1)
    trials = likelihood.trials(entries, np.array([weight]))
    found = expected(trials, np.array([mean]), np.array([variance]))
    dispersion = likelihood.for_dispersion(entries, trials, found)
    return found.logs[0] + likelihood.constant(trials), found, dispersion


@pytest.mark.parametrize("mean", [-6.0, -0.3, 2.5])
@pytest.mark.parametrize("count", [0, 2, 5])
@pytest.mark.parametrize("loss", LOSSES)
def test_expected_log_probabilities_and_their_derivatives_are_scipys(loss, count, mean):
    def reference(mean, variance=0.5, log_dispersion=-1.0):
        x = np.linspace(-9, 9, 721)
        odds, shape = mean + np.sqrt(variance) * x, np.exp(-log_dispersion)
        if loss == "logistic":
            logs = stats.binom.logpmf(count, 5, expit(odds))
        else:
            logs = stats.nbinom.logpmf(count, 5 * shape, shape / (shape + np.exp(odds)))
        return np.average(logs, weights=stats.norm.pdf(x))

    likelihood, h = Answers() if loss == "logistic" else counts_of(-1.0), 1e-3
    value, found, dispersion = terms(likelihood, count / 5, 5.0, mean, 0.5)
    slope = (reference(mean + h) - reference(mean - h)) / (2 * h)
    curvature = (reference(mean, 0.5 - h) - reference(mean, 0.5 + h)) / h
    ours = [value, found.slopes[0], found.curvatures[0]]
    assert_allclose(ours, [reference(mean), slope, curvature], atol=1e-4)
    if loss == "poisson":
        low, middle, high = (reference(mean, 0.5, -1 + step) for step in (-h, 0, h))
        differences = (high - low) / (2 * h), (2 * middle - low - high) / h**2
        assert_allclose(dispersion[:2, 0], differences, atol=1e-4)


def test_without_structure_the_fit_is_the_negative_binomial_of_greatest_likelihood():
    X = np.random.default_rng(0).negative_binomial(2, 0.2, (300, 10))
    best = optimize.minimize_scalar(
        lambda shape: -stats.nbinom.logpmf(X, shape, shape / (shape + X.mean())).sum(),
        bounds=(0.1, 100),
    )
    model = fit("poisson", X, noise="common")
    assert (model.n_active_components_, model.noise_) == (0, "common")
    assert_allclose(model.noise_variance_, 1 / best.x, rtol=0.01)
    assert model.elbo_ == pytest.approx(-best.fun, abs=3)


@pytest.mark.parametrize("loss", LOSSES)
def test_new_rows_get_the_posterior_that_integration_over_the_true_model_gives(loss):
    rng, grid = np.random.default_rng(0), np.linspace(-6, 6, 601)
    loadings, offsets = np.linspace(-1.5, 1.5, 14), rng.normal(0, 0.5, 14)
    response = expit if loss == "logistic" else lambda x: np.exp(x / 2)
    family = stats.bernoulli if loss == "logistic" else stats.poisson
    X = family.rvs(response(np.outer(rng.normal(size=3000), loadings) + offsets), random_state=rng)
    means = response(np.outer(grid, loadings) + offsets)
    logs = family.logpmf(X[:50, None, 1:], means[:, 1:]).sum(axis=2) - grid**2 / 2
    shares = np.exp(logs - logsumexp(logs, axis=1, keepdims=True))
    mean = shares @ means[:, 0]
    std = np.sqrt(shares @ means[:, 0] ** 2 - mean**2)
    new = np.where(np.arange(14) == 0, np.nan, X[:50])
    model = fit(loss, X, n_components=1)
    values, found = model.reconstruct(new, return_std=True, new_weights=np.inf)
    assert np.mean(np.abs(values[:, 0] - mean) / std) < 0.2
    assert np.mean(found[:, 0] / std) == pytest.approx(1, abs=0.15)


def test_all_ways_to_predict_agree(case):
    loss, X, model = case
    assert model.n_active_components_ == 2
    values, std = model.reconstruct(X, return_std=True)
    cells = np.indices(X.shape)
    assert_allclose(model.predict_entries(*cells, return_std=True), (values, std), rtol=1e-8)
    assert model.predict_entries(3, 4) == pytest.approx(values[3, 4])
    assert_allclose(model.transform(X), model.embedding_, atol=1e-10)
    predictors = model.mean_ + model.embedding_ @ model.components_
    medians = expit(predictors) if loss == "logistic" else np.exp(predictors)
    assert_allclose(model.inverse_transform(model.embedding_), medians)
    assert model.chi2_ == pytest.approx(np.nansum(deviances(loss, X, medians)))
    columns, scores = model.recommend(0, n=1)
    assert columns == np.argmax(np.where(np.isnan(X[0]), medians[0], -1))
    assert scores == pytest.approx(medians[0, columns])
    if loss == "logistic":
        assert_allclose(std**2, values * (1 - values))


def test_score_and_residuals_are_deviances_from_the_rest_of_the_row(case):
    loss, X, model = case
    X = X[:15]
    rows, columns = np.nonzero(~np.isnan(X))
    without, at = X[rows], np.arange(len(rows))
    without[at, columns] = np.nan
    means, std = (each[at, columns] for each in model.reconstruct(without, return_std=True))
    values = X[rows, columns]
    widening = std / np.sqrt(means * (1 - means) if loss == "logistic" else means)
    squares = deviances(loss, values, means)
    assert -model.score(X) == pytest.approx(squares.mean(), rel=0.03)
    residuals = model.residuals(X)[rows, columns] * widening
    assert np.corrcoef(residuals, np.sign(values - means) * np.sqrt(squares))[0, 1] > 0.99


def test_a_pickle_holds_plain_arrays_and_gives_the_same_answers(case):
    _, X, model = case
    assert b"skwlra" not in pickle.dumps(model._state)
    assert_array_equal(pickle.loads(pickle.dumps(model)).reconstruct(X), model.reconstruct(X))


def test_dask_gives_the_same_fit(case):
    loss, X, model = case
    other = fit(loss, lazy(X, 60))
    values, std = model.reconstruct(X, return_std=True, new_weights=np.inf)
    assert np.abs((other.predict_entries(*np.indices(X.shape)) - values) / std).max() < 0.1
    assert_allclose(model.reconstruct(lazy(X, 60)).compute(), values, rtol=1e-8)


def test_the_imputer_fills_with_its_means_and_rounds_counts(case):
    loss, X, model = case
    filled = WLRAImputer(BayesianWLRA(loss=loss, random_state=0)).fit_transform(X)
    means = model.reconstruct(X)
    fills = means if loss == "logistic" else means.round()
    assert_allclose(filled, np.where(np.isnan(X), fills, X), rtol=1e-6)


def test_absent_counts_are_zeros_that_are_filled_in_parts(monkeypatch):
    X = np.random.default_rng(0).binomial(planted("poisson", holes=0)[1].astype(int), 0.15)
    monkeypatch.setattr(zero_filled, "_CELLS_PER_PART", 60 * X.shape[1])
    monkeypatch.setattr(zero_filled.ZeroFilledSource, "entries", property(pytest.fail))
    values, std = fit("poisson", X).reconstruct(X, return_std=True, new_weights=np.inf)
    found = fit("poisson", csr_array(X)).reconstruct(csr_array(X))
    assert np.abs((found - values) / std).max() < 0.1


def test_booleans_are_answers_and_swapping_them_swaps_the_probabilities():
    X = planted("logistic", holes=0)[1] == 1
    chances = fit("logistic", X).reconstruct(X)
    assert_allclose(fit("logistic", ~X).reconstruct(~X), 1 - chances, atol=1e-6)


@pytest.mark.parametrize("loss", LOSSES)
def test_weights_count_observations(loss):
    rng, (means, X) = np.random.default_rng(1), planted(loss)
    weights = rng.integers(1, 100, X.shape)
    totals = rng.binomial(weights, means) if loss == "logistic" else rng.poisson(weights * means)
    holes = np.isnan(X)
    model = fit(loss, np.where(holes, np.nan, totals / weights), weights)
    for truth, new in ((totals / weights, weights[holes]), (means, np.inf)):
        values, std = model.predict_entries(*np.nonzero(holes), return_std=True, weights=new)
        assert 0.86 <= np.mean(np.abs(values - truth[holes]) < 1.645 * std) <= 0.94


def test_each_column_gets_its_dispersion_and_each_row_its_depth():
    rng, dispersions = np.random.default_rng(0), np.geomspace(0.05, 1, 20)
    depths = rng.normal(size=300)
    X = rng.poisson(rng.gamma(1 / dispersions, np.outer(np.exp(3 + depths), dispersions)))
    model = fit("poisson", X, center="both")
    assert model.noise_ == "columns"
    assert_allclose(model.noise_variance_, dispersions, rtol=0.4)
    assert np.corrcoef(model.row_offsets_, depths)[0, 1] > 0.98
    assert np.std(model.residuals(X)) == pytest.approx(1, abs=0.1)


def test_features_predict_rows_without_entries():
    rng = np.random.default_rng(0)
    traits = rng.normal(size=(200, 1))
    chances = expit(traits * np.linspace(-3, 3, 20))
    model = BayesianWLRA(loss="logistic", random_state=0)
    model.fit(rng.binomial(1, chances), row_features=traits)
    guesses = model.reconstruct(np.full(chances.shape, np.nan), row_features=traits)
    assert np.mean(np.abs(guesses - chances)) < 0.05


def hard_cases():
    rng = np.random.default_rng(0)
    separable = 1.0 * (np.outer(rng.normal(size=40), rng.normal(size=12)) > 0)
    unanimous, wild, lone = separable.copy(), 1.0 * rng.poisson(0.5, (40, 12)), np.zeros((40, 12))
    unanimous[:, :2], wild[:, 1], wild[0, 0], lone[0, 0] = [0, 1], 0, 1e6, 1e6
    for X in (unanimous, wild):
        X[3], X[:, 5] = np.nan, np.nan
    yield from (("logistic", X) for X in (separable, unanimous, np.ones((40, 12))))
    yield from (("poisson", X) for X in (wild, wild.astype(np.float32), lone, 0 * lone))


@pytest.mark.parametrize("center", ["columns", "both"])
@pytest.mark.parametrize(("loss", "X"), list(hard_cases()))
def test_no_fit_diverges(loss, X, center):
    with (
        warnings.catch_warnings()
    ):  # the evidence for an exact fit rises for ever, ever more slowly
        warnings.simplefilter("ignore", ConvergenceWarning)
        model = fit(loss, X, center=center, max_iter=60)
    values, std = model.reconstruct(X, return_std=True)
    assert values.dtype == X.dtype
    assert np.isfinite([values, std]).all()
    assert np.isfinite([model.score(X), model.elbo_]).all()
    assert 0 <= values.min() <= values.max() <= (1 if loss == "logistic" else 1e7)
    assert np.nanmedian(np.abs(values - X)) < (0.1 if loss == "logistic" else 1)


@pytest.mark.parametrize("loss", LOSSES)
def test_what_makes_no_sense_is_refused(loss):
    X = planted(loss)[1]
    with pytest.raises(ValueError, match=f'missingness="low" is for .* loss="{loss}"'):
        fit(loss, X, missingness="low")
    with pytest.raises(ValueError, match="below and above are for continuous"):
        BayesianWLRA(loss=loss).fit(X, below=X == 0)
    with pytest.raises(ValueError, match="but X has -1"):
        fit(loss, X - 1)
    with pytest.raises(ValueError, match="cannot count"):
        fit(loss, X, np.full(X.shape, 1e20))
    with pytest.raises(ValueError, match='noise="common" cannot be used'):
        fit("logistic", X, noise="common")
    with pytest.raises(ValueError, match="sample_posterior=True needs"):
        WLRAImputer(BayesianWLRA(loss=loss), sample_posterior=True).fit(X).transform(X)


def test_new_rows_are_checked_too(case):
    _, X, model = case
    for method in (model.transform, model.reconstruct, model.score):
        with pytest.raises(ValueError, match="but X has -1"):
            method(X - 1)
        with pytest.raises(ValueError, match="below and above are for continuous"):
            method(X, above=X == 1)

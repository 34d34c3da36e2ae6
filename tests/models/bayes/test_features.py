import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from sklearn import config_context
from sklearn.model_selection import cross_val_score

from skwlra._models.bayes.data import Data
from skwlra._models.bayes.side.features import Features
from skwlra._models.bayes.side.reader import FeatureReader
from skwlra.model_selection import EntrySplitter
from tests.data.dask.arrays import lazy
from tests.helpers import bayesian
from verification._ratings import generate_ratings
from verification.benchmarks.suites.features import N_COLD, planted_features

X, FULL, ROWS, COLUMNS = planted_features(300, 120, seed=0)
COLD_ROWS = np.ix_(range(N_COLD), range(N_COLD, 120))
COLD_COLUMNS = np.ix_(range(N_COLD, 300), range(N_COLD))


@pytest.fixture(scope="module")
def model():
    return bayesian(center="both").fit(X, row_features=ROWS, column_features=COLUMNS)


def error(model, cells):
    return np.sqrt(np.mean((model.predict_entries(*cells) - FULL[cells]) ** 2))


@pytest.mark.parametrize("cells", [COLD_ROWS, COLD_COLUMNS], ids=["rows", "columns"])
def test_lines_without_entries_get_predictions_and_honest_intervals(model, cells):
    assert error(model, cells) < 0.4 * error(bayesian(center="both").fit(X), cells)
    values, std = model.predict_entries(*cells, return_std=True)
    assert np.mean(np.abs(values - FULL[cells]) < 1.645 * std) == pytest.approx(0.9, abs=0.06)


@pytest.mark.sampled
@pytest.mark.parametrize("center", [None, "columns"])
@pytest.mark.parametrize("loss", ["squared", "student"])
def test_other_settings_use_them_too(center, loss):
    model = bayesian(6, center=center, loss=loss, tol=1e-4).fit(X, row_features=ROWS)
    assert error(model, COLD_ROWS) < 0.45 * FULL[COLD_ROWS].std()
    assert np.diff(model.history_["elbo"]).min() >= 0


def test_features_of_pure_noise_cost_nothing():
    rng, gaps = np.random.default_rng(0), np.nonzero(np.isnan(X))
    noise = {
        "row_features": rng.normal(size=(300, 20)),
        "column_features": rng.normal(size=(120, 20)),
    }
    assert error(bayesian().fit(X, **noise), gaps) < 1.005 * error(bayesian().fit(X), gaps)


def test_new_rows_are_treated_as_the_training_rows_were(model):
    stored = pickle.loads(pickle.dumps(model))
    values, std = stored.reconstruct(X[:60], row_features=ROWS[:60], return_std=True)
    expected = model.predict_entries(*np.ix_(range(60), range(120)), return_std=True)
    assert_allclose((values, std), expected, atol=1e-8)
    assert_array_equal(
        stored.recommend(X[:3], row_features=ROWS[:3])[0], model.recommend(range(3))[0]
    )
    assert np.nanstd(model.residuals(X, row_features=ROWS)) == pytest.approx(1, abs=0.2)
    with pytest.warns(UserWarning, match="got none here"):
        assert model.score(X) < model.score(X, row_features=ROWS)


def test_frames_units_and_sparse_matrices_all_work(model):
    signs = np.where(ROWS[:, 0] > 0, "up", "down")
    frame = pd.DataFrame(ROWS * np.geomspace(1e-6, 1e6, ROWS.shape[1]) + 7).assign(sign=signs)
    frame.iloc[100, 1] = np.nan
    for features in (frame, csr_array(ROWS)):
        other = bayesian(center="both").fit(X, row_features=features, column_features=COLUMNS)
        assert error(other, COLD_ROWS) == pytest.approx(error(model, COLD_ROWS), rel=0.05)
    labels = pd.DataFrame({"sign": signs})
    by_label = bayesian(center="both").fit(X, row_features=labels)
    assert error(by_label, COLD_ROWS) < 0.99 * error(bayesian(center="both").fit(X), COLD_ROWS)


def test_they_are_routed(model):
    with config_context(enable_metadata_routing=True):
        parameters = {"row_features": ROWS, "column_features": COLUMNS}
        scores = cross_val_score(bayesian(4, tol=1e-3), X, params=parameters, cv=2)
    assert scores.mean() > cross_val_score(bayesian(4, tol=1e-3), X, cv=2).mean()


def test_a_list_keeps_column_features_whole_when_square_data_is_cut():
    square, model = X[: X.shape[1]], bayesian(3, tol=1e-2)
    options = {"cv": 2, "error_score": "raise"}
    with pytest.raises(ValueError, match=r"X is square, pass column_features=\[features\]"):
        cross_val_score(model, square, params={"column_features": COLUMNS}, **options)
    scores = cross_val_score(model, square, params={"column_features": [COLUMNS]}, **options)
    first, second = np.split(square, 2)
    assert scores[0] == model.fit(second, column_features=COLUMNS).score(first)


def test_wide_features_are_solved_and_priced_nearly_exactly():
    rng = np.random.default_rng(0)
    matrix, target = (
        rng.normal(size=(300, 500)) * (rng.random((300, 500)) < 0.05),
        rng.normal(size=(300, 2)),
    )
    features, F = Features.of(csr_array(matrix)), matrix - matrix.mean(axis=0)
    coefficients, system = np.zeros((500, 2)), F.T @ F + 9 * np.eye(500)
    for _ in range(40):
        coefficients += features.improved(coefficients, target - F @ coefficients, 9.0, np.eye(2))[
            0
        ]
    assert_allclose(coefficients, np.linalg.solve(system, F.T @ target), atol=1e-6)
    assert features.log_determinant(9.0) == pytest.approx(
        np.linalg.slogdet(system / 9)[1], rel=0.03
    )


@pytest.mark.thorough
def test_who_rated_what_helps(monkeypatch):
    split = next(EntrySplitter(random_state=0).split(generate_ratings(900, 1200, 80_000)))
    model = bayesian(center="both").fit(split.X_train)
    assert_allclose(model.transform(split.X_train[:5])[:, :-1], model.embedding_[:5], atol=1e-4)
    monkeypatch.setattr(Data, "may_use_pattern", False)
    fits = model, bayesian(center="both").fit(split.X_train)
    with_it, without = (split.rmse(each.predict_entries(split.rows, split.cols)) for each in fits)
    assert with_it < 0.997 * without


def test_mistakes_are_named(model):
    frame = pd.DataFrame(X, index=np.arange(300) + 1)
    for data, arguments, message in [
        (X, {"row_features": COLUMNS}, "each of the 300 rows"),
        (X, {"column_features": COLUMNS[:, 0]}, "two dimensions"),
        (X, {"row_features": ROWS + np.inf}, "infinite"),
        (frame, {"row_features": pd.DataFrame(ROWS, frame.index[::-1])}, "index of row_features"),
        (lazy(X, (150, 120)), {"row_features": ROWS}, "in memory"),
    ]:
        with pytest.raises(ValueError, match=message):
            bayesian().fit(data, **arguments)
    with pytest.raises(ValueError, match="in fit it had 5"):
        model.transform(X, row_features=ROWS[:, :2])
    with pytest.raises(ValueError, match="fitted without row_features"):
        bayesian(2).fit(X).transform(X, row_features=ROWS)


def test_rare_and_far_features_do_not_run_away():
    rng = np.random.default_rng(1)
    junk = rng.random((300, 2000)) * (rng.random((300, 2000)) < 0.005)
    features = csr_array(np.hstack([ROWS, junk]))
    model = bayesian(4, tol=1e-3).fit(X[150:], row_features=features[150:])
    guesses = model.reconstruct(X[:150] * np.nan, row_features=features[:150])
    assert np.std(guesses - FULL[:150]) < 1.1 * FULL.std()
    assert np.abs(model.reconstruct(X[:9], row_features=features[:9] * 1e6)).max() < 100


@pytest.mark.parametrize("form", [np.asarray, csr_array])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_far_feature_of_an_empty_line_changes_no_other_line(axis, form):
    name, features = ("row_features", "column_features")[axis], (ROWS, COLUMNS)[axis]
    far = np.array(features, dtype=float)
    far[0, 0] = 1000 * np.abs(far[:, 0]).max()
    others = np.ix_(range(1, 300), range(1, 120))
    found, expected = (
        bayesian(4, center="both").fit(X, **{name: form(each)}).predict_entries(*others)
        for each in (far, features)
    )
    assert_allclose(found, expected, atol=1e-8)


def with_missing_features(share):
    """300 lines to learn from, and 100 each that lack no feature, the first, and all."""
    rng = np.random.default_rng(0)
    traits = rng.normal(size=(600, 3)) @ [[1, 1, 0], [0, 1, 0], [0, 0, 1]]
    loadings, features = rng.normal(size=(3, 30)), traits.copy()
    features[:300][rng.random((300, 3)) < share] = features[400:, 0] = features[500:] = np.nan
    return rng.normal(traits @ loadings, 0.4), features


@pytest.mark.parametrize("share", [0.0, 0.1])
@pytest.mark.parametrize("axis", [0, 1], ids=["rows", "columns"])
def test_a_missing_feature_widens_the_error_bars_by_what_it_could_have_told(axis, share):
    full, features = with_missing_features(share)
    table, model = np.where(np.arange(600)[:, None] < 300, full, np.nan), bayesian(noise="common")
    if axis:
        model.fit(table.T, column_features=features)
        values, std = model.predict_entries(*np.indices(table.shape)[::-1], return_std=True)
    else:
        model.fit(table[:300], row_features=features[:300])
        values, std = model.reconstruct(table, row_features=features, return_std=True)
    errors = ((values - full) / std)[300:].reshape(3, -1)
    assert_allclose(np.sqrt(np.mean(errors**2, axis=1)), 1, rtol=0.15)


@pytest.mark.parametrize("axis", [0, 1], ids=["rows", "columns"])
def test_a_short_line_without_features_follows_its_entries(axis):
    full, features = with_missing_features(0.0)
    full, features = full[np.r_[:300, 590:600]], features[np.r_[:300, 590:600]]
    table = full.copy()
    table[300:, 3:] = np.nan
    given = {("row_features", "column_features")[axis]: features}
    model = bayesian(noise="common").fit(table.T if axis else table, **given)
    cells = np.nonzero(np.isnan(table))
    values, std = model.predict_entries(*cells[:: 1 - 2 * axis], return_std=True)
    assert np.mean(np.abs(values - full[cells]) < 1.645 * std) > 0.8


@pytest.mark.parametrize("label", [None, "new"])
@pytest.mark.parametrize("loss", ["squared", "poisson"])
def test_a_missing_or_new_level_may_be_any_level(label, loss):
    rng = np.random.default_rng(0)
    groups = rng.integers(4, size=300)
    rates = np.exp(4 + rng.normal(0, 0.3, (4, 8)))[groups]
    counts = rng.poisson(rates).astype(float)
    frame = pd.DataFrame({"group": np.array(list("abcd"))[groups]})
    model = bayesian(loss=loss).fit(counts, row_features=frame)
    new = np.vstack([np.full(8, np.nan), counts[0]])
    unknown = pd.DataFrame({"group": [label] * 2})
    values, std = model.reconstruct(new, row_features=unknown, return_std=True)
    assert_allclose(std[0], counts.std(axis=0), rtol=0.25)
    assert_allclose(values[1], rates[0], rtol=0.25)


def traits_and_table():
    rng = np.random.default_rng(3)
    traits = rng.normal(size=(300, 2))
    return traits, rng.normal(rng.normal(traits, 0.3) @ rng.normal(size=(2, 12)), 0.5)


@pytest.mark.parametrize("row", [3, 290], ids=["in training", "in a new row"])
def test_a_stray_feature_counts_as_missing(row):
    def guesses(value):
        traits, table = traits_and_table()
        traits[row, 0] = value
        model = bayesian().fit(table[:250], row_features=traits[:250])
        return model.reconstruct(table[250:] * np.nan, row_features=traits[250:], return_std=True)

    assert_allclose(guesses(-999.0), guesses(np.nan))


def test_a_long_tail_and_a_far_group_are_no_strays():
    traits, table = traits_and_table()
    traits = np.column_stack([np.exp(2 * traits[:, 0]), traits[:, 1] + 500 * (traits[:, 1] > 2)])
    reader = FeatureReader(**bayesian().fit(table, row_features=traits)._state["row_features"])
    assert not reader.read(traits, table, 0, 300).missing.any()


def test_a_feature_that_two_training_rows_had_is_not_extrapolated():
    traits, table = traits_and_table()
    useless = np.r_[50.0, 51.0, np.full(248, np.nan), np.linspace(20, 80, 50)]
    found = [
        bayesian()
        .fit(table[:250], row_features=features[:250])
        .reconstruct(table[250:] * np.nan, row_features=features[250:])
        for features in (traits, np.column_stack([traits, useless]))
    ]
    assert_allclose(*found, atol=0.02)


@pytest.mark.parametrize("center", [0, 10])
def test_new_columns_follow_features_that_are_linear_in_their_loadings(center):
    rng = np.random.default_rng(0)
    loadings = rng.normal(size=(60, 2))
    truth = rng.normal([center, 0], size=(100, 2)) @ loadings.T
    table = np.where(np.arange(60) < 50, rng.normal(truth, 0.1), np.nan)
    found = bayesian().fit(table, column_features=loadings).reconstruct(table)
    assert np.std((found - truth)[:, 50:]) < 0.05


def test_column_features_do_not_force_one_unit_on_the_columns():
    rng = np.random.default_rng(0)
    truth, units = rng.normal(size=(100, 2)) @ rng.normal(size=(2, 30)), np.logspace(-3, 3, 30)
    gaps = rng.random(truth.shape) < 0.3
    table = np.where(gaps, np.nan, rng.normal(truth, 0.1)) * units
    found = bayesian().fit(table, column_features=rng.normal(size=(30, 2))).reconstruct(table)
    assert np.std((found / units - truth)[gaps]) < 0.07

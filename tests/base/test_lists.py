import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from sklearn.metrics.pairwise import cosine_similarity

from skwlra import ImplicitWLRA, RiemannianWLRACV, WeightedNMF
from skwlra._bayesian import BayesianWLRA
from skwlra._prediction import pattern
from skwlra._prediction import top_n as best
from skwlra._riemannian import RiemannianWLRA
from skwlra.datasets import from_long_table, to_long_table
from tests.helpers import bayesian, fitted_matrix, planted, to_sparse, wlra

X, W = planted((40, 30), missing=0.5)
MODELS = {
    "both": wlra(center="both", scale="std", whiten=True),
    "search": RiemannianWLRACV([2], lam=[0.1], cv=1, random_state=0),
    "bayesian": bayesian(3, center="both"),
    "nmf": WeightedNMF(2, lam=1.0, n_init=1, random_state=0),
}


@pytest.fixture(autouse=True)
def _small_tiles(monkeypatch):
    monkeypatch.setattr(best, "TILE_ROWS", 7)
    monkeypatch.setattr(best, "_COLUMNS", 11)


@pytest.mark.parametrize("name", MODELS)
def test_lists_are_the_sorted_predictions_of_the_gaps(name):
    data = np.abs(X)
    model = MODELS[name].fit(data, weights=W)
    scores = np.where(np.isnan(X), fitted_matrix(model), -np.inf)
    order = np.argsort(-scores, axis=1, kind="stable")[:, :15]
    scores = np.take_along_axis(scores, order, axis=1)
    assert np.isinf(scores).any()
    for found in (model.recommend(range(40), 15), model.recommend(to_sparse(data), 15, weights=W)):
        assert_array_equal(found[0], np.where(np.isinf(scores), -1, order))
        assert_allclose(found[1], scores, atol=1e-7)
    assert_array_equal(model.recommend(3, n=2)[0], order[3, :2])
    assert model.recommend([], n=99)[0].shape == (0, 30)


def test_a_sparse_pattern_outlives_changes_to_the_data():
    data = to_sparse(planted((200, 300), missing=0.95)[0]).tocsr()
    model, seen = wlra(n_jobs=2).fit(data), data[[5]].indices.copy()
    data.indices[:] = 0
    assert set(model.recommend(5, 300)[0]) == {-1, *range(300)} - set(seen)


def test_a_large_pattern_is_shared_and_notices_changes(monkeypatch):
    monkeypatch.setattr(pattern, "_MOST_COPIED", 0)
    data = to_sparse(planted((200, 300), missing=0.95)[0]).tocsr()
    model = wlra().fit(data)
    assert_array_equal(model.recommend([5, 0])[0], model.recommend(data[[5, 0]])[0])
    model._state["pattern"]["indices"] = np.zeros(data.nnz, np.int32)
    with pytest.raises(ValueError, match="changed in place"):
        model.recommend(5)


def test_similar_columns_have_the_greatest_cosines():
    model = wlra(3).fit(np.where(np.arange(30) == 4, np.nan, X))
    cosines = cosine_similarity(model.components_.T * np.sqrt(model.singular_values_))
    np.fill_diagonal(cosines, -2)
    cosines[:, 4] = -2
    columns, scores = model.similar_columns([9, 4, 0], 28)
    assert_array_equal(columns[::2], np.argsort(-cosines[[9, 0]])[:, :28])
    assert_allclose(scores[::2], -np.sort(-cosines[[9, 0]])[:, :28])
    assert set(columns[1]) == {-1}


def test_mistakes_are_named():
    model = wlra().fit(X)
    for arguments, message in [
        (([40],), "out of range"),
        ((["al"],), "integer positions"),
        (([0], 0), "n must"),
    ]:
        for method in (model.recommend, model.similar_columns):
            with pytest.raises(ValueError, match=message):
                method(*arguments)
    with pytest.raises(ValueError, match="matrix of rows"):
        model.recommend([0], weights=W)
    with pytest.raises(ValueError, match=r"recommend\(X\[rows\]\)"):
        wlra().partial_fit(X).recommend([0])


def test_from_a_log_of_clicks_to_a_table_of_ids():
    log = pd.DataFrame({"user": list("aaabbbcc"), "item": [7, 7, 8, 7, 8, 9, 8, 9]})
    data = from_long_table(log, value=None)
    assert_array_equal(data.X.toarray(), [[2, 1, 0], [1, 1, 1], [0, 1, 1]])
    lists = ImplicitWLRA(1, lam=0.1, confidence=2, random_state=0).fit(data.X).recommend(data.X)
    table = to_long_table(*lists, user_ids=data.user_ids, item_ids=data.item_ids)
    assert table[["user", "rank", "item"]].to_numpy().tolist() == [["a", 1, 9], ["c", 1, 7]]
    with pytest.raises(ValueError, match="each of the 2 user_ids"):
        to_long_table(*lists, user_ids=["a", "b"], item_ids=data.item_ids)
    summed = from_long_table(log.assign(rating=2, w=range(1, 9)), duplicates="sum", weight="w")
    assert (summed.X[0, 0], summed.weights[0, 0]) == (4, 1.5)


@pytest.mark.parametrize(
    "model",
    [
        RiemannianWLRA(2, lam=0.1, center="both"),
        RiemannianWLRA(2, lam=0.1, loss="poisson", absent="missing"),
        RiemannianWLRACV(2, lam=0.1),
        BayesianWLRA(2),
        WeightedNMF(2, lam=0.1, n_init=1, tol=1e-2),
        pytest.param(ImplicitWLRA(), marks=pytest.mark.thorough),
        ImplicitWLRA(4, lam=1, confidence=2),
    ],
    ids=repr,
)
def test_filtered_lists_are_those_of_a_whole_sort(model):
    rng = np.random.default_rng(0)
    tastes = rng.integers(4, size=(300, 1)) == rng.integers(4, size=700)
    X = np.where(
        rng.random(tastes.shape) < 0.02 + 0.2 * tastes, 1 + rng.poisson(2 * tastes), np.nan
    )
    model.set_params(random_state=0).fit(X)
    rows, stock = rng.permutation(300)[:280], rng.choice(700, 900)
    dismissed, predictions = rng.random((280, 700)) < 0.3, model.reconstruct(X[rows])
    columns = np.arange(700)
    for candidates, exclude, barred in [
        (stock, None, False),
        (None, stock, np.isin(columns, stock)),
        (None, dismissed, dismissed),
        (stock, csr_array(dismissed), dismissed),
        (stock[:3], [stock[0]], columns == stock[0]),
        ([], None, False),
    ]:
        offered = True if candidates is None else np.isin(columns, candidates)
        values = np.where(np.isnan(X[rows]) & offered & ~np.asarray(barred), predictions, -np.inf)
        for given_rows in (rows, X[rows]):
            found, scores = model.recommend(given_rows, 5, candidates=candidates, exclude=exclude)
            assert_allclose(scores, -np.sort(-values)[:, :5], rtol=1e-5)
            assert_array_equal(found < 0, np.isinf(scores))
            own = np.take_along_axis(values, found, axis=1)
            assert_allclose(own[found >= 0], scores[found >= 0], rtol=1e-5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"candidates": [9]}, "out of range"),
        ({"candidates": [True] * 4}, "flatnonzero"),
        ({"exclude": np.zeros((2, 4), int)}, "boolean mask"),
        ({"exclude": csr_array((5, 4))}, r"exclude\[rows\]"),
    ],
)
def test_unclear_filters_are_refused(arguments, message):
    model = RiemannianWLRA(1).fit(np.random.default_rng(0).random((5, 4)))
    with pytest.raises(ValueError, match=message):
        model.recommend([0, 1], **arguments)


@pytest.mark.parametrize("kind", [RiemannianWLRA, BayesianWLRA, WeightedNMF])
@pytest.mark.parametrize("options", [{"loss": "poisson"}, {"absent": "zero"}])
def test_a_training_row_is_recommended_its_zeros(kind, options):
    X = csr_array(np.random.default_rng(0).poisson(0.5, (30, 12)))
    model = kind(1, random_state=0, **options).fit(X)
    columns = model.recommend([5], n=12)[0][0]
    assert set(columns[columns >= 0]) == set(np.flatnonzero(X[[5]].toarray()[0] == 0))

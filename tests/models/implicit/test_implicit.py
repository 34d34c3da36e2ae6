import pickle
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array, random_array
from sklearn import config_context
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Ridge
from sklearn.metrics import ndcg_score
from sklearn.model_selection import GridSearchCV

from skwlra import ImplicitWLRA, MissingWeightsWarning, WLRAImputer
from skwlra._data.input import read_entries
from skwlra._data.opening import open_source
from skwlra._data.output import as_dense
from skwlra._models.implicit.bundles import Bundles
from skwlra._models.implicit.confidence import Confidence, positive, split
from skwlra._models.implicit.neighbours import regress
from skwlra._models.implicit.trials import Candidate, RankingFold, Setting
from tests.data.dask.arrays import lazy
from tests.helpers import assert_close, each_dtype
from tests.inputs import BAD_INPUTS, DEGENERATE
from verification.benchmarks.suites.clicks import ndcg


def counts(m=300, n=80, seed=0):
    rng = np.random.default_rng(seed)
    tastes = rng.normal(size=(m, 4)) @ rng.normal(size=(4, n)) + rng.normal(size=n)
    seen = rng.logistic(tastes) > 3
    seen[:, 1::2] |= seen[:, ::2] & (rng.random((m, n // 2)) < 0.5)  # sequels
    return seen * (1.0 + rng.poisson(0.5, (m, n)))


def more_users(m=3000):
    """Of the items of `counts()`."""
    items, rng = np.random.default_rng(0), np.random.default_rng(5)
    items.normal(size=(300, 4))
    seen = (
        rng.logistic(rng.normal(size=(m, 4)) @ items.normal(size=(4, 80)) + items.normal(size=80))
        > 3
    )
    seen[:, 1::2] |= seen[:, ::2] & (rng.random((m, 40)) < 0.5)
    return seen * (1.0 + rng.poisson(0.5, seen.shape))


X = counts()
W = np.random.default_rng(1).uniform(0.7, 2, X.shape)


def fixed(rank=4, **parameters):
    return ImplicitWLRA(rank, **{"lam": 5.0, "confidence": 3.0, "random_state": 0} | parameters)


@pytest.fixture(scope="module")
def tuned():
    return ImplicitWLRA(random_state=0).fit(csr_array(X))


def rows_by_numpy(V, X, levels, lam):
    C, eye = np.where(X > 0, levels, 1.0), lam * np.eye(V.shape[1])
    pairs = zip(C, X > 0, strict=True)
    return np.array([np.linalg.solve(V.T * c @ V + eye, V.T @ (c * seen)) for c, seen in pairs])


@pytest.mark.parametrize(
    "data", ["counts", "ones", "plain", pytest.param("weights", marks=pytest.mark.thorough)]
)
def test_it_reaches_the_optimum_of_literal_als(data):
    A = X if data in ("counts", "weights") else 1.0 * (X > 0)
    weights, confidence = (W if data == "weights" else None), (1.0 if data == "plain" else 3.0)
    levels = confidence * A * (1 if weights is None else W)
    V = np.random.default_rng(0).normal(size=(80, 4))
    for _ in range(200 if data == "weights" else 60):
        Z = rows_by_numpy(V, A, levels, 5.0)
        V = rows_by_numpy(Z, A.T, levels.T, 5.0)
    value = np.sum(np.where(A > 0, levels, 1) * ((A > 0) - Z @ V.T) ** 2) + 5 * np.sum(
        np.vstack([Z, V]) ** 2
    )
    model = fixed(confidence=confidence, tol=1e-9).fit(csr_array(A), weights=weights)
    assert model.objective_ == pytest.approx(value / np.count_nonzero(A), rel=1e-4)
    assert_close(model.embedding_ @ model.components_, Z @ V.T, 0.02)
    assert_allclose(model.components_ @ model.components_.T, np.eye(4), atol=1e-9)


@each_dtype
def test_new_users_are_solved_exactly(dtype):
    model, rows = fixed().fit(X.astype(dtype), weights=W), counts(20, seed=1)
    roots = np.sqrt(model.singular_values_.astype(float))
    expected = rows_by_numpy(model.components_.T * roots, rows, 3 * rows * W[:20], 5.0) * roots
    scores = model.transform(rows.astype(dtype), weights=W[:20])
    assert scores.dtype == dtype
    assert_close(scores, expected, 1e-5)
    with pytest.warns(MissingWeightsWarning):
        model.transform(rows)


def test_zero_absent_and_nan_all_mean_not_yet():
    forms = X, csr_array(X), np.where(X > 0, X, np.nan), X.astype(int)
    first, *others = (fixed().fit(form) for form in forms)
    for other in others:
        assert_array_equal(other.components_, first.components_)
        assert_array_equal(other.recommend([0, 1])[0], first.recommend(X[:2])[0])


def test_untuned_lists_are_as_good_as_a_grid_judged_on_the_truth():
    hidden = (np.random.default_rng(0).random(X.shape) < 0.25) & (X > 0)
    train, users = X * ~hidden, np.arange(len(X))
    grid = [fixed(rank, lam=lam) for rank in (2, 5, 20) for lam in (3, 10, 30)]
    models = ImplicitWLRA(random_state=0), *grid
    auto, *others = (
        ndcg(each.fit(train).recommend(users)[0], csr_array(hidden)) for each in models
    )
    assert auto > 0.97 * max(others)


@pytest.mark.parametrize("share", [0.0, 0.25])
@pytest.mark.parametrize("on_dask", [False, pytest.param(True, marks=pytest.mark.thorough)])
def test_a_trial_scores_the_lists_that_numpy_makes(on_dask, share):
    rng, setting = np.random.default_rng(0), Setting(6, 8.0, 3.0, 0.0)
    hidden = (rng.random(X.shape) < 0.2) & (X > 0)
    train, given = 1.0 * (X > 0) * ~hidden, lazy(X, (150, 80)) if on_dask else X
    with open_source(given, None, None, usual_weight=None, estimator=None) as source:
        fold, clicks = np.flatnonzero(hidden[X > 0]), source.transformed(positive)
        trial = RankingFold(clicks, fold, lambda _: Confidence(3.0, 0.0), rng, None)
        losses, V = trial(Candidate(setting, share, 40.0)), trial.factors[setting]
    P, totals = rows_by_numpy(V, train, 3.0, 8.0) @ V.T, train.sum(axis=0)
    lack = np.maximum(1 / totals.sum() - np.linalg.norm(P, axis=1) / np.linalg.norm(totals), 0)
    falling = np.sort(totals)[::-1]
    head = totals >= falling[np.argmax(np.cumsum(falling) >= 0.95 * totals.sum())]
    inverse = np.linalg.inv(train[:, head].T @ train[:, head] + 40 * np.eye(head.sum()))
    by_neighbours = train[:, head] @ (np.eye(head.sum()) - inverse / np.diag(inverse))
    P[:, head] += share * (by_neighbours - P[:, head])
    scores, some = np.where(train > 0, -9, P + np.outer(lack, totals)), hidden.any(axis=1)
    # The trial's rows are solved inexactly, which swaps a few near ties.
    assert -losses.mean() == pytest.approx(ndcg_score(hidden[some], scores[some], k=30), abs=2e-3)


def test_huge_counts_that_say_nothing_are_flattened():
    wild = (X > 0) * np.exp(np.random.default_rng(0).normal(3, 3, X.shape))
    assert ImplicitWLRA(random_state=0).fit(wild).count_power_ <= 0.25


def test_a_fit_to_equal_counts_takes_no_notice_of_a_new_row_s_counts():
    seen = 1.0 * (X > 0)
    model = ImplicitWLRA(random_state=0).fit(seen)
    plays = seen * np.exp(np.random.default_rng(0).normal(3, 3, X.shape))
    assert_allclose(model.transform(plays), model.transform(seen))


def test_what_is_given_is_kept():
    model = ImplicitWLRA(3, lam=7.0, random_state=0).fit(X)
    assert (model.n_components_, model.lam_, model.neighbour_share_) == (3, 7, 0)
    assert set(model.trials_["lam"]) == {7}
    model = ImplicitWLRA(confidence=2.0, random_state=0).fit(X)
    assert (model.confidence_, model.count_power_) == (2, 1)


def test_the_neighbours_are_ridge_regressions():
    seen = 1.0 * (X[:, :12] > 0)
    expected = Ridge(9.0, fit_intercept=False).fit(seen[:, 1:], seen[:, 0]).coef_
    assert_allclose(regress(np.tril(seen.T @ seen), 9.0)[:, 0], np.append(0, expected), atol=1e-5)


def test_lists_predictions_and_score_agree_with_neighbours(tuned):
    assert tuned.neighbour_share_ > 0
    whole = tuned.predict_entries(*np.ix_(range(300), range(80)))
    columns, scores = tuned.recommend(np.arange(300), 5)
    assert_allclose(scores, -np.sort(-np.where(X > 0, -np.inf, whole))[:, :5], atol=1e-5)
    assert_array_equal(pickle.loads(pickle.dumps(tuned)).recommend(csr_array(X), 5)[0], columns)

    parts = split(positive(read_entries(X, None)))
    known, hidden = (as_dense(part, part.values, 0) for part in parts)
    columns, scores = tuned.recommend(known, 10)
    ranked, some = np.full(X.shape, -9.0), hidden.any(axis=1)
    np.put_along_axis(ranked, columns, scores, axis=1)
    assert tuned.score(X) == pytest.approx(ndcg_score(hidden[some] > 0, ranked[some], k=10))


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(0, 999), st.floats(0, 1))
def test_hidden_interactions_follow_from_the_row_alone(seed, density):
    seen = np.random.default_rng(seed).random((12, 9)) < density
    entries = positive(read_entries(1.0 * seen, None))
    known, hidden = (np.diff(part.indptr) for part in split(entries))
    assert_array_equal(known > 0, seen.any(axis=1))
    assert_array_equal(hidden > 0, seen.sum(axis=1) > 1)
    assert_array_equal(np.diff(split(entries.between(5, 12))[1].indptr), hidden[5:])


def test_a_grid_search_with_routed_weights_picks_a_sound_ridge():
    with config_context(enable_metadata_routing=True):
        search = GridSearchCV(fixed(30, tol=1e-2), {"lam": [0.1, 20.0]}, cv=2).fit(
            csr_array(X), weights=W
        )
    assert search.best_params_ == {"lam": 20}


def test_threads_and_dask_change_nothing(tuned):
    large = csr_array(counts(3000, 100))
    one, two = (fixed(8, n_jobs=n_jobs).fit(large) for n_jobs in (1, 2))
    assert_array_equal(one.embedding_, two.embedding_)
    chunked = fixed(tol=1e-8).fit(lazy(X, (150, 80)))
    memory = fixed(tol=1e-8).fit(X)
    assert_close(chunked.recommend([0, 299])[1], memory.recommend([0, 299])[1], 1e-3)
    assert chunked.score(lazy(X, (150, 80))) == pytest.approx(memory.score(X), abs=0.01)


@pytest.mark.thorough
def test_it_tunes_itself_on_dask(tuned):
    chunked = ImplicitWLRA(random_state=0).fit(lazy(X, (150, 80)))
    assert chunked.trials_["ndcg"].max() == pytest.approx(tuned.trials_["ndcg"].max(), abs=0.01)
    assert chunked.score(X) > 0.9 * tuned.score(X)


@pytest.mark.parametrize("case", [case for case in DEGENERATE if case != "zeros"])
@pytest.mark.parametrize("make", [ImplicitWLRA, lambda: fixed(1), lambda: fixed(1, lam=1e6)])
def test_degenerate_data_gives_finite_scores(case, make):
    data = DEGENERATE[case](X[:12, :6] + 1)[0]
    model = make().set_params(random_state=0).fit(data)
    assert np.isfinite(model.transform(data)).all()
    assert not np.isnan(model.recommend([0])[1]).any()


def test_it_says_what_went_wrong(tuned, capsys):
    with pytest.raises(ValueError, match=r"Negative values.*BayesianWLRA"):
        fixed().fit(X - 1)
    with pytest.raises(ValueError, match="no count above zero"):
        fixed().fit(0 * X)
    with pytest.raises(ValueError, match="no row with two interactions"):
        tuned.score(np.eye(80))
    with pytest.raises(ValueError, match="logarithms"):
        fixed().fit(X * 1e20)
    with pytest.raises(ValueError, match="estimator must be"):
        WLRAImputer(fixed()).fit(X)
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        fixed(max_iter=2, verbose=1).fit(X)
    assert "fitting" in capsys.readouterr().err
    assert not hasattr(tuned, "residuals")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("n_components", 81),
        ("lam", 0),
        ("confidence", -1),
        ("max_iter", 0),
        ("tol", "a"),
        ("n_jobs", 0),
    ],
)
def test_a_bad_parameter_is_named(name, value):
    with pytest.raises(ValueError, match=f"{name}.* must be"):
        fixed().set_params(**{name: value}).fit(X)


@pytest.mark.parametrize(("data", "weights", "message"), BAD_INPUTS)
def test_bad_input_is_named(data, weights, message):
    with pytest.raises(ValueError, match=f"(?s){message}"):
        fixed().fit(data, weights=weights)


def test_a_user_without_a_history_gets_popular_items(tuned):
    popular = np.argsort(-np.count_nonzero(X, axis=0))[:8]
    assert set(tuned.recommend(np.zeros((1, 80)), 3)[0][0]) <= set(popular)


def popular_lists(train, length=10):
    unseen = np.where(train > 0, -1, np.count_nonzero(train, axis=0))
    return np.argsort(-unseen, axis=1, kind="stable")[:, :length]


@pytest.mark.parametrize("seed", range(3))
def test_users_without_tastes_get_lists_as_good_as_the_most_popular(seed):
    rng = np.random.default_rng(seed)
    chances = rng.beta(1, 6, 40)
    train = 1.0 * (rng.random((50, 40)) < chances)
    lists = ImplicitWLRA(random_state=seed).fit(train).recommend(np.arange(50))[0]
    # The true chances grade the lists, so there is no sampling error.
    assert chances[lists].mean() >= 0.98 * chances[popular_lists(train)].mean()


@pytest.mark.parametrize(
    "parameters", [{}, {"n_components": 4}, {"n_components": 3, "lam": 30.0, "confidence": 2.0}]
)
def test_popularity_makes_no_columns_alike(parameters):
    train = 1.0 * (np.random.default_rng(0).random((500, 60)) < 0.5 / np.arange(1, 61) ** 0.7)
    model = ImplicitWLRA(random_state=0, **parameters).fit(train)
    with pytest.warns(UserWarning, match="popularity alone"):
        columns, cosines = model.similar_columns([5, 9], 3)
    assert_array_equal(columns, np.full((2, 3), -1))
    assert_array_equal(cosines, -np.inf)


def test_a_sequel_is_like_its_first_part(tuned):
    firsts = np.arange(0, 80, 2)
    assert np.mean(tuned.similar_columns(firsts, 1)[0][:, 0] == firsts + 1) > 0.5


def test_one_click_gets_a_list_as_good_as_the_most_popular():
    rng = np.random.default_rng(0)
    logits = 0.4 * rng.normal(size=(600, 6)) @ rng.normal(size=(6, 120)) + rng.normal(-1, 1, 120)
    chances = 1 / (1 + np.exp(-logits))
    seen = 1.0 * (rng.random(chances.shape) < chances)
    model = ImplicitWLRA(random_state=0).fit(seen[:300])
    new = np.eye(120)[(seen[300:] * rng.random((300, 120))).argmax(axis=1)]
    popular = np.argsort(-np.where(new > 0, -1, seen[:300].sum(axis=0)), axis=1)[:, :10]
    ours, plain = (
        np.take_along_axis(chances[300:], lists, axis=1).mean()
        for lists in (model.recommend(new)[0], popular)
    )
    assert ours >= 0.98 * plain


def test_empty_lines_the_unit_the_order_and_the_seed_leave_the_lists_as_good(tuned):
    new = more_users()
    padded = ImplicitWLRA(random_state=0).fit(np.pad(X, ((0, 200), (0, 50))))
    scaled = ImplicitWLRA(random_state=0).fit(1000 * X)
    order = np.random.default_rng(0).permutation(300)
    shuffled = ImplicitWLRA(random_state=1).fit(X[order])
    scores = (
        padded.score(np.pad(new, ((0, 0), (0, 50)))),
        scaled.score(1000 * new),
        shuffled.score(new),
    )
    # Two seeds differ by about 2%, and the most popular items are 40% lower.
    assert_allclose(scores, tuned.score(new), rtol=0.08)
    assert_close(scaled.embedding_, tuned.embedding_, 1e-3)
    lists, values = padded.recommend([300, 499], 5)
    assert_array_equal(
        lists, np.tile(np.argsort(-np.count_nonzero(X, axis=0), kind="stable")[:5], (2, 1))
    )
    assert_allclose(padded.predict_entries([[300], [499]], lists), values, rtol=1e-5)
    assert padded.recommend(np.arange(300), 5)[0].max() < 80


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("equal", [True, False])
def test_the_unit_of_the_weights_changes_no_trial(seed, equal):
    data = counts(25, 20, seed)
    weights = np.ones(data.shape) if equal else W[:25, :20]
    plain = ImplicitWLRA(random_state=0).fit(data, weights=None if equal else weights)
    scaled = ImplicitWLRA(random_state=0).fit(data, weights=691.8 * weights)
    assert_array_equal(scaled.trials_["ndcg"], plain.trials_["ndcg"])
    assert_allclose(scaled.embedding_, plain.embedding_, atol=1e-10)


def test_lists_follow_the_scores_where_only_some_columns_have_neighbours():
    data = np.insert(X, [0, 7, 7, 40, 80], 0, axis=1)
    model = ImplicitWLRA(random_state=0).fit(data)
    assert model.neighbour_share_ > 0
    scores = np.where(data > 0, -np.inf, model.predict_entries(*np.indices(data.shape)))
    assert_allclose(model.recommend(np.arange(300), 5)[1], -np.sort(-scores)[:, :5], atol=1e-6)


def test_lists_need_no_copy_of_the_scores():
    model = fixed(32, tol=1.0).fit(random_array((20_000, 50), density=0.1, rng=0) > 0)
    model.recommend([0], 1)
    tracemalloc.start()
    model.recommend(np.arange(20_000), 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < model.embedding_.nbytes / 2


def test_equal_weights_multiply_a_given_confidence():
    clicks = 1.0 * (X > 0)
    weighted = fixed(confidence=1.5).fit(clicks, weights=np.full(X.shape, 2.0))
    assert_close(weighted.embedding_, fixed().fit(clicks).embedding_, 1e-10)


@pytest.mark.parametrize("form", [csr_array, lambda X: lazy(X, 200)])
def test_items_that_come_in_pairs_do_not_mislead_the_search(form):
    rng = np.random.default_rng(0)
    tastes = rng.normal(size=(500, 3)) @ rng.normal(size=(3, 150)) + rng.normal(size=150)
    taken, later = rng.logistic(tastes) > 4, rng.random(tastes.shape) < 0.25
    seen, hidden = np.tile(taken & ~later, 2), np.tile(taken & later, 2)
    seen = 1.0 * (seen & (rng.random(seen.shape) < 0.98))
    lists = ImplicitWLRA(random_state=0).fit(form(seen)).recommend(np.arange(500))[0]
    popular = np.argsort(len(seen) * seen - seen.sum(axis=0), axis=1)[:, :10]
    ours, plain = (ndcg(np.asarray(each), csr_array(1.0 * hidden)) for each in (lists, popular))
    assert ours > 1.7 * plain


def test_pairs_that_few_of_many_users_take_are_found():
    taken = random_array((20_000, 200), density=0.002, rng=0).toarray() > 0
    X = csr_array(1.0 * np.column_stack([taken, taken[:, :50]]))
    with open_source(X, None, None, usual_weight=None, estimator=None) as source:
        members = Bundles.of(source).members
    assert_array_equal(members, np.flatnonzero(X.indices % 200 < 50))


@pytest.mark.parametrize("given", [{"confidence": 40.0}, {"lam": 0.1}], ids=str)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_the_other_settings_make_up_for_one_that_is_given(given):
    rng = np.random.default_rng(1)
    appeal = np.exp(
        0.8 * rng.normal(size=(600, 4)) @ rng.normal(size=(4, 150)) + rng.normal(size=150)
    )
    clicks = rng.multinomial(rng.integers(5, 50, 600), appeal / appeal.sum(axis=1, keepdims=True))
    hidden = (clicks > 0) & (rng.random(clicks.shape) < 0.2)

    def quality(**settings):
        model = ImplicitWLRA(random_state=0, **settings).fit(1.0 * clicks * ~hidden)
        return ndcg(model.recommend(np.arange(600))[0], csr_array(1.0 * hidden))

    assert quality(**given) > 0.85 * quality()

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array, issparse

from skwlra import RiemannianWLRACV
from skwlra.model_selection import EntrySplitter
from tests.helpers import bayesian, each_dtype, planted, to_sparse


def first_split(X, weights=None):
    return next(EntrySplitter(random_state=0).split(X, weights=weights))


def dense(matrix, missing=np.nan):
    if not issparse(matrix):
        return np.array(matrix, dtype=float)
    result, cells = np.full(matrix.shape, missing), matrix.tocoo()
    result[cells.coords] = cells.data
    return result


def assert_nothing_lost(split, X, W):
    observed = ~np.isnan(X) & (W > 0)
    values, weights = dense(split.X_train), dense(split.weights_train, 0.0)
    assert_array_equal(np.isnan(values), weights == 0)
    assert np.isnan(values[split.rows, split.cols]).all()
    assert len(split.values) + np.count_nonzero(weights) == observed.sum()
    values[split.rows, split.cols], weights[split.rows, split.cols] = split.values, split.weights
    assert_array_equal(values, np.where(observed, X, np.nan))
    assert_allclose(weights, np.where(observed, W, 0), rtol=1e-14)


@given(
    arrays(
        np.float64,
        array_shapes(min_dims=2, max_dims=2, min_side=2, max_side=8),
        elements=st.sampled_from([np.nan, 0, 1, -2.5]),
        fill=st.nothing(),
    ),
    st.integers(1, 12),
    st.floats(0.01, 0.99),
    st.integers(0, 1000),
    st.sampled_from([np.array, to_sparse]),
)
def test_any_split_loses_nothing_and_empties_no_line(X, n_splits, test_size, seed, form):
    W = np.random.default_rng(seed).choice([0, 0.5, 1, 7], X.shape, p=[0.1, 0.3, 0.3, 0.3])
    observed = ~np.isnan(X) & (W > 0)
    assume(observed.any())
    splitter = EntrySplitter(n_splits, test_size=test_size, random_state=seed)
    try:
        splits = list(splitter.split(form(X), weights=W))
    except ValueError as error:
        assume("No entry of X could be hidden" not in str(error))
        raise
    assert 1 <= len(splits) <= n_splits
    for split in splits:
        assert_nothing_lost(split, X, W)
        assert 1 <= len(split.values) <= np.ceil(test_size * observed.sum())
        for axis in (0, 1):
            assert_array_equal(np.isfinite(dense(split.X_train)).any(axis), observed.any(axis))


@pytest.mark.parametrize(("n_splits", "test_size"), [(10, 0.1), (4, 0.25), (20, 0.1)])
def test_splits_take_turns_to_cover_the_entries(n_splits, test_size):
    times_hidden = np.zeros((20, 30))
    splitter = EntrySplitter(n_splits, test_size=test_size, random_state=0)
    for split in splitter.split(np.ones((20, 30))):
        assert len(split.values) == 600 * test_size
        times_hidden[split.rows, split.cols] += 1
    assert_array_equal(times_hidden, n_splits * test_size)


FORMS = {
    "fortran": (np.asfortranarray, np.ndarray),
    "list": (np.ndarray.tolist, np.ndarray),
    "masked": (lambda X: np.ma.array(np.nan_to_num(X, nan=np.inf), mask=np.isnan(X)), np.ndarray),
    "coo": (to_sparse, csr_array),
    "csc": (lambda X: to_sparse(X).tocsc(), csr_array),
    "pandas": (pd.DataFrame, pd.DataFrame),
    "nullable": (lambda X: pd.DataFrame(X).astype("Float64"), pd.DataFrame),
    "sparse frame": (lambda X: pd.DataFrame(X).astype(pd.SparseDtype(float)), csr_array),
    "polars": (lambda X: pl.from_numpy(X, orient="row"), pl.DataFrame),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_hides_the_same_cells_and_keeps_zeros(form):
    X, W = planted()
    X[::2, ::2] = 0
    convert, kind = FORMS[form]
    split, expected = first_split(convert(X), W), first_split(X, W)
    assert type(split.X_train) is type(split.weights_train) is kind
    assert_array_equal([split.rows, split.cols], [expected.rows, expected.cols])
    assert 0 in split.values
    assert_nothing_lost(split, X, W)


@pytest.mark.parametrize("form", [np.array, to_sparse])
@pytest.mark.parametrize("part", [np.s_[:1], np.s_[:, :1]], ids=["by column", "by row"])
@pytest.mark.parametrize("unit", [1, 1e100, 1e-100])
def test_weights_are_broadcast_and_keep_their_unit(form, part, unit):
    X, W = planted()
    W = W[part] * unit
    assert_nothing_lost(first_split(form(X), W), X, np.broadcast_to(W, X.shape))


def test_frames_keep_their_labels():
    X, W = (pd.DataFrame(a, range(99, 59, -1), ["sparse", "b", "c"]) for a in planted((40, 3)))
    split = first_split(X, W)
    for frame in (split.X_train, split.weights_train):
        assert frame.index.equals(X.index)
        assert frame.columns.equals(X.columns)
    assert first_split(pl.DataFrame({"a": [1, 2, 3], "b": [4, 5, 6]})).X_train.columns == ["a", "b"]


@each_dtype
def test_without_weights_there_are_none_and_the_dtype_stays(dtype):
    split = first_split(planted()[0].astype(dtype))
    assert split.weights_train is None
    assert split.X_train.dtype == split.values.dtype == dtype
    assert_array_equal(split.weights, np.ones(len(split.rows)))


@pytest.mark.parametrize("form", [np.array, lambda X: to_sparse(X).tocsr()], ids=["dense", "csr"])
def test_the_input_and_later_splits_share_nothing_with_a_split(form):
    X, W = planted(missing=0)
    given_X, given_W = form(X), form(W)
    for split in EntrySplitter(3, random_state=0).split(given_X, weights=given_W):
        assert_nothing_lost(split, X, W)
        for array in vars(split).values():
            for part in (array.data, array.indices, array.indptr) if issparse(array) else (array,):
                part[...] = 0
    assert_array_equal(dense(given_X), X)
    assert_array_equal(dense(given_W), W)


def test_a_huge_sparse_matrix_stays_sparse():
    rows, cols = np.indices((10, 10)).reshape(2, -1) * 100_000
    split = first_split(csr_array((np.ones(100), (rows, cols)), (10**6, 10**6)))
    assert (split.X_train.nnz, len(split.values)) == (90, 10)


def test_an_integer_seed_repeats_and_a_generator_goes_on():
    X = planted()[0]
    for seed, repeats in ((0, True), (np.random.default_rng(0), False)):
        splitter = EntrySplitter(random_state=seed)
        assert np.array_equal(*(next(splitter.split(X)).values for _ in range(2))) == repeats


@pytest.mark.parametrize("unit", [1, 1e100, 1e-100])
def test_rmse_is_weighted_and_takes_entries_or_a_matrix(unit):
    X, W = planted()
    split, guess = first_split(X * unit, W / unit**2), planted(missing=0, seed=1)[0]
    cells = split.rows, split.cols
    expected = unit * np.sqrt(np.sum((W * (X - guess) ** 2)[cells]) / W[cells].sum())
    for predictions in (guess, guess[cells], pd.DataFrame(guess)):
        assert_allclose(split.rmse(predictions * unit), expected)


def test_rmse_refuses_holes_and_other_shapes():
    split = first_split(planted()[0])
    with pytest.raises(ValueError, match=f"nan at row {split.rows[0]}, column {split.cols[0]}"):
        split.rmse(split.X_train)
    with pytest.raises(ValueError, match="predictions has shape"):
        split.rmse(split.values[:, None])


@pytest.mark.parametrize(
    "options",
    [{"n_splits": 0}, {"n_splits": 2.5}, {"test_size": 0}, {"test_size": 1}, {"test_size": 10}],
    ids=str,
)
def test_bad_parameters_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        EntrySplitter(**options)


def test_bad_data_is_refused_before_the_first_split_is_asked_for():
    with pytest.raises(ValueError, match="No entry of X could be hidden"):
        EntrySplitter(random_state=0).split(csr_array(np.eye(5)))
    with pytest.raises(ValueError, match="inf"):
        EntrySplitter().split(np.full((3, 3), np.inf))


def smooth_rows_with_runs(seed=0):
    """The values, and those with a run of gaps in most rows."""
    rng, places = np.random.default_rng(seed), np.arange(60)
    bumps = np.exp(-0.5 * ((places - np.linspace(0, 59, 10)[:, None]) / 4) ** 2)
    values = rng.normal(rng.normal(size=(400, 10)) @ bumps, 0.1)
    starts, lengths = rng.integers(-10, 60, (400, 1)), rng.integers(0, 25, (400, 1))
    return values, np.where((starts <= places) & (places < starts + lengths), np.nan, values)


def test_gaps_like_the_missing_ones_tell_the_true_error():
    values, X = smooth_rows_with_runs()
    gaps = np.nonzero(np.isnan(X))

    def estimate(pattern):
        splits = EntrySplitter(2, pattern=pattern, random_state=0).split(X)
        fits = ((split, bayesian(12, tol=1e-3).fit(split.X_train)) for split in splits)
        return np.mean(
            [split.rmse(fit.predict_entries(split.rows, split.cols)) for split, fit in fits]
        )

    errors = bayesian(12, tol=1e-3).fit(X).predict_entries(*gaps) - values[gaps]
    true = np.sqrt(np.mean(errors**2))
    assert estimate("like_missing") == pytest.approx(true, rel=0.2)
    assert estimate("random") < true / 2


def test_borrowed_gaps_are_those_of_other_rows_in_any_form_of_X():
    X = smooth_rows_with_runs()[1]
    splitter = EntrySplitter(2, pattern="like_missing", random_state=0)
    split, other = splitter.split(X)
    assert len(split.rows) == pytest.approx(0.1 * np.isfinite(X).sum(), rel=0.02)
    assert not np.array_equal(split.cols, other.cols)
    for row in np.unique(split.rows):
        hidden = np.isin(np.arange(60), split.cols[split.rows == row])
        assert ((np.isnan(X) & ~np.isnan(X[row])) == hidden).all(axis=1).any()
    assert np.array_equal(next(splitter.split(to_sparse(X))).cols, split.cols)
    with pytest.raises(ValueError, match="copies the gaps of X, but no row"):
        splitter.split(np.ones((5, 5)))


def test_a_search_takes_a_splitters_cells_as_masks():
    X, splitter = (
        smooth_rows_with_runs()[1][:80],
        EntrySplitter(2, pattern="like_missing", random_state=0),
    )
    masks = [np.isnan(split.X_train) for split in splitter.split(X)]  # the true gaps do not matter

    def scores(cv):
        search = RiemannianWLRACV([2, 4], lam=0.05, cv=cv, random_state=0).fit(X)
        return search.cv_results_["split0_test_score"]

    assert np.array_equal(scores(masks), scores(splitter))
    assert np.array_equal(scores(np.array(masks)), scores(splitter))
    assert np.allclose(scores(masks[0]), scores(splitter), rtol=1e-2)
    with pytest.raises(ValueError, match=r"cv\[1\] hides no observed entry"):
        scores([masks[0], np.isnan(X)])
    with pytest.raises(ValueError, match=r"cv\[0\] has shape \(3, 60\)"):
        scores([masks[0][:3]])


def test_sparse_counts_are_split_like_dense_ones_if_absent_cells_are_zeros():
    counts = np.random.default_rng(0).poisson(0.5, (40, 12)).astype(float)
    sparse = next(EntrySplitter(absent="zero", random_state=0).split(csr_array(counts)))
    whole = first_split(counts)
    assert_array_equal(sparse.X_train.toarray(), whole.X_train)
    assert_array_equal(sparse.values, whole.values)
    model = RiemannianWLRACV([1], lam=0.1, loss="poisson", random_state=0)
    assert_allclose(*(model.fit(each.X_train).mean_ for each in (sparse, whole)), atol=1e-6)

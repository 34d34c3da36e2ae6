import copy
import subprocess
import sys
import tracemalloc
from decimal import Decimal
from unittest import mock

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.estimator_checks import check_estimator
from sklearn.utils.validation import check_is_fitted, validate_data

from skwlra._input import blocks, read_entries

nan, inf = np.nan, np.inf
X = np.array([[1, nan, 0, 4], [nan, nan, nan, nan], [5, 6, nan, -7]])
W = np.array([[2, 1, 3, 0], [1, 0, 1, 1], [0.5, 4, 0, 8]])
COMPLETE = np.arange(12.0).reshape(3, 4)
FORMATS = ["csr", "csc", "coo", "lil", "dok", "bsr", "dia"]


def assert_reads_as(entries, values, weights=None):
    """Compare with a literal reading of dense arrays, cell by cell."""
    values = np.asarray(values, dtype=float)
    full = np.broadcast_to(1.0 if weights is None else weights, values.shape)
    expected = [
        (i, j, values[i, j], full[i, j])
        for i, j in np.ndindex(values.shape)
        if not np.isnan(values[i, j]) and full[i, j] > 0
    ]
    assert entries.shape == values.shape
    assert (entries.weights is None) == (weights is None)
    found = np.ones(entries.size) if weights is None else entries.weights.astype(float)
    columns = entries.row_indices(), entries.indices, entries.values, found * entries.weight_unit
    assert list(zip(*columns, strict=True)) == expected


def stored(dense, where=None, seed=0):
    """A shuffled COO array of the cells in `where`, by default those that are not NaN."""
    cells = np.argwhere(~np.isnan(dense) if where is None else where)
    rows, columns = np.random.default_rng(seed).permutation(cells).T
    return sparse.coo_array((dense[rows, columns], (rows, columns)), shape=dense.shape)


def unsorted_csr(dense):
    csr = stored(dense).tocsr()
    order = np.lexsort((-csr.indices, csr.tocoo().row))
    return sparse.csr_array((csr.data[order], csr.indices[order], csr.indptr), shape=dense.shape)


def with_index_dtype(csr, dtype):
    csr.indices, csr.indptr = csr.indices.astype(dtype), csr.indptr.astype(dtype)
    return csr


def with_cell(dense, value, cell=(2, 1)):
    changed = dense.copy()
    changed[cell] = value
    return changed


def with_holes_as(filler, dense):
    return np.where(np.isnan(dense), np.array(filler, dtype=object), dense)


def labelled(dense):
    return pd.DataFrame(dense, index=[10, 20, 30], columns=list("abcd"))


def polars_frame(dense):
    return pl.DataFrame(dense, schema=list("abcd"), orient="row")


CONTAINERS = {
    "array": np.array,
    "fortran": np.asfortranarray,
    "strided": lambda a: np.repeat(a, 2, axis=1)[:, ::2],
    "reversed": lambda a: a[::-1].copy()[::-1],
    "matrix": lambda a: a.view(np.matrix),
    "big-endian": lambda a: a.astype(">f8"),
    "list": np.ndarray.tolist,
    "list with None": lambda a: with_holes_as(None, a).tolist(),
    "masked": lambda a: np.ma.array(np.nan_to_num(a, nan=inf), mask=np.isnan(a)),
    "masked text": lambda a: np.ma.array(with_holes_as("?", a), mask=np.isnan(a)),
    "masked rows": lambda a: list(np.ma.array(np.nan_to_num(a), mask=np.isnan(a))),
    "pandas": pd.DataFrame,
    "pandas nullable": lambda a: pd.DataFrame(a).astype("Float64"),
    "pandas arrow": lambda a: pd.DataFrame(a).astype("float64[pyarrow]"),
    "pandas None": lambda a: pd.DataFrame(with_holes_as(None, a)),
    "pandas NA": lambda a: pd.DataFrame(with_holes_as(pd.NA, a)),
    "pandas sparse": lambda a: pd.DataFrame(a).astype(pd.SparseDtype(float, nan)),
    "pandas sparse with fill 0": lambda a: pd.DataFrame(a).astype(pd.SparseDtype(float, 0)),
    "polars NaN": polars_frame,
    "polars null": lambda a: polars_frame(a).fill_nan(None),
    "coo": stored,
    "coo with NaN": lambda a: stored(a, np.ones(a.shape)),
    "csc": lambda a: stored(a).tocsc(),
    "lil": lambda a: stored(a).tolil(),
    "csr int32": lambda a: with_index_dtype(stored(a).tocsr(), np.int32),
    "csr int64": lambda a: with_index_dtype(stored(a).tocsr(), np.int64),
    "csr unsorted": unsorted_csr,
}
each_container = pytest.mark.parametrize("container", CONTAINERS.values(), ids=CONTAINERS)
dense_and_sparse = pytest.mark.parametrize("container", [np.array, stored])


@each_container
def test_every_container_of_data_reads_the_same(container):
    assert_reads_as(read_entries(container(X)), X)
    assert_reads_as(read_entries(container(X), W), X, W)


@each_container
def test_every_container_of_weights_reads_the_same(container):
    for data in (X, stored(X)):
        assert_reads_as(read_entries(data, container(W)), X, W)


@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("format_", FORMATS)
def test_every_sparse_format_reads_the_same(format_, kind):
    convert = getattr(sparse, f"{format_}_{kind}")
    assert_reads_as(read_entries(convert(stored(X + 10)), convert(W)), X + 10, W)


@pytest.mark.parametrize("convert", [lambda a: a.tobsr((3, 2)), lambda a: a.todia()])
def test_padding_is_missing(convert):
    assert_reads_as(read_entries(convert(stored(X))), np.where(X == 0, nan, X))


@pytest.mark.parametrize("dtype", ["?", "i1", "u8", ">i4", "f2", "f4", ">f4", "f8", "g"])
def test_only_float32_stays_float32(dtype):
    values = COMPLETE.astype(dtype)
    csr = stored(COMPLETE).tocsr()
    csr.data = values.ravel()
    for data in (values, csr, np.ma.array(values, mask=False)):
        entries = read_entries(data, data)
        assert_reads_as(entries, values, values.astype(float))
        assert entries.dtype == entries.weights.dtype == ("f4" if "f4" in dtype else "f8")


def test_masked_integers_become_float64():
    entries = read_entries(np.ma.array(COMPLETE.astype(np.int8), mask=np.isnan(X)))
    assert_reads_as(entries, COMPLETE + 0 * X)
    assert entries.dtype == np.float64


@pytest.mark.parametrize(
    ("frame", "dtype"),
    [
        (labelled(X).astype("f4"), "f4"),
        (labelled(X).astype("f4").astype({"a": "Float32"}), "f4"),
        (labelled(X).astype(pd.SparseDtype("f4", nan)), "f4"),
        (labelled(X).astype("f4").astype({"a": "Int8"}), "f8"),
        (labelled(X).astype({"a": object, "b": "Int64"}), "f8"),
        (polars_frame(X).cast(pl.Float32), "f4"),
        (polars_frame(X).fill_nan(None).cast(pl.Float32).cast({"a": pl.Int8}), "f8"),
    ],
)
def test_a_frame_is_float32_if_all_its_columns_are(frame, dtype):
    entries = read_entries(frame)
    assert_reads_as(entries, X)
    assert entries.dtype == dtype


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_boolean_decimal_and_empty_columns_are_numbers(frame):
    columns = {"a": [True, False], "b": [Decimal("1.5"), None], "c": [None, None], "d": [1, 2]}
    assert_reads_as(read_entries(frame(columns)), [[1, 1.5, nan, 1], [0, nan, nan, 2]])


def test_integer_and_boolean_frames_are_numbers():
    assert_reads_as(read_entries(labelled(COMPLETE.astype(int)), labelled(W > 0)), COMPLETE, W > 0)


@pytest.mark.parametrize(("given_", "forced"), [("f4", "f8"), ("f8", "f4")])
def test_dtype_can_be_forced(given_, forced):
    entries = read_entries(X.astype(given_), W, dtype=forced)
    assert_reads_as(entries, X, W)
    assert entries.dtype == forced


def test_read_only_memmap(tmp_path):
    np.save(tmp_path / "X.npy", COMPLETE)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    assert_reads_as(read_entries(mapped), COMPLETE)
    assert_reads_as(read_entries(X, mapped), X, COMPLETE)


@pytest.mark.parametrize("container", [unsorted_csr, stored, lambda a: unsorted_csr(a.T).T])
def test_sparse_inputs_are_left_as_they_were(container):
    inputs = container(X), container(W * 1e100)
    before = copy.deepcopy(inputs)
    read_entries(*inputs)
    for now, then in zip(inputs, before, strict=True):
        np.testing.assert_equal(vars(now), vars(then))
        assert now.data.flags.writeable


def test_dense_weights_are_not_rescaled_in_place():
    weights = np.full((3, 4), 1e100)
    assert_reads_as(read_entries(COMPLETE, weights), COMPLETE, 1e100)
    assert_array_equal(weights, 1e100)


def test_stale_sparse_flags_are_not_trusted():
    csr = unsorted_csr(X)
    csr.has_canonical_format = True
    assert_reads_as(read_entries(csr), X)


@dense_and_sparse
@pytest.mark.parametrize("hidden", [inf, -inf, 1e300])
def test_what_lies_under_a_zero_weight_is_ignored(container, hidden):
    assert_reads_as(read_entries(container(with_cell(X, hidden, (0, 3))), W, dtype="f4"), X, W)


@dense_and_sparse
@pytest.mark.parametrize("bad", [nan, inf, -1, 1e300])
def test_weights_of_unobserved_cells_are_ignored(container, bad):
    weights = np.where(np.isnan(X), bad, W)
    for given_ in (weights, stored(weights, np.ones(W.shape))):
        assert_reads_as(read_entries(container(X.astype("f4")), given_), X, W)


@dense_and_sparse
def test_masked_and_absent_weights_are_zero(container):
    masked = np.ma.array(np.where(W == 0, -1, W), mask=W == 0)
    for weights in (masked, sparse.csr_array(W)):
        assert_reads_as(read_entries(container(X), weights), X, W)


@dense_and_sparse
@pytest.mark.parametrize("weights_container", [np.array, sparse.coo_array, pd.DataFrame])
@pytest.mark.parametrize("weights", [W[:1], W[:, 3:]])
def test_a_row_or_column_of_weights_is_broadcast(container, weights_container, weights):
    assert_reads_as(read_entries(container(X), weights_container(weights)), X, weights)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("exponent", [-1060, -1000, -100, 100, 1000, 1020])
def test_extreme_weights_get_an_exact_unit(dtype, exponent):
    entries = read_entries(X.astype(dtype), W * 2.0**exponent)
    assert_reads_as(entries, X, W * 2.0**exponent)
    assert entries.weights.max() == 1


def test_a_weight_too_small_for_the_dtype_keeps_its_entry():
    entries = read_entries(np.ones((1, 2), "f4"), [[1, 1e-100]])
    assert_array_equal(entries.weights, [1, np.finfo("f4").smallest_normal])


@given(
    shape=st.tuples(st.integers(1, 9), st.integers(1, 9)),
    density=st.sampled_from([0.1, 0.6, 1]),
    block_size=st.integers(1, 30),
    seed=st.integers(0, 2**32 - 1),
)
def test_any_pairing_and_block_size_equals_the_literal_reading(shape, density, block_size, seed):
    rng = np.random.default_rng(seed)
    values = np.where(rng.random(shape) < density, rng.integers(-2, 3, shape), nan)
    full = rng.integers(1, 4, shape) * (rng.random(shape) < density) * 1.0
    with mock.patch.object(blocks, "_BLOCK_SIZE", block_size):
        for data in (values, np.asfortranarray(values), stored(values, seed=seed)):
            assert_reads_as(read_entries(data, allow_nothing_observed=True), values)
            for given_, weights in [
                *((part, part) for part in (full, full[:1], full[:, :1])),
                (sparse.csc_array(full), full),
                (stored(full, ~np.isnan(values)), full),
            ]:
                entries = read_entries(data, given_, allow_nothing_observed=True)
                assert_reads_as(entries, values, weights)


def peak_bytes(*arguments):
    tracemalloc.start()
    try:
        return read_entries(*arguments), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_canonical_csr_is_read_without_copies_or_temporaries():
    csr = sparse.csr_array(np.ones((1000, 2000), "f4"))
    weights = csr.copy()
    entries, peak = peak_bytes(csr, weights)
    assert np.shares_memory(entries.indices, csr.indices)
    assert np.shares_memory(entries.values, csr.data)
    assert np.shares_memory(entries.weights, weights.data)
    assert peak < csr.nnz / 2


def test_dense_input_takes_little_more_than_the_result():
    values = np.ones((2000, 1000), "f4")
    values[:, ::3] = nan
    entries, peak = peak_bytes(values, np.full(values.shape, 1e100))
    assert peak < 1.25 * sum(array.nbytes for array in entries.arrays)


def test_sparse_input_and_broadcast_weights_are_never_densified():
    n = 100_000
    identity = sparse.eye_array(n, format="csr")
    for weights in (np.ones((1, n)), sparse.csr_array(np.ones((n, 1))), sparse.triu(identity)):
        entries, peak = peak_bytes(identity, weights)
        assert entries.size == n
        assert peak < 200 * n


@dense_and_sparse
@pytest.mark.parametrize("value", [inf, -inf])
def test_observed_infinity_is_refused(container, value):
    with pytest.raises(ValueError, match=f"A has {value} at row 2, column 1.*NaN"):
        read_entries(container(with_cell(X, value)), names=("A", "W"))


def test_overflow_of_a_forced_dtype_is_refused():
    with pytest.raises(ValueError, match=r"X has 1e\+100 at row 2, column 1.*float32. Rescale"):
        read_entries(with_cell(X, 1e100), dtype=np.float32)


@dense_and_sparse
@pytest.mark.parametrize("weight", [nan, inf, -inf, -1.0])
def test_a_bad_weight_on_an_observed_cell_is_refused(container, weight):
    weights = with_cell(W, weight)
    for given_ in (weights, sparse.csr_array(weights)):
        with pytest.raises(ValueError, match=f"W has {weight} at row 2, column 1.*use 0"):
            read_entries(container(X), given_, names=("A", "W"))


def test_the_place_is_right_beyond_the_first_block():
    with pytest.raises(ValueError, match="row 299, column 7"):
        read_entries(with_cell(np.ones((300, 500)), inf, (299, 7)))


def test_errors_give_the_labels_of_frames():
    with pytest.raises(ValueError, match=r"row 2 \(30\), column 1 \('b'\)"):
        read_entries(labelled(with_cell(X, inf)))
    with pytest.raises(ValueError, match=r"row 2, column 1 \('b'\)"):
        read_entries(polars_frame(X), with_cell(W, -1))
    with pytest.raises(ValueError, match=r"row 2 \(30\), column 1 \('b'\)"):
        read_entries(X, labelled(with_cell(W, -1)))


@pytest.mark.parametrize(
    "duplicated",
    [
        sparse.coo_array(([1, 1, 1, -1], ([2, 2, 1, 1], [0, 0, 3, 3])), shape=(3, 4)),
        sparse.csr_array(([1, 1, 1, 1, 1], [3, 0, 3, 0, 0], [0, 0, 3, 5]), shape=(3, 4)),
        sparse.csc_array(([1, 1, 0, 0], [2, 2, 1, 1], [0, 2, 2, 2, 4]), shape=(3, 4)),
        sparse.bsr_array((np.ones((2, 1, 1)), [3, 3], [0, 0, 2, 2]), shape=(3, 4)),
    ],
)
def test_duplicates_are_refused_and_the_first_is_named(duplicated):
    with pytest.raises(ValueError, match=r"^X has duplicate.*row 1, column 3.*sum_duplicates"):
        read_entries(duplicated)
    with pytest.raises(ValueError, match=r"^weights has duplicate.*row 1, column 3"):
        read_entries(X, duplicated)


@pytest.mark.parametrize("container", [sparse.csr_array, sparse.csc_array])
@pytest.mark.parametrize(
    ("indices", "indptr"), [([0, 2], [0, 1, 2]), ([0, -1], [0, 1, 2]), ([0, 1], [0, 3, 2])]
)
def test_malformed_sparse_matrices_are_refused(container, indices, indptr):
    with pytest.raises(ValueError, match="X is not a valid"):
        read_entries(container(([1.0, 2.0], indices, indptr), shape=(2, 2)))


def test_more_columns_than_int32_can_number_are_refused():
    with pytest.raises(ValueError, match="at most 2147483647"):
        read_entries(sparse.csr_array(([1.0], [2**31], [0, 1]), shape=(1, 2**31 + 1)))


@pytest.mark.parametrize(
    "arguments",
    [(X * nan,), (sparse.csr_array((3, 4)),), (X, 0 * W), (stored(X), sparse.csr_array((3, 4)))],
)
def test_nothing_observed_is_refused_unless_allowed(arguments):
    with pytest.raises(ValueError, match="X has no observed entry"):
        read_entries(*arguments)
    entries = read_entries(*arguments, allow_nothing_observed=True)
    assert (entries.size, entries.shape) == (0, (3, 4))


@pytest.mark.parametrize("weights", [2.0, W[0], W[:, 0], pd.Series(W[0]), W.T, W[None], [[1.0]]])
def test_weights_of_another_shape_are_refused(weights):
    with pytest.raises(ValueError, match=r"weights has shape.*\(3, 4\).*\(1, 4\).*\(3, 1\)"):
        read_entries(X, weights)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (X[0], "Reshape your data"),
        (sparse.coo_array(W[0]), "Reshape your data"),
        (None, "scalar"),
        (X[None], "dim 3"),
        (X[:0], "0 sample"),
        (pd.DataFrame(index=[1]), "0 feature"),
        (sparse.csr_array((3, 0)), "0 feature"),
        (X * 1j, "Complex data not supported"),
        (stored(X) * 1j, "Complex data not supported"),
        ([[1, 2], [3]], "rectangular"),
        ([["1", "2"]], "dtype is <U1"),
        (np.zeros((2, 2), "datetime64[s]"), "datetime64"),
        ([[None, "1"]], "'1' at row 0, column 1"),
        ([[None, 1j]], "1j at row 0, column 1"),
        ([[10**400]], "fit in float64"),
        (labelled(X).assign(c="text"), r"column 2 \('c'\)"),
        (labelled(with_cell(COMPLETE.astype(object), "?")), r"row 2 \(30\), column 1 \('b'\)"),
        (labelled(X).astype({"c": "category"}), r"column 2 \('c'\) has dtype category"),
        (labelled(X).assign(c=pd.Timestamp(0)), r"column 2 \('c'\) has dtype datetime"),
        (polars_frame(X).cast({"c": pl.String}), r"column 2 \('c'\) has dtype String"),
    ],
)
def test_what_is_not_a_real_matrix_is_refused(data, message):
    with pytest.raises(ValueError, match=f"(?s)^A must.*{message}"):
        read_entries(data, names=("A", "W"))


@pytest.mark.parametrize("weights", [W * 1j, W.astype(str)])
def test_weights_that_are_not_real_are_refused(weights):
    with pytest.raises(ValueError, match=r"^weights must.*real numbers"):
        read_entries(X, weights)


@pytest.mark.parametrize(
    ("data", "weights", "message"),
    [
        (labelled(X), labelled(W)[::-1], "row 0 is 30 in weights and 10 in X"),
        (labelled(X), labelled(W)[list("abdc")], "column 2 is 'd' in weights and 'c' in X"),
        (labelled(X), pd.DataFrame(W[:1]), "column 0 is 0 in weights"),
        (labelled(X), pd.DataFrame(W[:, :1]), "row 0 is 0 in weights"),
        (labelled(X), labelled(W).set_axis(pd.array([10, None, 30])), "row 1 is <NA>"),
        (polars_frame(X), polars_frame(W).rename({"b": "z"}), "column 1 is 'z'"),
        (labelled(X), polars_frame(W).rename({"b": "z"}), "column 1 is 'z'"),
    ],
)
def test_labels_must_match(data, weights, message):
    with pytest.raises(ValueError, match=f"{message}.*to_numpy"):
        read_entries(data, weights)


@pytest.mark.parametrize(
    "weights",
    [labelled(W), polars_frame(W), labelled(W)[2:], labelled(W)[["d"]], pl.DataFrame(W[:, :1])],
)
def test_only_the_labels_that_apply_are_compared(weights):
    assert_reads_as(read_entries(labelled(X), weights), X, weights.to_numpy())


def test_frame_libraries_are_not_needed():
    code = (
        "import sys; sys.modules.update(pandas=None, polars=None);"
        "from skwlra._input import read_entries; print(read_entries([[1, None]], [[2, 3]]).size)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "1"


class Reader(TransformerMixin, BaseEstimator):
    """The least estimator around `read_entries`."""

    def fit(self, X, y=None):
        read_entries(X, estimator=self)
        validate_data(self, X, skip_check_array=True)
        return self

    def transform(self, X):
        check_is_fitted(self)
        entries = read_entries(X, estimator=self, allow_nothing_observed=True)
        validate_data(self, X, skip_check_array=True, reset=False)
        return np.diff(entries.indptr)[:, None].astype(entries.dtype)

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def test_scikit_learn_accepts_an_estimator_that_reads_this_way():
    results = check_estimator(Reader(), on_skip=None, on_fail=None)
    assert [result for result in results if result["status"] == "failed"] == []

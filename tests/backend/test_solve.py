"""Row solves, by the normal equations and by orthogonalisation, against the references."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from skwlra._backend import twins
from skwlra._backend.regression import Regression
from tests.backend import references
from tests.backend.cases import each_size, each_weighting, make_case, ragged_case, unit_columns
from tests.helpers import assert_close, each_dtype, each_route

pytestmark = each_route


def solve(case):
    return case.regression.solve(case.block)


def assert_rows_close(actual, expected, tolerance):
    for row, wanted in zip(actual, expected, strict=True):
        assert_close(row, wanted, tolerance)


@pytest.fixture
def no_fallback(monkeypatch):
    """The fallback would repair the rows that a broken fast kernel distrusts."""

    def refuse(*_):
        pytest.fail("Some rows are well conditioned, but were not trusted.")

    monkeypatch.setattr(Regression, "_solve_stably", refuse)
    monkeypatch.setattr(twins.rows, "orthogonalize", refuse)


@each_dtype
@each_weighting
@each_size
@pytest.mark.usefixtures("no_fallback")
def test_normal_equations_match_the_reference(k, weighted, dtype):
    case = ragged_case(k, dtype, weighted)
    scores = case.regression.solve(case.block)
    assert scores.dtype == dtype
    assert_close(scores, references.solve_rows(*case.problem), case.tolerance)


@each_dtype
@each_weighting
@each_size
def test_orthogonalisation_matches_the_reference_in_double_precision(k, weighted, dtype, on_twins):
    case = ragged_case(k, dtype, weighted)
    if on_twins:
        cells = twins.rows.read(case.regression, case.block)
        scores = twins.orthogonal.orthogonalize(*cells, case.design, case.ridge)[0]
    else:
        scores = case.regression._solve_stably(case.block, case.rows)
    assert_rows_close(scores, references.solve_rows_stably(*case.problem), 1e-11)


@each_dtype
@pytest.mark.parametrize(("k", "ridge"), [(5, 0.0), (5, 0.1), (30, 0.1)])
def test_scores_do_not_depend_on_the_other_rows_of_the_block(k, ridge, dtype):
    case = make_case(range(35), 40, k, dtype, ridge=ridge)
    scores = solve(case)
    assert_rows_close(
        scores, references.solve_rows_stably(*case.problem), 1000 * case.tolerance + 1e-7
    )
    for count in range(1, 35):
        fewer = solve(replace(case, rows=case.rows[-count:]))
        assert_rows_close(fewer, scores[-count:], case.tolerance)


@each_dtype
@each_weighting
@each_size
def test_rows_shorter_than_k_get_the_minimum_norm_solution(k, weighted, dtype):
    case = make_case([0, 1, k // 3, k // 2, k - 1], 150, k, dtype, weighted, ridge=0.0)
    # The dual form works in the data's precision, and k − 1 entries are nearly singular.
    tolerance = 1e-6 if dtype is np.float64 else 1e-3
    assert_rows_close(solve(case), references.solve_rows_stably(*case.problem), tolerance)


@each_dtype
@each_weighting
@pytest.mark.parametrize("k", [24, 33, 128])
@pytest.mark.usefixtures("no_fallback")
def test_the_dual_form_matches_the_reference_under_unequal_ridges(k, weighted, dtype, monkeypatch):
    monkeypatch.delattr(Regression, "_solve_long")
    case = make_case([*range(17), *[k // 2] * 20], 150, k, dtype, weighted)
    case = replace(case, ridge=np.append(np.geomspace(0.01, 3, k - 1), np.inf))
    expected = references.solve_rows(*case.data, case.design[:, :-1], case.ridge[:-1])
    assert_close(solve(case), np.column_stack([expected, np.zeros(37)]), case.tolerance)


@each_dtype
@pytest.mark.parametrize("ridge", [0.0, 0.1])
def test_rows_without_weight_score_zero(ridge, dtype):
    case = make_case([0, 1, 5, 70], 70, 3, dtype, ridge=ridge, zeros=1.0)
    assert_array_equal(solve(case), 0)


@each_dtype
def test_a_zero_column_of_the_design_scores_zero(dtype):
    case = make_case([2, 10, 30, 40], 40, 4, dtype, ridge=0.0)
    case = replace(case, design=case.design * [1, 0, 1, 1])
    scores = solve(case)
    assert_array_equal(scores[:, 1], 0)
    assert_rows_close(scores, references.solve_rows_stably(*case.problem), 1e-6 + case.tolerance)


def dependent_case(dtype):
    case = make_case([5, 10, 30, 100, 200], 200, 3, dtype, ridge=0.0)
    return replace(case, design=case.design[:, [0, 1, 0]])


@each_dtype
def test_long_rows_on_dependent_columns_get_the_best_fit(dtype):
    case = dependent_case(dtype)
    expected = references.solve_rows_stably(*case.problem)
    assert_rows_close(solve(case) @ case.design.T, expected @ case.design.T, 10 * case.tolerance)


@each_dtype
def test_long_rows_on_dependent_columns_get_the_minimum_norm_solution(dtype):
    case = dependent_case(dtype)
    assert_rows_close(solve(case), references.solve_rows_stably(*case.problem), 1e-6)


@each_dtype
def test_nearly_dependent_columns_keep_their_accuracy(dtype):
    case = make_case([10, 30, 40], 40, 3, dtype, ridge=0.0)
    design = unit_columns(case.design[:, :1] + case.design * [0, 1, 1e-4])
    case = replace(case, design=design)
    assert_rows_close(solve(case), references.solve_rows_stably(*case.problem), 1e-5)


@each_dtype
def test_an_infinite_ridge_removes_its_coordinate(dtype):
    case = make_case([0, 2, 10, 40], 40, 3, dtype)
    scores = solve(replace(case, ridge=np.append(np.inf, case.ridge[1:])))
    rest = references.solve_rows(*case.data, case.design[:, 1:], case.ridge[1:])
    assert_close(scores, np.column_stack([np.zeros(4), rest]), case.tolerance)


@each_dtype
@given(
    lengths=st.lists(st.integers(0, 140), min_size=1, max_size=35),
    k=st.integers(1, 40),
    weighted=st.booleans(),
    ridge=st.floats(0.05, 100),
    seed=st.integers(0, 2**32 - 1),
)
def test_a_pass_over_any_rows_matches_the_reference(dtype, lengths, k, weighted, ridge, seed):
    case = make_case(lengths, 140, k, dtype, weighted, ridge=ridge, seed=seed)
    case = replace(case, rows=np.arange(case.entries.shape[0], dtype=np.int64))
    regression, block = case.regression, case.block
    loss, products, sums = regression.residual_sums(block, regression.solve(block), np.empty(0))
    expected = references.whole_pass(case.entries, case.scaling, case.design, case.ridge)
    for actual, wanted in zip((loss, products[:, :k], sums), expected, strict=True):
        assert_close(actual, wanted, 10 * case.tolerance)

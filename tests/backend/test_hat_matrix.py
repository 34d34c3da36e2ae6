"""What comes from a row's hat matrix, against the references."""

from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_allclose

from skwlra._backend.cells import standardized
from skwlra._data.scaling import FACTOR
from tests.backend import references
from tests.backend.cases import each_size, each_weighting, make_case
from tests.helpers import assert_close, each_dtype, each_route

pytestmark = each_route


def assert_leave_one_out_matches(case, tolerance):
    importance = np.linspace(0.5, 2, len(case.scaling))
    entries = case.block.chosen_entries
    errors = case.regression.left_out(case.block).errors / case.scaling[entries.indices, FACTOR]
    weights = standardized(entries, case.scaling)[1] * importance[entries.indices]
    sums = np.column_stack([entries.row_sums(weights * errors**2), entries.row_sums(weights)])
    assert_allclose(sums, references.leave_one_out(*case.problem, importance), rtol=tolerance)


def assert_gauss_newton_matches(case, tolerance):
    k = len(case.ridge)
    pairs = np.column_stack(np.tril_indices(k + 1))
    # Of many pairs, a spread that keeps both ends and is no whole number of vectors.
    pairs = pairs[np.linspace(0, len(pairs) - 1, min(len(pairs), 21)).astype(int)]
    panels = pairwise([0, 1, len(case.scaling) // 2, len(case.scaling)])
    parts = (case.regression.gauss_newton_blocks(case.block, (pairs, *ends)) for ends in panels)
    blocks = np.concatenate([part for [part] in parts])
    expected = references.gauss_newton_blocks(*case.problem, pairs)
    for actual, wanted in zip(blocks.T[: len(pairs)], expected.T, strict=True):
        assert_close(actual, wanted, tolerance)
    assert not blocks[:, len(pairs) :].any()


@each_dtype
@each_weighting
@each_size
def test_leave_one_out_equals_refitting(k, weighted, dtype):
    # The reference factorises once an entry, so large k get few entries.
    lengths = [0, 1, 2, k - 1, k, k + 1, 70] if k < 33 else [0, 1, 9]
    assert_leave_one_out_matches(make_case(lengths, 70, k, dtype, weighted), 1e-10)


@each_dtype
@pytest.mark.parametrize(("length", "k"), [(1030, 2), (70, 33)])
def test_leave_one_out_equals_refitting_on_complete_rows(length, k, dtype):
    assert_leave_one_out_matches(make_case([length], length, k, dtype), 1e-10)


@each_dtype
@each_weighting
@pytest.mark.parametrize("k", [1, 3, 9])
@pytest.mark.parametrize("ridge", [0.0, 1e-8, 1e-5])
def test_leave_one_out_equals_refitting_where_rows_interpolate(ridge, k, weighted, dtype):
    case = make_case([0, 1, k - 1, k, k + 1, k + 2, 30], 30, k, dtype, weighted, ridge=ridge)
    assert_leave_one_out_matches(case, 1e-6)


@each_dtype
@each_weighting
@each_size
def test_gauss_newton_blocks_match_the_reference(k, weighted, dtype):
    lengths = [0, 1, k // 2, min(k, 69), 65, 70]
    assert_gauss_newton_matches(make_case(lengths, 70, k, dtype, weighted), 1e-10)


@each_dtype
@each_weighting
def test_gauss_newton_blocks_match_the_reference_with_singular_rows(weighted, dtype):
    case = make_case([0, 1, 2, 3, 4, 5, 12, 20], 20, 4, dtype, weighted, ridge=0.0)
    assert_gauss_newton_matches(case, 1e-6)

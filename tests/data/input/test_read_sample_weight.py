import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from skwlra._data.input import read_sample_weight


@pytest.mark.parametrize(
    ("sample_weight", "expected"),
    [
        (None, [1.0, 1.0]),
        ([2, 0], [2.0, 0.0]),
        ([True, False], [1.0, 0.0]),
        (np.array([2, 3], "f4"), [2.0, 3.0]),
        (pd.Series([2, 3], dtype=object), [2.0, 3.0]),
        (np.ma.array([2, -1], mask=[0, 1]), [2.0, 0.0]),
    ],
)
def test_weights_become_float64(sample_weight, expected):
    assert_array_equal(
        read_sample_weight(sample_weight, 2), np.array(expected) / max(expected), strict=True
    )


@pytest.mark.parametrize(
    ("sample_weight", "message"),
    [
        (1.0, r"shape \(\)"),
        ([1, 2, 3], r"needs \(2,\)"),
        ([[1], [2]], r"shape \(2, 1\)"),
        ([1, -1], "-1.0 at row 1"),
        ([1, np.inf], "inf at row 1"),
        ([None, 1], "nan at row 0"),
        ([0, 0], "zero for every row"),
        (["1", "2"], "real numbers"),
        ([1j, 1], "real numbers"),
    ],
)
def test_bad_weights_are_refused(sample_weight, message):
    with pytest.raises(ValueError, match=f"sample_weight.*{message}"):
        read_sample_weight(sample_weight, 2)

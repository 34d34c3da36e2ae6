"""Frames of every library are read or refused by name, and never paired against their labels."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

from skwlra import BayesianWLRA, RiemannianWLRA

FIRST, SECOND = [1.0, None, 3.0, 8.0], [1.0, 2.0, 4.0, 3.0]
DECIMALS = [Decimal(1), None, Decimal(3), Decimal("8.00")]
X = pd.DataFrame(np.random.default_rng(0).normal(size=(12, 4)))


def in_pandas(column):
    return pd.DataFrame({"a": pd.arrays.ArrowExtensionArray(column), "b": SECOND})


def in_arrow(column):
    return pa.table({"a": column, "b": SECOND})


def in_batch(column):
    return pa.record_batch({"a": column, "b": SECOND})


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame({"a": [Decimal(1), pd.NA, 3.0, 8], "b": SECOND}),
        pl.DataFrame({"a": DECIMALS, "b": SECOND}),
        pl.DataFrame(
            {"a": pl.Series([1, None, 3, 8], dtype=getattr(pl, "Int128", pl.Int64)), "b": SECOND}
        ),
        *(form(pa.array(DECIMALS)) for form in (in_pandas, in_arrow, in_batch)),
        in_arrow(pa.chunked_array([[1, None], [3, 8]])),
    ],
)
def test_any_type_of_number_is_read(frame):
    model = RiemannianWLRA(1, lam=0.1, random_state=0)
    expected = model.fit_transform(np.array([FIRST, SECOND], float).T)
    assert_allclose(model.fit_transform(frame), expected, atol=1e-6)


@pytest.mark.parametrize("form", [in_pandas, in_arrow, in_batch])
@pytest.mark.parametrize(
    "column", [pa.array(list("1234"), pa.string_view()), pa.array(range(4), pa.timestamp("s"))]
)
def test_other_types_are_refused_by_name(form, column):
    with pytest.raises(ValueError, match=r"column 0 \('a'\) has dtype (string_view|timestamp)"):
        RiemannianWLRA(1).fit(form(column))


@pytest.mark.parametrize("name", ["X", "weights", "below", "row_features"])
def test_a_lazy_frame_is_refused_by_name(name):
    arguments = {"X": X.to_numpy(), name: pl.from_numpy(X.to_numpy()).lazy()}
    with pytest.raises(ValueError, match=rf"{name} is a polars LazyFrame.*collect"):
        BayesianWLRA().fit(**arguments)


@pytest.mark.parametrize("name", ["weights", "below", "row_features", "column_features"])
@pytest.mark.parametrize("shuffled", ["X", "the argument"])
def test_default_labels_in_another_order_are_refused(name, shuffled):
    ones = pd.DataFrame(np.ones(X.T.shape if name == "column_features" else X.shape))
    data, argument = (X.iloc[::-1, ::-1], ones) if shuffled == "X" else (X, ones.iloc[::-1])
    with pytest.raises(ValueError, match="labels"):
        BayesianWLRA().fit(data, **{name: argument})


def test_a_fitted_model_checks_labels_too():
    model, ones = BayesianWLRA(random_state=0).fit(X), X * 0 + 1
    with pytest.raises(ValueError, match=r"sample_weight differs from the row labels"):
        model.score(X, sample_weight=ones[0].iloc[::-1])
    with pytest.raises(ValueError, match=r"new_weights differs? from the column labels"):
        model.reconstruct(X, return_std=True, new_weights=ones.iloc[:, ::-1])
    with pytest.raises(ValueError, match="same order"):
        model.transform(X.iloc[:, ::-1])


@pytest.mark.parametrize("index", [np.arange(12) + 1, list("mlkjihgfedcb")])
def test_default_labels_pair_by_position_with_unrelated_ones(index):
    features, model = X.iloc[:, :2], BayesianWLRA(random_state=0)
    expected = model.fit_transform(X.to_numpy(), row_features=features.to_numpy())
    assert_allclose(model.fit_transform(X.set_axis(index), row_features=features), expected)
    assert_allclose(model.fit_transform(X, row_features=features.set_axis(index)), expected)

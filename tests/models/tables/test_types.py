"""The types in which a frame's columns come back."""

from decimal import Decimal
from functools import partial
from io import StringIO

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from skwlra import WLRAImputer

rng = np.random.default_rng(0)
x = rng.normal(size=80)
HOLES = np.arange(80) % 5 == 0
PRICES = [None if hole else Decimal(f"{10 + v:.2f}") for hole, v in zip(HOLES, x, strict=True)]
WORDS = [None if hole else "up" if v > 0 else "down" for hole, v in zip(HOLES, x, strict=True)]


def imputer(output="pandas", **parameters):
    return WLRAImputer(random_state=0, n_clusters=1, **parameters).set_output(transform=output)


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_a_row_from_a_dict_gets_the_training_types(library):
    frame = pd.DataFrame({"x": x, "single": x.astype("float32"), "flag": x > 0}).assign(
        count=(5 + x).astype("int16"),
        kind=pd.Categorical(np.where(x > 0, "p", "q"), ["q", "unused", "p"]),
        grade=pd.Categorical(np.where(x > 1, "A", "B"), ["B", "A"], ordered=True),
        word=pd.array(np.where(x > 0, "yes", "no"), "string"),
    )
    if library == "polars":
        frame = pl.from_pandas(frame).with_columns(pl.col("grade").cast(pl.Enum(["B", "A"])))
    model, make = imputer(library).fit(frame), type(frame)
    given = {
        "x": 2,
        "single": 2.0,
        "flag": True,
        "count": 7,
        "kind": "p",
        "grade": "A",
        "word": "yes",
    }
    for row in (given, dict.fromkeys(given) | {"x": 2.0}):
        filled = model.transform(make([row]))
        assert list(filled.dtypes) == list(frame.dtypes)
        assert [filled[name][0] for name in ("flag", "kind", "word")] == [True, "p", "yes"]
    filled = model.transform(make([given | {"count": 6.5, "single": 0.1, "grade": "C"}]))
    assert [filled[name][0] for name in ("count", "single", "grade")] == [6.5, 0.1, "C"]


@pytest.mark.parametrize("kind", [int, float])
def test_objects_of_zero_and_one_are_filled_with_those(kind):
    flags = pd.Series([kind(v > 0) for v in x], dtype=object).mask(HOLES, None)
    filled = imputer().fit_transform(pd.DataFrame({"x": x, "flag": flags}))["flag"]
    assert {(type(value), value) for value in filled} == {(kind, 0), (kind, 1)}


COLUMNS = {
    "objects": lambda: pd.Series(PRICES),
    "mixed": lambda: pd.Series([float(p) if p and at % 2 else p for at, p in enumerate(PRICES)]),
    "arrow": lambda: pd.Series(PRICES, dtype=pd.ArrowDtype(pa.decimal128(6, 2))),
    "polars": lambda: pl.Series(PRICES, dtype=pl.Decimal(6, 2)),
    "Int128": lambda: pl.Series([p and round(p) for p in PRICES], dtype=pl.Int128),
}


@pytest.mark.parametrize("form", COLUMNS)
def test_decimals_and_wide_integers_are_filled_in_their_type(form):
    column = COLUMNS[form]()
    library = pl if isinstance(column, pl.Series) else pd
    filled = imputer(library.__name__).fit_transform(library.DataFrame({"x": x, "y": column}))["y"]
    values, given = np.array(filled.to_list(), object), np.array(column.to_list(), object)
    assert filled.dtype == column.dtype
    assert values[~HOLES].tolist() == given[~HOLES].tolist()
    assert np.abs(values.astype(float) - 10 - x).max() < (1 if form == "Int128" else 0.05)
    assert {type(value) for value in values} == {type(value) for value in given[~HOLES]}


def test_string_views_are_labels():
    words = pd.Series(pd.arrays.ArrowExtensionArray(pa.array(WORDS, pa.string_view())))
    filled = imputer().fit_transform(pd.DataFrame({"x": x, "word": words}))["word"]
    assert filled.dtype == words.dtype
    assert np.mean((np.array(pa.array(filled.array).to_pylist()) == "up") == (x > 0)) > 0.9


def test_a_lazy_frame_is_refused():
    frame = pl.DataFrame({"x": x, "word": WORDS})
    with pytest.raises(ValueError, match="collect"):
        imputer("polars").fit(frame.lazy())


@pytest.mark.parametrize("sample_posterior", [False, True])
def test_an_ordered_level_that_never_occurs_is_never_filled(sample_posterior):
    grade = pd.Categorical(rng.choice(["S", "L"], 80), ["S", "M", "L"], ordered=True)
    frame = pd.DataFrame({"x": x, "size": pd.Series(grade).mask(HOLES)})
    filled = imputer(sample_posterior=sample_posterior).fit_transform(frame)["size"]
    assert (set(filled), filled.dtype) == ({"S", "L"}, grade.dtype)


@pytest.mark.parametrize("labels", [(7, 8, -9), ("low", "high", "-9")], ids=["numbers", "text"])
def test_the_marker_is_a_hole_among_labels(labels):
    codes = np.where(HOLES, 2, x > 0)
    frame = pd.DataFrame({"x": x, "c": pd.Categorical.from_codes(codes, labels)})
    filled = imputer(missing_values=-9).fit_transform(frame)["c"].cat.codes
    assert set(filled) == {0, 1}
    assert np.mean(filled == (x > 0)) > 0.9


@pytest.mark.parametrize("names", [[1, 0], [(1, 2), (1, 3)]], ids=["numbers", "tuples"])
def test_repeated_row_labels_and_column_labels_that_are_no_text_are_taken(names):
    frame = pd.DataFrame({"x": x, "word": WORDS}, index=np.arange(80) // 2)
    filled = imputer().fit_transform(frame.set_axis(names, axis=1))
    pd.testing.assert_frame_equal(
        filled.set_axis(frame.columns, axis=1), imputer().fit_transform(frame)
    )


@pytest.mark.parametrize("library", [pd, pl])
def test_nan_is_a_hole_in_a_served_column_of_labels(library):
    model = imputer(library.__name__).fit(library.DataFrame({"x": x, "word": WORDS}))
    assert model.transform(library.DataFrame({"x": [2.0], "word": [np.nan]}))["word"][0] == "up"


def test_numbered_levels_stay_numbers_beside_served_text():
    model = imputer().fit(pd.DataFrame({"x": x, "c": pd.Categorical(np.where(x > 0, 7, 8))}))
    filled = model.transform(pd.DataFrame({"x": [2.0, 2.0], "c": ["new", None]}))
    assert filled["c"].tolist() == ["new", 7]


@pytest.mark.parametrize("text", ["x,y\n0.5,\n", "x,y\n0.5,\n1.0,2\n"], ids=["empty", "whole"])
@pytest.mark.parametrize("backend", ["numpy_nullable", "pyarrow", "polars"])
def test_the_type_that_a_reader_infers_for_a_request_does_not_round_its_fills(backend, text):
    fitted = imputer("polars" if backend == "polars" else "pandas")
    fitted.fit(pd.DataFrame({"x": x, "y": 2.5 * x}))
    read = pl.read_csv if backend == "polars" else partial(pd.read_csv, dtype_backend=backend)
    assert fitted.transform(read(StringIO(text)))["y"][0] == pytest.approx(1.25, abs=0.01)


@pytest.mark.parametrize(("fitted", "served"), [(str, int), (int, str), (str, float)])
def test_a_known_label_in_another_type_is_named(fitted, served):
    gears = pd.Series(4 + (x > 0))
    model = imputer().fit(pd.DataFrame({"gears": gears.astype(fitted).astype("category"), "x": x}))
    with pytest.raises(ValueError, match="Give the column the type that it had in fit"):
        model.transform(pd.DataFrame({"gears": gears.astype(served), "x": np.nan}))
    assert (
        model.transform(pd.DataFrame({"gears": [served(6)], "x": [np.nan]})).notna().all(axis=None)
    )


def test_labels_of_pandas_are_known_in_polars_and_an_unused_category_is_no_label():
    gears = pd.Categorical(4 + (x > 0), [4, 5, "4"])
    model = imputer("default").fit(pd.DataFrame({"gears": gears, "x": x}))
    served = {"gears": [4, 5], "x": [np.nan] * 2}
    fills = [model.transform(kind(served))[:, 1].tolist() for kind in (pd.DataFrame, pl.DataFrame)]
    assert fills[1] == pytest.approx(fills[0])
    assert fills[0][0] < 0 < fills[0][1]


@pytest.mark.parametrize(
    ("levels", "served"),
    [
        (["TRUE", "FALSE"], pd.Series([True])),
        ([True, False], pd.Series(["True"])),
        ([0.1, 0.2], pd.Series([0.1], dtype=np.float32)),
        ([1, 2], pl.Series([1.0])),
        ([pd.Interval(0, 1), pd.Interval(1, 2)], pd.Series(["(0, 1]"])),
        (["2020-01-01", "2020-01-02"], pd.Series([pd.Timestamp("2020-01-01")])),
    ],
)
def test_any_other_spelling_of_a_known_label_is_named(levels, served):
    labels = pd.Categorical.from_codes(1 * (x > 0), levels)
    model = imputer().fit(pd.DataFrame({"label": labels, "x": x}))
    library = pl if isinstance(served, pl.Series) else pd
    with pytest.raises(ValueError, match="Give the column the type that it had in fit"):
        model.transform(library.DataFrame({"label": served, "x": [np.nan]}))


@pytest.mark.parametrize(
    "labels", [[51.507351, 0.1, 51.507352], [2**60, 1, 2**60 + 1], list("abA")]
)
def test_a_new_label_of_the_same_type_is_only_new(labels):
    known = pd.Categorical.from_codes(1 * (x > 0), labels[:2])
    model = imputer().fit(pd.DataFrame({"label": known, "x": x}))
    assert model.transform(pd.DataFrame({"label": labels[2:], "x": np.nan}))["x"].notna().all()

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from skwlra import RiemannianWLRA, WLRAImputer

rng = np.random.default_rng(0)
N, GRADES = 240, ["low", "mid", "high", "top"]
kind, size = rng.integers(3, size=N), rng.normal(size=N)
FULL = pd.DataFrame(
    {
        "kind": pd.Categorical(np.array(["b", "a", "c"])[kind], ["c", "unused", "b", "a"]),
        "word": pd.array(np.array(["x", "y", "$z"])[kind], "string"),
        "object": pd.Series(np.array(["u", "v", "v"])[kind], dtype=object),
        "grade": pd.Categorical.from_codes(np.digitize(size, [-1, 0, 1]), GRADES, ordered=True),
        "flag": pd.array(size > 0, "boolean"),
        "count": pd.array(rng.poisson(np.exp(size + 1)), "UInt8"),
        "size": rng.normal(size, 0.05).astype(np.float32),
        "mark": rng.normal([0, 9, 3])[0] + np.array([0, 9, 3])[kind] + rng.normal(0, 0.2, N),
    }
).set_axis(pd.Index(np.arange(N) // 2 * 3, name="id"))
HOLES = rng.random(FULL.shape) < 0.15
FRAME = FULL.mask(HOLES)


def imputer(output="pandas", **parameters):
    return WLRAImputer(random_state=0, **parameters).set_output(transform=output)


@pytest.fixture(scope="module")
def fitted():
    return imputer().fit(FRAME)


def right_share(filled, name):
    holes = FRAME[name].isna().to_numpy()
    return np.mean(np.asarray(filled[name])[holes] == np.asarray(FULL[name])[holes])


def test_the_same_frame_comes_back_with_its_holes_filled(fitted):
    before = FRAME.copy()
    filled = fitted.transform(FRAME)
    pd.testing.assert_frame_equal(FRAME, before)
    pd.testing.assert_frame_equal(filled.mask(HOLES), FRAME)
    assert filled.notna().all(axis=None)
    assert min(right_share(filled, name) for name in ("kind", "word", "object")) > 0.9
    assert min(right_share(filled, name) for name in ("grade", "flag")) > 0.7


def test_polars_gets_the_same_fills(fitted):
    frame = pl.from_pandas(FRAME).with_columns(pl.col("grade").cast(pl.Enum(GRADES)))
    filled = imputer("polars").fit_transform(frame)
    assert filled.schema == frame.schema
    expected = fitted.transform(FRAME)
    for name in frame.columns:
        assert filled[name].to_list() == expected[name].tolist()


@pytest.mark.parametrize("output", ["default", "polars"])
def test_other_outputs_hold_the_labels(fitted, output):
    other = pickle.loads(pickle.dumps(fitted)).set_output(transform=output)
    assert_array_equal(np.asarray(other.transform(FRAME)), fitted.transform(FRAME).to_numpy())


def test_a_new_category_passes_through_and_says_nothing(fitted):
    rows = FRAME[:20].copy()
    rows["word"], rows["kind"] = "new", pd.Categorical(["other", None] * 10)
    filled = fitted.transform(rows)
    assert (filled["word"] == "new").all()
    assert (filled["kind"][::2] == "other").all()
    assert set(filled["kind"][1::2]) <= set("abc")
    blank = fitted.transform(rows.assign(word=np.nan, kind=None))
    assert_array_equal(filled["mark"], blank["mark"])
    assert set(blank["word"]) <= {"x", "y", "$z"}


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_dates_and_names_pass_through(library):
    extra = {"day": pd.date_range("2020", periods=N), "name": [f"n{at}" for at in range(N)]}
    frame = FRAME[["size", "mark"]].assign(**extra).reset_index(drop=True)
    convert = pl.from_pandas if library == "polars" else lambda same: same
    model = imputer(library, add_indicator=True).fit(convert(frame))
    assert list(model.transform(convert(frame))["name"]) == extra["name"]
    frame.loc[3, "day"] = None
    with pytest.warns(UserWarning, match="Column 'day' keeps its holes"):
        filled = model.transform(convert(frame))
    assert filled["day"].equals(convert(frame)["day"])
    assert list(filled.columns)[4:] == ["missingindicator_size", "missingindicator_mark"]


def test_a_weight_of_zero_and_a_marker_make_holes(fitted):
    weights = pd.DataFrame(1.0 * ~HOLES, FULL.index, FULL.columns)
    wrong = FULL.assign(word=FULL["word"].mask(HOLES[:, 1], "x"))
    assert right_share(imputer().fit_transform(wrong, weights=weights), "word") > 0.9
    marked = imputer(missing_values=0.5).fit_transform(FRAME.fillna({"mark": 0.5}))
    pd.testing.assert_frame_equal(marked, fitted.transform(FRAME))


def test_bounds_may_leave_out_the_categories():
    lows = pd.Series({"mark": 5, "size": -9, "count": 2, "flag": 0})
    for bound in (lows, 5):
        filled = imputer(min_value=bound, n_clusters=1).fit_transform(FRAME.drop(columns="flag"))
        assert filled["mark"][HOLES[:, -1]].min() == 5
        assert right_share(filled, "word") > 0.8


@pytest.mark.parametrize("n_rows", [30, N])
def test_categories_are_drawn(n_rows):
    frame = pd.DataFrame({"x": size, "c": pd.Categorical(np.where(kind, "a", "b")), "d": "same"})
    frame = frame[:n_rows].assign(x2=size[:n_rows] ** 2)
    sampler = imputer(sample_posterior=True).fit(frame)
    blank = frame.assign(c=None, d=None)
    draws = pd.concat([sampler.transform(blank) for _ in range(20)])
    assert (draws["c"] == "a").mean() == pytest.approx((frame["c"] == "a").mean(), abs=0.07)
    assert set(draws["d"]) == {"same"}


def test_it_works_in_a_pipeline_and_around_another_model():
    encoder = OneHotEncoder(), make_column_selector(dtype_exclude=["number", "bool"])
    model = imputer(estimator=RiemannianWLRA(4, scale="std"))
    pipeline = make_pipeline(model, make_column_transformer(encoder), Ridge())
    assert pipeline.fit(FRAME, FULL["mark"]).score(FRAME, FULL["mark"]) > 0.8


def test_mistakes_are_named(fitted):
    text = FULL["mark"].round(1).astype(str).mask(HOLES[:, 0], "?")
    with pytest.raises(ValueError, match=r"'mark' of X holds numbers, and text such as '\?'"):
        imputer().fit(FRAME.assign(mark=text))
    with pytest.raises(ValueError, match="no column of numbers or categories"):
        imputer().fit(pd.DataFrame({"day": pd.date_range("2020", periods=5)}))
    with pytest.raises(ValueError, match="must be a DataFrame"):
        fitted.transform(FRAME.to_numpy())
    with pytest.raises(ValueError, match="feature names"):
        fitted.transform(FRAME.iloc[:, :3])
    with pytest.raises(ValueError, match="column 0, which holds no numbers"):
        imputer().fit(FULL, below=np.arange(8)[None] == 0)


def test_a_row_without_its_dtypes_gets_whole_fills(fitted):
    row = pd.DataFrame([dict.fromkeys(FRAME.columns) | {"size": 0.05}])
    assert fitted.transform(row)["flag"][0] in (0, 1)


def test_numbered_columns_must_keep_their_order():
    frame = pd.DataFrame({1: size, 2: 100 + size})
    with pytest.raises(ValueError, match="same order"):
        imputer(n_clusters=1).fit(frame).transform(frame[[2, 1]])


def test_objects_sparse_columns_and_late_labels_are_kept():
    big = pd.Series([2**60 + 1, None, *range(N - 2)], dtype=object)
    sparse = pd.arrays.SparseArray(FRAME["mark"])
    frame = pd.DataFrame({"big": big, "sparse": sparse, "x": size, "late": None})
    model = imputer(n_clusters=1).fit(frame)
    filled = model.transform(frame.assign(late="yes"))
    assert (filled["big"][0], filled["sparse"].dtype, set(filled["late"])) == (
        2**60 + 1,
        sparse.dtype,
        {"yes"},
    )
    assert filled.notna().all(axis=None)


def test_a_constant_column_is_drawn_constant():
    frame = FRAME[["size", "mark"]].assign(same=np.where(HOLES[:, 0], np.nan, 0.1))
    assert set(imputer(sample_posterior=True).fit_transform(frame)["same"]) == {0.1}

"""Categories of many levels, and dates, as predictors and as fills."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import softmax

from skwlra import WLRAImputer
from skwlra._backend.clusters import Cells
from skwlra._models.tables.effects import Effects

rng = np.random.default_rng(3)
SHOPS, N = 90, 900
shop, weekday = rng.permutation(N) % SHOPS, rng.integers(30, size=N)
traits, lifts = rng.normal(0, 2, (SHOPS, 4)), rng.normal(0, 1, 30)
FULL = pd.DataFrame(rng.normal(traits[shop], 0.2), columns=list("abcd")).assign(
    sales=rng.normal(rng.normal(0, 1, SHOPS)[shop] + lifts[weekday], 0.1),
    shop=[f"shop {at}" for at in shop],
    chain=[f"chain {at // 3}" for at in shop],
    day=[f"day {at}" for at in weekday],
)
HOLES = pd.DataFrame(rng.random(FULL.shape) < 0.1, columns=FULL.columns)
FRAME = FULL.mask(HOLES)


def imputer(output="pandas", **parameters):
    return WLRAImputer(random_state=0, **parameters).set_output(transform=output)


def rms(errors):
    return np.sqrt(np.mean(np.square(errors)))


@pytest.fixture(scope="module")
def fitted():
    return imputer(n_clusters=1).fit(FRAME)


def test_every_level_can_be_filled(fitted):
    filled = fitted.transform(FULL.assign(shop=None))
    assert (filled["shop"] == FULL["shop"]).mean() > 0.95
    assert filled["shop"].nunique() == SHOPS
    assert fitted.estimator_.n_features_in_ < SHOPS


def test_the_effects_of_two_categories_add_up(fitted):
    # Either category alone leaves an error of about one.
    rows = HOLES["sales"] & ~HOLES["shop"] & ~HOLES["day"]
    assert rms((fitted.transform(FRAME)["sales"] - FULL["sales"])[rows]) < 0.3


def test_one_category_fills_another(fitted):
    rows = FULL.assign(chain=None, **dict.fromkeys([*"abcd", "sales"], np.nan))
    assert (fitted.transform(rows)["chain"] == FULL["chain"]).mean() > 0.95


def test_rare_levels_are_drawn_and_inform_draws():
    sampler = imputer(sample_posterior=True).fit(FRAME[["a", "b", "shop"]])
    blank = sampler.transform(FULL[["a", "b", "shop"]].assign(a=np.nan, b=np.nan, shop=None))
    assert blank["shop"].nunique() > 0.9 * SHOPS
    homes = blank["shop"].str.removeprefix("shop ").astype(int)
    assert 0.15 < np.median(np.abs(blank["a"] - traits[homes, 0])) / stats.norm.ppf(0.75) < 0.4


def test_a_level_of_great_values_is_not_wild():
    sizes = np.where(shop == 7, 5000, 10 + traits[shop, 0]) * rng.normal(1, 0.01, N)
    frame = pd.DataFrame({"shop": FULL["shop"], "size": sizes, "other": FULL["d"]})
    filled = imputer().fit(frame).transform(frame[shop == 7].assign(size=np.nan))
    assert filled["size"].min() > 2500


def test_the_random_effects_condition_as_numpy_does():
    codes = np.where(rng.random(N) < 0.1, -1, shop)[:, None]
    cells = Cells(FULL[list("abc")].to_numpy() / 2, np.where(HOLES[list("abc")], 0, np.inf))
    effects = Effects.fit(cells, codes, np.array([SHOPS]), np.array([True]))
    [model], row = effects.blocks, Cells(np.array([[0.3, -1.0, 0]]), np.array([[np.inf, 4.0, 0]]))
    assert_allclose(np.diag(model.noise), 0.01, rtol=0.3)

    def covariance(variances):
        return model.noise + model.axes[0] @ np.diag(variances) @ model.axes[0].T

    mean, C = model.mean + model.effects[0][5], covariance(model.variances[0][5])
    gain = C[2, :2] @ np.linalg.inv(C[:2, :2] + np.diag([0, 0.25]))
    expected = mean[2] + gain @ (row.values[0] - mean)[:2], C[2, 2] - gain @ C[:2, 2]
    assert_allclose(effects.predict(row, np.array([[5]]))[:, 0, 2], expected)
    C = covariance(model.variances[0][:-1].mean(axis=0))[:2, :2] + np.diag([0, 0.25])
    logs = stats.multivariate_normal(row.values[0, :2], C).logpdf(
        (model.mean + model.effects[0])[:-1, :2]
    )
    [(_, chances)] = effects.chances(row, np.array([[-1]]), 0)
    assert_allclose(chances[0], softmax(logs + np.log(effects.shares[0])), atol=1e-12)


DAYS = pd.date_range("2021-03-01", periods=120)
TIMES = {
    "datetime": lambda frame: frame,
    "zoned": lambda frame: frame.assign(day=DAYS.tz_localize("Asia/Tokyo")),
    "objects": lambda frame: frame.assign(day=DAYS.date),
    "periods": lambda frame: frame.assign(day=DAYS.to_period()),
    "durations": lambda frame: frame.assign(day=DAYS - DAYS[0]),
    "polars": lambda frame: pl.from_pandas(frame).cast({"day": pl.Date}),
}


@pytest.mark.parametrize("form", TIMES)
def test_a_date_informs_its_row(form):
    level = np.random.default_rng(0).normal(np.arange(120) / 10, 0.2)
    hidden = np.arange(120) % 4 == 1
    frame = TIMES[form](pd.DataFrame({"day": DAYS, "level": np.where(hidden, np.nan, level)}))
    filled = imputer("polars" if form == "polars" else "pandas", n_clusters=1).fit_transform(frame)
    assert rms((filled["level"].to_numpy() - level)[hidden]) < 0.4
    assert filled["day"].equals(frame["day"])


@pytest.mark.parametrize("library", [pd, pl])
def test_a_served_date_may_be_text(library):
    frame = library.DataFrame({"day": DAYS.to_numpy(), "level": np.arange(120) / 10})
    model = imputer(library.__name__, n_clusters=1).fit(frame)
    filled = model.transform(library.DataFrame([{"day": "2021-03-11", "level": None}]))
    assert filled["level"][0] == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("day", ["03/11/2021", 1615420800])
def test_a_served_date_that_cannot_be_read_is_named(day):
    frame = pd.DataFrame({"day": DAYS, "level": np.arange(120) / 10})
    model = imputer(n_clusters=1).fit(frame)
    with pytest.warns(UserWarning, match=f"holds {day!r}, where fit had dates"):
        model.transform(pd.DataFrame([{"day": day, "level": np.nan}]))


def test_indicators_do_not_tie_a_short_table_to_its_units():
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=20)
    numbers = rng.normal(rng.normal(size=(3, 4))[labels], 0.5)
    numbers[rng.random(numbers.shape) < 0.2] = np.nan

    def filled(unit):
        frame = pd.DataFrame(numbers * unit, columns=list("abcd")).assign(kind=labels.astype(str))
        return WLRAImputer(random_state=0).fit_transform(frame)[:, :4].astype(float) / unit

    np.testing.assert_allclose(filled(1e4), filled(1.0), atol=1e-3)


def test_a_typo_among_a_few_ratings_informs_no_other_cell():
    rng = np.random.default_rng(0)
    X = rng.choice([3.0, 3, 4], (22, 6))
    X[14:, 5], X[7, 5] = np.nan, 45
    assert WLRAImputer(random_state=0).fit_transform(X)[14:, 5].max() <= 4


def test_draws_by_the_levels_and_by_a_sum_do_not_drive_each_other_out_of_range():
    rng, n = np.random.default_rng(5), 600
    shop = rng.integers(0, 60, n)
    a = 2 * rng.normal(size=60)[shop] + rng.normal(size=n)
    b = rng.normal(size=n) + rng.normal(size=60)[shop]
    numbers = {"a": a, "b": b, "sum": a + b, "c": a + rng.normal(size=n), "d": rng.normal(size=n)}
    full = pd.DataFrame({"shop": pd.Categorical(shop.astype(str))} | numbers)
    frame, truth = full.mask(rng.random(full.shape) < 0.15), full[list(numbers)]
    model = imputer(sample_posterior=True).set_params(random_state=5).fit(frame)
    draws = pd.concat([model.transform(frame)[list(numbers)] for _ in range(10)])
    # Of 4,500 Gaussian draws, one lies beyond six deviations with a chance of 1e-5.
    assert ((draws - truth.mean()) / truth.std()).abs().max(axis=None) < 6


def test_a_category_that_one_of_many_levels_determines_is_drawn_from_that():
    full = FULL[["a", "b", "shop"]].assign(region=[f"region {at % 5}" for at in shop])
    frame = full.assign(region=full["region"].mask(HOLES["chain"]))
    sampler = imputer(sample_posterior=True).fit(frame)
    draws = sampler.transform(full.assign(region=None))
    assert (draws["region"] == full["region"]).mean() > 0.9


def test_a_flag_for_the_gaps_of_a_category_says_nothing_of_its_levels():
    rng = np.random.default_rng(0)
    levels, is_unasked = rng.choice(4, 500, p=[0.7, 0.26, 0.03, 0.01]), np.arange(500) >= 425
    values = stats.zscore(np.c_[rng.normal(np.array([0, -1.5, 1, 2])[levels]), is_unasked])
    codes, found = np.c_[np.where(is_unasked, -1, levels), rng.integers(-1, 4, (500, 3))], []
    for width in (1, 2):
        cells = Cells(values[:, :width], np.full((500, width), np.inf))
        effects = Effects.fit(cells, codes, np.full(4, 4), np.zeros(4, bool))
        found.append(next(effects.chances(cells, codes, 0))[1])
    assert_allclose(*found, atol=0.1)

"""Wild, skewed, censored and mostly zero columns, and those that nothing predicts."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from skwlra import WLRAImputer
from skwlra._backend.clusters import Cells
from skwlra._models.tables.normal_scores import NormalScores, with_tails


def imputer(**parameters):
    return WLRAImputer(**{"random_state": 0} | parameters)


def correlated(m=400, n=6, noise=0.2, seed=0):
    rng = np.random.default_rng(seed)
    loadings = rng.normal(size=(2, n))
    return rng.normal(rng.normal(size=(m, 2)) @ (loadings / np.hypot(*loadings)), noise)


def holed(full, share=0.15):
    return np.where(np.random.default_rng(1).random(full.shape) < share, np.nan, full)


def rms(errors):
    return np.sqrt(np.mean(np.square(errors)))


@pytest.mark.parametrize(("count", "size"), [(1, 15), (40, 50), (3, 1e12)])
def test_wild_values_are_as_good_as_holes(count, size):
    X, rng = holed(full := correlated()), np.random.default_rng(2)
    cells, spoilt, without = (
        rng.choice(np.flatnonzero(X == X), count, replace=False),
        X.copy(),
        X.copy(),
    )
    spoilt.flat[cells], without.flat[cells] = (
        size * rng.uniform(1, 3, count) * (-1) ** cells,
        np.nan,
    )
    filled, ideal = (imputer().fit_transform(each) for each in (spoilt, without))
    assert_array_equal(filled.flat[cells], spoilt.flat[cells])
    assert rms((filled - full)[np.isnan(X)]) < 1.1 * rms((ideal - full)[np.isnan(X)])


@pytest.mark.parametrize("sample_posterior", [False, True])
def test_a_wild_value_in_a_served_row_is_passed_over(sample_posterior):
    full = correlated()
    rows = np.where(np.arange(6) == 5, np.nan, full[300:])
    spoilt, without = (np.where(np.arange(6) == 0, value, rows) for value in (14.0, np.nan))
    filled, ideal = (
        imputer(sample_posterior=sample_posterior).fit(full[:300]).transform(each)
        for each in (spoilt, without)
    )
    assert_allclose(filled[:, 1:], ideal[:, 1:])


def test_an_exact_relation_extrapolates_beside_skewed_columns():
    base, rng = correlated(), np.random.default_rng(0)
    pounds = rng.uniform(180, 215, 400)
    X = np.column_stack([pounds, 0.4536 * pounds, np.exp(2 * base)])
    model, row = imputer().fit(holed(X)), X[:1].copy()
    assert model.mixture_weight_ > 0.5
    row[0, :2] = 260, np.nan  # the kilograms never passed 100, as if they were percentages
    assert model.transform(row)[0, 1] == pytest.approx(0.4536 * 260, abs=1)


def test_amounts_of_many_magnitudes_are_filled_as_well_as_their_logarithms():
    X = holed(logs := 3 * correlated(n=8))
    ours, ideal = np.log(imputer().fit_transform(np.exp(X))), imputer().fit_transform(X)
    assert rms((ours - logs)[np.isnan(X)]) < 1.5 * rms((ideal - logs)[np.isnan(X)])


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("sample_posterior", [False, True])
def test_limits_on_raw_concentrations_are_as_good_as_on_logarithms(sign, sample_posterior):
    logs = 1.5 * correlated(n=8)
    limits = np.quantile(logs, 0.35, axis=0)
    X, below = holed(np.maximum(logs, limits)), holed(logs) < limits
    model = imputer(sample_posterior=sample_posterior, n_clusters=1)
    ideal, marks = model.fit_transform(X, below=below), {"below" if sign > 0 else "above": below}
    ours = np.log(sign * model.fit_transform(sign * np.exp(X), **marks))
    assert np.all((ours < limits)[below])
    for cells in (below, np.isnan(X)):
        assert rms((ours - logs)[cells]) < 1.25 * rms((ideal - logs)[cells])


@pytest.mark.parametrize("seed", range(3))
def test_a_top_coded_gamma_column_keeps_its_mean(seed):
    rng = np.random.default_rng(seed)
    full = np.column_stack([np.exp(correlated(500, 2)), rng.gamma(0.5, 1, 500)])
    limits = np.quantile(full, 0.85, axis=0)
    X, above = holed(np.minimum(full, limits)), holed(full) > limits
    filled = imputer(n_clusters=1).fit_transform(X, above=above)[:, -1]
    assert filled[np.isnan(X[:, -1])].mean() == pytest.approx(0.5, abs=0.2)
    assert filled[above[:, -1]].mean() == pytest.approx(full[above[:, -1], -1].mean(), rel=0.3)


@pytest.mark.parametrize("value", [0, -0.01])
def test_a_new_value_without_a_logarithm_counts_as_the_least_one(value):
    full = np.exp(correlated(300, 3))
    below = full < [0, 0, np.quantile(full[:, 2], 0.2)]
    model = imputer(n_clusters=1).fit(np.where(below, full[below].max(), full), below=below)
    fills = model.transform(
        [[first, np.nan, np.nan] for first in (value, full[:, 0].min(), np.nan)]
    )
    assert fills[0, 0] == value
    assert_allclose(model.transform([[-999, np.nan, np.nan]])[0, 1:], fills[2, 1:])
    assert_allclose(fills[0, 1:], fills[1, 1:])
    assert abs(np.log(fills[0, 1] / fills[2, 1])) > 1


def test_columns_that_are_mostly_zero():
    rng, base = np.random.default_rng(0), correlated(1500, 4)
    spent = np.where(base[:, 0] > 0.9, rng.lognormal(3, 0.5, 1500), 0)
    full = np.column_stack([spent, rng.poisson(0.45, 1500), base[:, 1:]])
    X = holed(full, 0.3)
    sampler, holes = imputer(sample_posterior=True).fit(X), np.isnan(X)
    draws = np.array([sampler.transform(X)[holes[:, 0], 0] for _ in range(10)])
    assert np.mean(draws == 0) == pytest.approx(np.mean(spent == 0), abs=0.06)
    filled = sampler.set_params(sample_posterior=False).transform(X)
    ours, plain = (
        np.sum(holes * (each - full) ** 2, axis=0) for each in (filled, np.nanmean(X, 0))
    )
    assert ours[0] < 0.8 * plain[0]
    assert ours[1] < 1.1 * plain[1]  # rounded to zero, it would be 1.45


def test_columns_that_nothing_predicts_get_their_mean_or_mode():
    rng = np.random.default_rng(0)
    numbers = np.column_stack([np.exp(correlated(300)), rng.standard_t(2, (300, 4))])
    labels = {f"c{at}": rng.choice(list("ab"), 300, p=[0.65, 0.35]) for at in range(4)}
    frame = pd.DataFrame(numbers).add_prefix("x").assign(**labels)
    model, hidden = imputer().set_output(transform="pandas").fit(frame), [*frame.columns[6:]]
    for name in hidden:
        fills = model.transform(frame.assign(**{name: None}))[name]
        if name in labels:
            assert (fills == "a").mean() > 0.85
        else:
            assert rms(fills - frame[name].mean()) < 0.3 * frame[name].std()


@pytest.mark.parametrize("n_rows", [36, 44])
def test_a_short_table_is_no_exception(n_rows):
    full = np.exp(2 * correlated(n_rows + 300, 4, 0.05))
    X = holed(full)[n_rows:]
    filled, linear = (imputer(n_clusters=n).fit(full[:n_rows]).transform(X) for n in ("auto", 1))
    errors = [rms(np.log(each / full[n_rows:])) for each in (filled, linear)]
    assert errors[0] < 0.7 * errors[1]


def test_shifting_and_scaling_each_short_column_changes_nothing_else():
    X = holed(correlated(14, 8) - np.arange(8), 0.3)
    has_negatives = np.nanmin(X, axis=0) < 0
    scales, shifts = 10.0 ** np.arange(-4, 4), -50.0 * np.arange(8) * has_negatives
    moved = imputer().fit_transform((X + shifts) * scales) / scales - shifts
    assert_allclose(moved, imputer().fit_transform(X), atol=1e-3)


def test_a_column_that_was_never_positive_may_be_filled_above_zero():
    x = np.random.default_rng(0).normal(size=60)
    X, row = np.column_stack([x, x - x.max() - 0.1]), [[x.max() + 1, np.nan]]
    assert imputer().fit(X).transform(row)[0, 1] == pytest.approx(0.9, abs=0.1)
    assert imputer(max_value=[np.inf, 0]).fit(X).transform(row)[0, 1] == 0


def test_a_lone_entry_in_a_small_unit_is_not_swamped():
    full = correlated(60, 8) * 10.0 ** np.arange(8)
    full[:, 0] = 0.9 * full[:, 1] / 10
    X = holed(full)
    X[:, 0], X[0, 0] = np.nan, full[0, 0]
    assert rms(imputer().fit_transform(X)[:, 0] - full[0, 0]) < 10


def test_draws_vary_where_few_rows_have_the_same_ranks_in_many_columns():
    rng = np.random.default_rng(0)
    full = rng.normal(np.outer(rng.normal(size=72), rng.normal(size=150)), 0.01)
    sampler = imputer(sample_posterior=True).fit(full[:12])
    rows = np.where(np.arange(150) < 75, full[12:], np.nan)
    draws = np.array([sampler.transform(rows) for _ in range(19)])
    held = (draws.min(axis=0) <= full[12:]) & (full[12:] <= draws.max(axis=0))
    assert 0.8 < held[:, 75:].mean() < 0.97


def test_the_means_of_short_columns_are_not_flattered_by_their_hidden_entries():
    full = correlated(8, 300, noise=0.7)
    X = holed(full, 0.2)
    blend, linear = (imputer(n_clusters=count).fit_transform(X) for count in ("auto", 1))
    assert rms(blend - full) < 1.02 * rms(linear - full)


def test_a_wild_value_is_not_believed_merely_because_its_row_is_silent():
    X = correlated()
    row = np.where(np.arange(6) == 0, 1e4, np.nan)[None]
    assert np.abs(imputer().fit(holed(X)).transform(row)[0, 1:]).max() < np.abs(X).max()


def test_draws_are_as_narrow_as_the_noise_of_closely_related_columns():
    full = correlated(120, 12, noise=0.01)
    X = holed(full, 0.1)
    drawn = imputer(sample_posterior=True).fit_transform(X)
    # A draw and the value each have the noise. Their 140 cells give the ratio to 6%.
    assert 0.75 < rms((drawn - full)[np.isnan(X)]) / (0.01 * 2**0.5) < 2


def missing_where_high(seed):
    """The first column is a power of the second, and is missing in that one's top quarter."""
    rng = np.random.default_rng(seed)
    length = rng.gamma(9, size=800)
    mass = length**3 * rng.lognormal(0, 0.1, 800)
    X, gaps = (
        np.column_stack([mass, length, rng.normal(length)]),
        length > np.quantile(length, 0.75),
    )
    X[gaps, 0] = np.nan
    return X, mass, gaps


@pytest.mark.parametrize("sign", [1, -1])
def test_a_skewed_column_is_filled_and_drawn_beyond_its_observed_values(sign):
    X, mass, gaps = missing_where_high(0)
    sampler = imputer(sample_posterior=True).fit(sign * X)
    draws = sign * np.array([sampler.transform(sign * X)[gaps, 0] for _ in range(40)])
    # Models of the raw values draw too low, so this asks for half of the true share of 0.8.
    # The 40 draws give theirs to 0.03.
    greatest = np.nanmax(X[:, 0])
    assert 0.5 < np.mean(draws > greatest) / np.mean(mass[gaps] > greatest) < 1.2
    filled = sign * imputer().fit_transform(sign * X)[gaps, 0]
    line = np.polyval(np.polyfit(X[~gaps, 1], mass[~gaps], 1), X[gaps, 1])
    assert rms(filled - mass[gaps]) < 0.7 * rms(line - mass[gaps])


def test_draws_come_from_the_models_that_suit_the_column_with_the_gaps():
    rng = np.random.default_rng(0)
    parts = rng.exponential(size=(500, 3))
    total, others = parts.sum(axis=1), np.exp(2 * correlated(500, 8, 0.1))
    gaps = rng.random(500) < 0.3
    X = np.column_stack([np.where(gaps, np.nan, total), parts, others])
    sampler = imputer(sample_posterior=True).fit(X)
    errors = [rms((sampler.transform(X)[:, 0] - total)[gaps]) for _ in range(20)]
    # Normal scores suit the other columns, and would blur this sum.
    assert np.median(errors) < 0.1 * total.std()


def test_normal_scores_count_the_gaps_in_their_ranks():
    X, mass, gaps = missing_where_high(1)
    values, bounds = np.nan_to_num(X), np.outer([-np.inf, np.inf], np.ones(3))
    cells = Cells(values, np.where(np.isnan(X), 0, np.inf))
    scores = NormalScores.of(cells, bounds, np.zeros(3, bool)).forward(cells).values[~gaps, 0]
    # Among the observed values alone, the ranks would be off by up to 0.25.
    assert_allclose(stats.norm.cdf(scores), stats.rankdata(mass)[~gaps] / 800, atol=0.03)


@pytest.mark.parametrize("quantiles", [stats.norm(3, 2), stats.lognorm(0.5, loc=-7)])
def test_a_tail_continues_its_distribution_whatever_the_greatest_value(quantiles):
    scores = np.linspace(-2, 2, 41)
    knots = np.stack([quantiles.ppf(stats.norm.cdf(scores)), scores])
    wild, bounds = knots + np.outer([1e6, 0], scores == 2), np.array([-np.inf, np.inf])
    tail, after_wild = (with_tails(each, bounds, 10**6)[:, -10:] for each in (knots, wild))
    rises = tail[0] - knots[0, -1]
    assert_allclose(rises, quantiles.ppf(stats.norm.cdf(tail[1])) - knots[0, -1], rtol=0.15)
    assert_allclose(after_wild[0] - wild[0, -1], rises)


def test_tails_stay_within_bounds_and_a_pile_has_none():
    knots = np.stack([np.arange(1.0, 6.0), np.linspace(-1, 1, 5)])
    values = with_tails(knots, np.array([0.0, 5.0]), 5)[0]
    assert 0 < values[0] < 0.1
    assert values[-1] == 5
    assert np.all(np.diff(values) > 0)


def test_each_draw_keeps_a_pile_beside_a_category():
    rng = np.random.default_rng(0)
    groups = rng.integers(30, size=900)
    ability = rng.normal(rng.normal(size=30)[groups], 0.7)
    marks = np.minimum(rng.normal(105 + 10 * ability, 5), 100)
    frame = pd.DataFrame({"marks": marks, "x": rng.normal(ability, 2), "class": groups.astype(str)})
    gaps = rng.random(900) < 0.4
    frame.loc[gaps, "marks"] = np.nan
    sampler = imputer(sample_posterior=True).fit(frame)
    draws = np.array([sampler.transform(frame)[gaps, 0] for _ in range(20)], float)
    assert draws.max() == 100
    # A draw's share differs from that of the 360 gaps with a standard error of 0.04.
    assert_allclose(np.mean(draws == 100, axis=1), np.mean(marks[gaps] == 100), atol=0.16)

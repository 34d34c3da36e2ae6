import io

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

from skwlra import RiemannianWLRA, WeightedNMF, plotting
from skwlra.plotting import plot_contributions, plot_profiles

rng = np.random.default_rng(0)
NAMES = [r"$\bad{$", "SO4", "$5 to $10", "Pb"]
DAYS = pd.date_range("2020-01-01", periods=90, name="$day$").delete(range(30, 60))
FRAME = pd.DataFrame(
    rng.normal(rng.exponential(size=(60, 2)) @ [[5, 3, 1, 0], [0, 0, 2, 1]], 0.1), DAYS, NAMES
)


@pytest.fixture(scope="module")
def model():
    plt.switch_backend("agg")
    yield WeightedNMF(2, n_init=2, random_state=0).fit(FRAME)
    plt.close("all")


def render(axes):
    np.ravel(axes)[0].figure.savefig(io.BytesIO(), format="png", dpi=30)


@pytest.mark.parametrize("shares", [None, False])
def test_profiles_are_bars_with_their_intervals(model, shares):
    resamples = model.bootstrap(FRAME, n_resamples=9)
    axes = plot_profiles(model, resamples, shares=shares, level=0.8)
    unit = 1 if shares is False else model.components_.sum(axis=0) / 100
    assert_allclose(
        [[bar.get_height() for bar in ax.patches] for ax in axes], model.components_ / unit
    )
    ends = np.array([ax.collections[0].get_segments() for ax in axes])[..., 1]
    drawn = resamples.components
    drawn = drawn if shares is False else 100 * drawn / drawn.sum(axis=1, keepdims=True)
    assert_allclose(np.moveaxis(ends, -1, 0), [drawn.min(axis=0), drawn.max(axis=0)], atol=1e-9)
    assert [label.get_text() for label in axes[-1].get_xticklabels()] == NAMES
    render(axes)


def test_spectra_are_curves(model):
    given = Figure().subplots(2)
    plot_profiles(model, x=[4, 3, 2, 1], ax=given)
    assert_allclose(given[1].lines[0].get_ydata(), model.components_[1, ::-1])


@pytest.mark.parametrize("zone", [None, "Europe/Paris"])
def test_contributions_follow_the_dates_and_break_at_a_pause(model, zone):
    axes = plot_contributions(model, FRAME.tz_localize(zone)[::-1])
    dates, values = axes[1].lines[0].get_data()
    assert np.flatnonzero(np.isnan(values)).tolist() == [30]
    assert_allclose(np.delete(values, 30), model.embedding_[:, 1])
    assert (np.delete(dates, 30) == DAYS).all()
    render(axes)


def test_rows_may_have_names(model):
    axes = plot_contributions(model, FRAME[:4].set_axis(NAMES))
    assert [label.get_text() for label in axes[-1].get_xticklabels()] == NAMES
    render(axes)


def test_the_general_plots_take_it_too(model):
    assert_allclose(plotting.plot_components(model).lines[0].get_ydata(), model.components_[0])
    for axes in (plotting.plot_fit(model, FRAME), plotting.plot_residuals(model, FRAME)):
        render(axes)
    assert len(plotting.plot_convergence(model).lines[0].get_ydata()) == model.n_iter_


def test_wrong_arguments_are_named(model):
    with pytest.raises(TypeError, match="fitted WeightedNMF"):
        plot_profiles(RiemannianWLRA())
    with pytest.raises(TypeError, match="do not split the variance"):
        plotting.plot_explained_variance(model)
    with pytest.raises(ValueError, match="bootstrap must be"):
        plot_profiles(model, FRAME)
    with pytest.raises(TypeError, match="ax must be two"):
        plot_contributions(model, FRAME, ax=Figure().subplots(3))
    with pytest.raises(ValueError, match="each of the 60 rows"):
        plot_contributions(model, FRAME, x=[1, 2])

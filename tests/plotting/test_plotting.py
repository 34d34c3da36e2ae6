import io
import subprocess
import sys
import tracemalloc
from types import SimpleNamespace

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import coo_array
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import Pipeline

from skwlra import (
    BayesianWLRA,
    ImplicitWLRA,
    RiemannianWLRA,
    RiemannianWLRACV,
    WeightedNMF,
    WeightsFromColumns,
    plotting,
)
from skwlra.plotting import (
    plot_components,
    plot_convergence,
    plot_explained_variance,
    plot_fit,
    plot_validation_curve,
)

rng = np.random.default_rng(0)
FULL = rng.normal(rng.normal(size=(60, 2)) @ rng.normal(size=(2, 6)), 0.2) + np.arange(6)
X = np.where(rng.random(FULL.shape) < 0.15, np.nan, FULL)
W = rng.uniform(1, 9, X.shape)
NAMES = [r"$\bad{$", "_private", r"a\$b", "$5 to $10", "50%", "x^2"]
OF_SOURCES = ("plot_profiles", "plot_contributions")
PLOTS = [getattr(plotting, name) for name in plotting.__all__ if name not in OF_SOURCES]
PANELS = {plot_fit: 3, plotting.plot_residuals: 2}


@pytest.fixture(autouse=True)
def _no_windows():
    plt.switch_backend("agg")
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def search():
    model = RiemannianWLRACV([1, 2, 3], lam=[0, 0.01, 1], cv=2, random_state=0)
    return model.fit(X)


def fitted(data=X, weights=None, **settings):
    settings = {"n_components": 2, "lam": 0.01, "random_state": 0} | settings
    return RiemannianWLRA(**settings).fit(data, weights=weights)


def grid(parameters, **options):
    return GridSearchCV(RiemannianWLRA(lam=0.01, random_state=0), parameters, cv=2, **options)


def call(plot, model, **options):
    takes_rows = plot in PANELS or plot.__name__ == "plot_scores"
    return plot(model, X, **options) if takes_rows else plot(model, **options)


def lines(ax):
    return {line.get_label(): line for line in ax.lines if not line.get_label().startswith("_")}


def images(axes):
    return [panel.images[0].get_array().filled(np.nan) for panel in axes]


def render(ax):
    ax.figure.savefig(io.BytesIO(), format="png", dpi=30)


def history(**columns):
    return SimpleNamespace(history_={name: np.array(column) for name, column in columns.items()})


def test_importing_leaves_matplotlib_alone():
    code = "import sys, skwlra, skwlra.plotting; assert 'matplotlib' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("plot", PLOTS)
class TestEveryPlot:
    def test_says_that_matplotlib_is_missing(self, plot, search, monkeypatch):
        with monkeypatch.context() as patch:
            patch.setitem(sys.modules, "matplotlib", None)
            with pytest.raises(ImportError, match="pip install matplotlib"):
                call(plot, search)

    def test_draws_on_the_given_axes_and_nowhere_else(self, plot, search):
        settings = dict(matplotlib.rcParams)
        given = Figure().subplots(1, PANELS.get(plot, 1))
        assert call(plot, search, ax=given) is given
        assert all(panel.has_data() for panel in np.ravel(given))
        assert plt.get_fignums() == []
        assert dict(matplotlib.rcParams) == settings

    def test_makes_one_new_figure(self, plot, search, monkeypatch):
        monkeypatch.setattr(plt, "show", pytest.fail)
        current = plt.gca()
        render(np.ravel(call(plot, search))[0])
        assert len(plt.get_fignums()) == 2
        assert not current.has_data()

    def test_refuses_other_models_and_axes(self, plot, search):
        with pytest.raises(NotFittedError):
            call(plot, RiemannianWLRACV())
        for wrong in (PCA().fit(FULL), RiemannianWLRACV, X, None):
            with pytest.raises(TypeError, match="model must be a fitted"):
                call(plot, wrong)
        with pytest.raises(TypeError, match="ax must be"):
            call(plot, search, ax=Figure().subplots(1, 4))
        assert plt.get_fignums() == []


@pytest.mark.parametrize("quantity", ["objective", "gradient_norm"])
@pytest.mark.parametrize("x", ["passes", "seconds"])
def test_convergence_shows_each_pass_in_its_stage(quantity, x):
    model = fitted(batch_size=8)
    table = pd.DataFrame(model.history_).assign(passes=np.arange(model.n_iter_) + 1)
    drawn = lines(plot_convergence(model, quantity=quantity, x=x))
    assert list(drawn) == list(table.stage.unique())
    assert len({line.get_color() for line in drawn.values()}) == len(drawn) > 1
    for stage, rows in table.groupby("stage"):
        points = drawn[stage].get_xydata()
        assert_array_equal(points[~np.isnan(points[:, 1])], rows[[x, quantity]])


def test_convergence_reads_a_bayesian_history():
    model = history(elbo=[-900, -20, 3], n_active_components=[5, 3, 2], seconds=[0.1, 0.2, 0.4])
    ax = plot_convergence(model)
    assert ax.lines[0].get_xydata().tolist() == [[1, -900], [2, -20], [3, 3]]
    assert (ax.get_yscale(), ax.get_legend()) == ("linear", None)
    ax = plot_convergence(model, quantity="n_active_components", x="seconds")
    assert ax.lines[0].get_xydata().tolist() == [[0.1, 5], [0.2, 3], [0.4, 2]]
    with pytest.raises(ValueError, match="'elbo', 'n_active_components', got 'objective'"):
        plot_convergence(model, quantity="objective")
    with pytest.raises(ValueError, match="x must be one of 'passes', 'seconds'"):
        plot_convergence(model, x="time")


def test_convergence_marks_the_few_steps_of_partial_fit():
    model = RiemannianWLRA(random_state=0).partial_fit(X[:40]).partial_fit(X[40:])
    [line] = lines(plot_convergence(model, quantity="gradient_norm")).values()
    assert line.get_xdata().tolist() == [1, 2, 3, 4]
    assert line.get_ydata()[-1] == model.gradient_norm_
    assert line.get_marker() == "o"


@pytest.mark.parametrize(
    ("values", "scale"),
    [([0.0], "linear"), ([3, 2], "linear"), ([1, 1e-9], "log"), ([1, 1e-30, 0], "symlog")],
)
def test_convergence_keeps_every_objective_in_view(values, scale):
    ax = plot_convergence(history(objective=values))
    render(ax)
    low, high = ax.get_ylim()
    assert ax.get_yscale() == scale
    assert low < min(values) <= max(values) < high


def test_validation_curve_has_a_line_for_each_rank(search):
    table = pd.DataFrame(search.cv_results_).sort_values("param_lam")
    table["rmse"] = np.sqrt(-(table.split0_test_score + table.split1_test_score) / 2)
    ax = plot_validation_curve(search)
    *curves, star = lines(ax).values()
    assert [curve.get_label() for curve in curves] == ["1", "2", "3"]
    for curve, (_, rows) in zip(curves, table.groupby("param_n_components"), strict=True):
        assert_allclose(curve.get_xydata(), rows[["param_lam", "rmse"]])
    assert_allclose(star.get_xydata(), [[search.lam_, table.rmse[search.best_index_]]])
    assert f"rank {search.n_components_}," in star.get_label()
    assert ax.get_xscale() == "symlog"
    assert ax.get_xlim()[0] < 0 == ax.get_xticks()[0]


def test_validation_curve_of_a_grid_holds_other_parameters_at_their_best():
    search = grid({"n_components": [1, 2], "lam": [1, 0.01], "center": [None, "columns"]}).fit(X)
    ax = plot_validation_curve(search)
    assert (ax.get_xscale(), search.best_params_["center"]) == ("log", "columns")
    for rank in (1, 2):
        models = [RiemannianWLRA(rank, lam=lam, random_state=0) for lam in (0.01, 1)]
        errors = [(-cross_val_score(model, X, cv=2).mean()) ** 0.5 for model in models]
        assert_allclose(lines(ax)[str(rank)].get_xydata().T, [[0.01, 1], errors])
    star = [search.best_params_["lam"], (-search.best_score_) ** 0.5]
    assert_allclose(ax.lines[-1].get_xydata(), [star])


@pytest.mark.parametrize(
    "model",
    [
        RiemannianWLRACV([2, 1], lam=0, cv=1, random_state=0),
        grid({"n_components": [1, 2]}, refit=False),
        grid({"n_components": [1, 2], "lam": ["auto"]}),
    ],
)
def test_validation_curve_of_one_lam_runs_over_ranks(model):
    ax = plot_validation_curve(model.fit(X))
    assert ax.get_xlabel() == "rank"
    errors = np.sqrt(-model.cv_results_["mean_test_score"])
    assert_allclose(ax.lines[0].get_xydata().T, [[1, 2], errors])
    assert_allclose(ax.lines[1].get_xydata(), [[2, errors[1]]])


def test_validation_curve_does_not_call_another_score_an_error():
    pipeline = Pipeline([("wlra", RiemannianWLRA(random_state=0)), ("ridge", Ridge())])
    search = GridSearchCV(pipeline, {"wlra__lam": [0.01, 1]}, cv=2).fit(X, FULL[:, 0])
    ax = plot_validation_curve(search)
    assert ax.get_ylabel() == "held-out score"
    assert_allclose(lines(ax)["2"].get_ydata(), search.cv_results_["mean_test_score"])


@pytest.mark.parametrize(
    ("model", "data", "message"),
    [
        (RiemannianWLRACV(), [[1.0, np.nan], [np.nan, 2.0]], "cv_results_ is empty"),
        (grid({"center": [None, "columns"]}), X, "must vary n_components or lam"),
        (grid({"lam": ["auto", 1]}), X, 'lam="auto" has no place'),
        (GridSearchCV(PCA(), {"n_components": [1, 2]}), FULL, "exactly one skwlra model"),
    ],
)
def test_validation_curve_refuses_what_it_cannot_draw(model, data, message):
    model.fit(data)
    with pytest.raises(ValueError, match=message):
        plot_validation_curve(model)
    assert plt.get_fignums() == []


def test_components_and_their_shares_are_those_of_pca():
    model, pca = fitted(FULL, lam=0, tol=1e-12), PCA(2).fit(FULL)
    shares = pca.explained_variance_ratio_
    drawn = lines(plot_components(model, x=[60, 50, 40, 30, 20, 10]))
    assert list(drawn) == [f"0 ({shares[0]:.1%})", f"1 ({shares[1]:.1%})"]
    for line, component in zip(drawn.values(), pca.components_, strict=True):
        assert_allclose(line.get_xydata().T, [range(10, 70, 10), component[::-1]], atol=1e-5)
    ax = plot_explained_variance(model)
    assert_allclose([bar.get_height() for bar in ax.patches], shares, rtol=1e-5)
    assert_allclose(ax.lines[0].get_ydata(), [shares[0], shares.sum()], rtol=1e-5)


def test_removed_components_are_drawn_only_on_request():
    model = fitted(FULL, n_components=4, lam=5, penalty="nuclear")
    assert [label[0] for label in lines(plot_components(model))] == ["0", "1"]
    assert [label[0] for label in lines(plot_components(model, components=[3, 0]))] == ["3", "0"]
    with pytest.raises(ValueError, match="Every component has a singular value of zero"):
        plot_components(fitted(FULL, lam=1e4, penalty="nuclear"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"components": 2}, "list of positions"),
        ({"components": []}, "from 0 to 1"),
        ({"components": [2]}, "from 0 to 1"),
        ({"components": [-1]}, "at least 0"),
        ({"components": [True, False]}, "integer"),
        ({"x": [1, 2]}, "each of the 6 features"),
    ],
)
def test_components_refuses_bad_choices(options, message):
    with pytest.raises(ValueError, match=message):
        plot_components(fitted(), **options)


def test_names_are_drawn_literally():
    frame = pd.DataFrame(X, columns=NAMES)
    model = fitted(frame)
    for ax in plot_components(model), plot_components(fitted(), x=NAMES), *plot_fit(model, frame):
        render(ax)  # mathtext would refuse the first name
        assert [label.get_text() for label in ax.get_xticklabels()] == NAMES
        assert not any(label.get_parse_math() for label in ax.get_xticklabels())


def as_sparse(array):
    observed = ~np.isnan(X)
    return coo_array((array[observed], np.nonzero(observed)), shape=X.shape)


@pytest.mark.parametrize("center", ["columns", "both"])
@pytest.mark.parametrize("convert", [np.asarray, pd.DataFrame, pl.DataFrame, as_sparse])
def test_fit_shows_data_fit_and_weighted_residual(center, convert):
    weights = W * 1e12  # stored in another unit
    model = fitted(convert(X), convert(weights), center=center).set_output(transform="pandas")
    axes = plot_fit(model, convert(X), weights=convert(weights))
    expected = model.predict_entries(*np.indices(X.shape))
    data, fit, residual = images(axes)
    assert_array_equal(data, X)
    assert_allclose(fit, expected, atol=1e-6)
    assert_allclose(residual, np.sqrt(weights) * (X - expected), atol=1)
    assert axes[0].images[0].get_clim() == axes[1].images[0].get_clim()
    assert sum(axes[2].images[0].get_clim()) == 0


@pytest.mark.parametrize(
    "model",
    [
        RiemannianWLRA(2, whiten=True),
        RiemannianWLRA(2, loss="poisson", center="both"),
        RiemannianWLRA(2, loss="logistic"),
        BayesianWLRA(loss="poisson"),
        WeightedNMF(2),
        ImplicitWLRA(2),
    ],
    ids=repr,
)
def test_the_fit_is_in_the_units_of_the_data(model):
    rng = np.random.default_rng(0)
    counts = rng.poisson(np.exp(np.outer(rng.normal(size=40), rng.normal(0, 0.7, 8))))
    data = 1.0 * (counts > 0 if getattr(model, "loss", None) == "logistic" else counts)
    expected = model.inverse_transform(model.set_params(random_state=0).fit(data).transform(data))
    assert_allclose(images(plot_fit(model, data))[1], expected, atol=1e-6)


def test_a_limit_has_a_residual_only_where_the_fit_breaks_it():
    below, above = np.quantile(FULL, 0.2) > FULL, np.quantile(FULL, 0.8) < FULL
    data, limits = FULL.clip(*np.quantile(FULL, [0.2, 0.8])), {"below": below, "above": above}
    model = BayesianWLRA(random_state=0).fit(data, **limits)
    _, fit, residual = images(plot_fit(model, data, **limits))
    assert_allclose(fit, model.inverse_transform(model.transform(data, **limits)))
    kept = (below & (fit < data)) | (above & (fit > data))
    assert kept.mean() > 0.2
    assert_allclose(residual, np.where(kept, 0, data - fit))


@pytest.mark.parametrize("scale", ["std", "weights"])
def test_fit_does_not_depend_on_the_units_of_scaled_columns(scale):
    def drawn(units):
        weights = W / units**2 if scale == "weights" else W
        model = fitted(X * units, weights, scale=scale, tol=1e-12)
        data, fit, residual = images(plot_fit(model, X * units, weights=weights))
        return data / np.nanstd(data), fit / np.nanstd(data), residual

    assert_allclose(drawn(10.0 ** np.arange(-2, 4)), drawn(np.ones(6)), atol=1e-3)


def test_fit_greys_out_cells_without_weight_and_resists_outliers():
    data, weights = FULL.copy(), W.copy()
    data[0, 0], weights[0, 0], weights[1, 1] = 1e6, 1e-16, 0
    axes = plot_fit(fitted(data, weights), data, weights=weights)
    assert np.argwhere(np.isnan(images(axes)[0])).tolist() == [[1, 1]]
    assert axes[0].images[0].get_clim()[1] <= FULL.max()
    assert_allclose(axes[0].images[0].cmap(np.nan), (0.6, 0.6, 0.6, 1))


def test_fit_of_constant_data_has_one_colour_scale():
    data = np.full((5, 3), 7.0)
    axes = plot_fit(fitted(data), data)
    render(axes[0])
    low, high = axes[0].images[0].get_clim()
    assert low < 7 < high
    assert axes[1].images[0].get_clim() == (low, high)


def test_fit_shows_the_fullest_part_of_a_huge_sparse_matrix():
    rng = np.random.default_rng(1)
    block = rng.normal(np.outer(rng.normal(size=250), rng.normal(size=250)), 0.1)
    rows, columns = 80 * np.arange(250) + 3, 60 * np.arange(250) + 7
    cells = np.append(np.repeat(rows, 250), [0, 1]), np.append(np.tile(columns, 250), [0, 7])
    huge = coo_array((np.append(block, [1, 2]), cells), shape=(20_000, 15_000))
    model = fitted(huge, n_components=1)
    tracemalloc.start()
    try:
        axes = plot_fit(model, huge)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 1e8  # the dense matrix would take 2.4e9 bytes
    assert_array_equal(images(axes)[0], block)
    assert_allclose(images(axes)[1], model.predict_entries(rows[:, None], columns), atol=1e-6)
    assert axes[0].get_ylabel() == "row (the 250 fullest of 20,000)"
    assert axes[0].get_xlabel() == "column (the 250 fullest of 15,000)"
    assert axes[0].yaxis.get_major_formatter()(50) == str(rows[50])


def test_fit_spaces_the_rows_of_a_tall_dense_matrix_evenly():
    tall = np.resize(X, (249 * 700 + 1, 6))
    axes = plot_fit(fitted(), tall)
    assert_array_equal(images(axes)[0], tall[::700])
    assert axes[0].get_ylabel() == "row (250 evenly spaced of 174,301)"


def test_fit_refuses_other_columns():
    with pytest.raises(ValueError, match="X has 5 features"):
        plot_fit(fitted(), X[:, :5])
    assert plt.get_fignums() == []


def test_validation_curve_calls_a_deviance_by_its_name():
    counts = np.random.default_rng(0).poisson(3, (30, 6))
    search = RiemannianWLRACV([1], lam=[0.1, 1], loss="poisson", random_state=0).fit(counts)
    assert "deviance" in plot_validation_curve(search).get_ylabel()
    by_grid = grid({"lam": [0.1, 1], "loss": ["poisson"]}).fit(counts)
    assert "deviance" in plot_validation_curve(by_grid).get_ylabel()


def test_validation_curve_draws_a_ranking_score_as_it_is():
    clicks = np.random.default_rng(0).poisson(0.5, (40, 20))
    search = GridSearchCV(ImplicitWLRA(lam=1, random_state=0), {"n_components": [1, 2]}, cv=2)
    ax = plot_validation_curve(search.fit(clicks))
    assert ax.get_ylabel() == "held-out score"
    assert_allclose(ax.lines[0].get_ydata(), search.cv_results_["mean_test_score"])


def test_validation_curve_of_a_wrapped_model_without_lam():
    model = WeightsFromColumns(BayesianWLRA(random_state=0))
    search = GridSearchCV(model, {"estimator__n_components": [1, 2]}, cv=2)
    ax = plot_validation_curve(search.fit(np.hstack([X, np.ones(X.shape)])))
    assert (ax.get_ylabel(), ax.lines[1].get_label()) == ("held-out RMSE", "chosen: rank 2")
    assert_allclose(ax.lines[0].get_ydata() ** 2, -search.cv_results_["mean_test_score"])

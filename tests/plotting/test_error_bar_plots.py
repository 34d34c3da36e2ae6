import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose

from skwlra import RiemannianWLRA
from skwlra.plotting import plot_components, plot_scores
from tests.helpers import planted

X, W = planted((40, 8), 3)


@pytest.fixture(scope="module")
def model():
    plt.switch_backend("agg")
    yield RiemannianWLRA(3, random_state=0).set_output(transform="pandas").fit(X, weights=W)
    plt.close("all")


@pytest.mark.parametrize("stack", [False, True])
def test_bands_are_the_intervals(model, stack):
    resamples = model.bootstrap(X, weights=W, n_resamples=9)
    ax = plot_components(
        model, resamples, x=-np.arange(8), components=[2, 0], level=0.5, stack=stack
    )
    for band, line, at in zip(ax.collections, ax.lines[:2], [2, 0], strict=True):
        x, y = band.get_paths()[0].vertices.T
        zero = line.get_ydata()[-1] - model.components_[at, 0]
        ends = [(y[x == -j].min(), y[x == -j].max()) for j in range(8)]
        assert_allclose(np.transpose(ends) - zero, np.array(resamples.interval(0.5))[:, at])


@pytest.mark.parametrize("components", [None, [2, 1], [1]])
def test_bars_are_the_intervals(model, components):
    ax = plot_scores(model, X, weights=W, components=components, level=0.95)
    scores, std = map(np.asarray, model.transform(X, weights=W, return_std=True))
    chosen = components or [0, 1]
    for bars, at, axis in zip(ax.collections, chosen, [0, 1][-len(chosen) :], strict=True):
        expected = scores[:, [at]] + 1.959964 * std[:, [at]] * [-1, 1]
        assert_allclose(np.array(bars.get_segments())[..., axis], expected, atol=1e-6)


def test_bad_input_leaves_no_figure(model):
    before = plt.get_fignums()
    for options in [{"components": c} for c in ([], [3], [0, 1, 2], 1)] + [{"level": 1}]:
        with pytest.raises(ValueError, match=f"{next(iter(options))} must"):
            plot_scores(model, X, weights=W, **options)
    with pytest.raises(ValueError, match="bootstrap must be"):
        plot_components(model, np.arange(8))
    assert plt.get_fignums() == before

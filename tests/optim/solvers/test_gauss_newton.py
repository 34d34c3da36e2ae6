"""The Gauss-Newton polish, the policy that picks it, and the further starts of n_init."""

import copy
import itertools
import tracemalloc

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import estimator_checks_generator

from skwlra import RiemannianWLRA
from tests.base.test_degenerate_data import assert_sound
from tests.helpers import (
    CENTERS,
    assert_close,
    assert_same_fit,
    dense_objective,
    each_center,
    each_dtype,
    each_penalty,
    each_scale,
    each_shape,
    fitted_matrix,
    planted,
    wlra,
)
from tests.inputs import DEGENERATE

NEWTON = {"polish": "gauss-newton"}
UNPENALISED = {"lam": 0, "center": None, "tol": 1e-10}
BAND_NOISE = 1e-3

may_not_converge = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
each_turn = pytest.mark.parametrize("turn", [np.asarray, np.transpose], ids=["tall", "wide"])


@pytest.fixture
def spectral_first_start(monkeypatch):
    """A plain one, which leaves the later stages something to do."""
    monkeypatch.setattr("skwlra._models.riemannian.starter._needs_continuation", lambda *_: False)


def passes(model, stage):
    return np.count_nonzero(model.history_["stage"] == stage)


def banded(seed, shape=(60, 24), width=7):
    """Components of sizes 1, 0.1 and 0.01, seen on a band, like points tracked through a video."""
    rng = np.random.default_rng(seed)
    m, n = shape
    X = (rng.normal(size=(m, 3)) * np.logspace(0, -2, 3)) @ rng.normal(size=(3, n))
    X += BAND_NOISE * rng.normal(size=shape)
    position = np.arange(n) - (np.arange(m) * (n - width + 1) // m)[:, None]
    return np.where((position >= 0) & (position < width), X, np.nan)


@pytest.mark.sampled
@each_shape
@each_penalty
@each_center
@each_scale
def test_it_finds_the_optimum_of_lbfgs(shape, penalty, center, scale):
    X, W = planted(shape)
    lam = 8 if penalty == "nuclear" else 0.05
    options = {"penalty": penalty, "center": center, "scale": scale, "lam": lam, "tol": 1e-9}
    expected = wlra(polish="lbfgs", **options).fit(X, weights=W)
    assert passes(expected, "gauss-newton") == 0
    for dtype in np.float64, np.float32:
        model = wlra(**NEWTON, **options).fit(X.astype(dtype), weights=W)
        assert passes(model, "gauss-newton") > 0
        assert passes(model, "lbfgs") == 0
        assert model.components_.dtype == dtype
        assert model.objective_ == pytest.approx(expected.objective_, rel=1e-5)
        assert_close(fitted_matrix(model), fitted_matrix(expected), 3e-4)


@each_shape
@each_center
@pytest.mark.parametrize("lam", [0, 0.01])
def test_small_residuals_take_few_iterations(shape, center, lam):
    """A wrong matrix would still descend to the optimum, only slowly."""
    X, W = planted(shape, noise=0.01)
    model = wlra(2 if center else 3, lam=lam, center=center, tol=1e-10, **NEWTON).fit(X, weights=W)
    assert 1 <= passes(model, "gauss-newton") <= (12 if center == "both" else 7)


@each_shape
@each_center
def test_a_large_penalty_takes_few_iterations(shape, center):
    X, W = planted(shape, missing=0.05)
    model = wlra(lam=0.3, center=center, tol=1e-10, **NEWTON).fit(X, weights=W)
    assert 1 <= passes(model, "gauss-newton") <= 20


@each_center
def test_a_step_in_small_pieces_is_the_same_step(center, monkeypatch):
    X, W = planted()
    whole = wlra(center=center, tol=1e-10, **NEWTON).fit(X, weights=W)
    monkeypatch.setattr("skwlra._optim.solvers.gauss_newton._PANEL_SIZE", 200)
    monkeypatch.setattr("skwlra._optim.solvers.gauss_newton._CALL_WORK", 5000)
    monkeypatch.setattr("skwlra._optim.solvers.strips.HEIGHT", 6)
    pieces = wlra(center=center, tol=1e-10, **NEWTON).fit(X, weights=W)
    assert_close(pieces.history_["objective"], whole.history_["objective"], 1e-9)


def test_a_rejected_step_is_not_taken():
    history = wlra(3, **UNPENALISED, **NEWTON).fit(banded(0)).history_
    changes = np.diff(np.log(history["objective"][history["stage"] == "gauss-newton"]))
    assert (changes == 0).any()
    assert changes.max() < 1e-9


@each_turn
@pytest.mark.usefixtures("spectral_first_start")
def test_auto_finishes_a_banded_problem_that_lbfgs_does_not(turn):
    for seed in 1, 3, 4:  # in some others the first start lies in the wrong valley
        X = turn(banded(seed, width=11))
        with pytest.warns(ConvergenceWarning):
            slow = wlra(3, polish="lbfgs", max_iter=150, **UNPENALISED).fit(X)
        model = wlra(3, max_iter=150, **UNPENALISED).fit(X)
        stages = [stage for stage, _ in itertools.groupby(model.history_["stage"])]
        assert stages[-2:] == ["lbfgs", "gauss-newton"]
        assert dense_objective(model, X) < min(BAND_NOISE**2, slow.objective_)


@each_shape
@each_penalty
@each_center
@pytest.mark.parametrize("lam", [0, 0.5])
def test_auto_stays_with_lbfgs_on_easy_problems(shape, penalty, center, lam):
    X, W = planted(shape)
    options = {"penalty": penalty, "center": center, "lam": lam}
    model = wlra(**options).fit(X, weights=W)
    assert passes(model, "gauss-newton") == 0
    assert_same_fit(model, wlra(polish="lbfgs", **options).fit(X, weights=W))


@pytest.mark.parametrize(
    ("shape", "options"),
    [((60, 24), {"penalty": "nuclear", "lam": 1e-6}), ((1400, 1350), {})],
    ids=["nuclear", "large"],
)
def test_auto_stays_with_a_slow_lbfgs_where_gauss_newton_would_not_pay(shape, options):
    with pytest.warns(ConvergenceWarning):
        model = wlra(3, max_iter=60, **UNPENALISED | options).fit(banded(0, shape))
    assert model.history_["stage"][-1] == "lbfgs"


@each_turn
def test_too_many_unknowns_are_refused_before_any_work(turn, capsys):
    X = turn(planted((200, 160))[0])
    model = wlra(**NEWTON).fit(X)
    earlier = copy.deepcopy(model)
    model.set_params(n_components=120, center=None, lam="auto", verbose=1)
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=r'19200 × 19200 \(2.9 GB\).*Use polish="auto"'):
            model.fit(X)
        assert tracemalloc.get_traced_memory()[1] < 5e7
    finally:
        tracemalloc.stop()
    assert "choosing lam" not in capsys.readouterr().err
    assert_same_fit(model, earlier)


@each_turn
def test_the_unknowns_are_those_of_the_shorter_side(turn):
    assert passes(wlra(tol=1e-10, **NEWTON).fit(turn(planted((9000, 6))[0])), "gauss-newton") > 0


@pytest.mark.sampled
@may_not_converge
@pytest.mark.parametrize("case", DEGENERATE)
@each_penalty
@pytest.mark.parametrize("options", [NEWTON, {"n_init": 3}], ids=str)
def test_degenerate_data_gives_a_sound_fit(case, penalty, options):
    # Each lam meets each center, and the other settings take turns.
    variants = list(itertools.product([(12, 5), (5, 12)], [None, "std", "weights"]))
    first = list(DEGENERATE).index(case)
    for turn, (lam, center) in enumerate(itertools.product([0, 0.3, 1e300], CENTERS), first):
        shape, scale = variants[turn % len(variants)]
        X, rank = DEGENERATE[case](planted(shape, missing=0.1)[0])
        X = X.astype([np.float64, np.float32][turn % 2])
        model = wlra(rank, lam=lam, penalty=penalty, center=center, scale=scale, max_iter=15)
        assert_sound(model.set_params(**options).fit(X), X)


@each_shape
@each_center
@pytest.mark.parametrize("n_init", [1, 2])
def test_it_polishes_the_entrywise_solver(shape, center, n_init):
    X, W = planted(shape)
    options = {"center": center, "tol": 1e-9}
    model = wlra(solver="entrywise", max_iter=100, n_init=n_init, **NEWTON, **options)
    model.fit(X, weights=W)
    assert (model.history_["stage"][0], model.history_["stage"][-1]) == (
        "entrywise",
        "gauss-newton",
    )
    assert_close(fitted_matrix(model), fitted_matrix(wlra(**options).fit(X, weights=W)), 3e-4)


@pytest.mark.thorough
@each_dtype
def test_further_starts_leave_the_local_minimum_of_the_first(dtype):
    ratios = []
    for rng in map(np.random.default_rng, range(12)):
        X, W = rng.normal(size=(8, 8)).astype(dtype), rng.lognormal(0, 3, (8, 8))
        one, many = (wlra(1, n_init=n, lam=1e-3, center=None).fit(X, weights=W) for n in (1, 4))
        ratios.append(dense_objective(many, X, W) / dense_objective(one, X, W))
    assert min(ratios) < 0.9
    assert max(ratios) < 1.001


@pytest.mark.thorough
@may_not_converge
@pytest.mark.usefixtures("spectral_first_start")
def test_further_starts_reach_the_noise_on_a_narrow_band():
    """Random starts without the path of penalties seldom do."""
    reached = {1: 0, 3: 0}
    for seed, n_init in itertools.product(range(8), reached):
        X = banded(seed, width=9)
        model = wlra(3, n_init=n_init, max_iter=60, **UNPENALISED).fit(X)
        reached[n_init] += dense_objective(model, X) < BAND_NOISE**2
    assert reached[3] >= max(6, reached[1] + 1)


@each_turn
@pytest.mark.parametrize("options", [NEWTON, {"n_init": 3}], ids=str)
def test_the_result_does_not_depend_on_n_jobs(turn, options):
    X, W = map(turn, planted((1500, 60)))  # large enough to be cut into several blocks
    serial, threaded = (wlra(n_jobs=n, tol=1e-9, **options).fit(X, weights=W) for n in (1, 3))
    assert_same_fit(threaded, serial)


@pytest.mark.parametrize(
    ("estimator", "check"),
    [
        pytest.param(estimator, check, id=check.func.__name__)
        for estimator, check in estimator_checks_generator(RiemannianWLRA(lam=0.1, **NEWTON))
    ],
)
def test_estimator_checks(estimator, check):
    check(estimator)

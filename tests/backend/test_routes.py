"""Which inputs take the kernels and which their twins, and that both give the same answers."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.sparse import csr_array

import skwlra
from skwlra._backend.clusters import Cells, Clusters
from skwlra._backend.gaussians import pack
from skwlra._backend.light import keep_best, sum_discounts, unpack_blocks
from skwlra._backend.nonnegative import solve_nonnegative
from skwlra._data.input import read_entries
from skwlra._data.kernels import append_to_columns, dense_column_sums, link_columns
from skwlra._data.opening import open_source
from skwlra._data.scaling import CAP
from skwlra._data.twins import read_rows
from skwlra._utils.route import route, twinned
from tests.backend.cases import by_both_routes, each_weighting, make_case
from tests.data.dask.arrays import lazy
from tests.helpers import assert_close, each_dtype, planted

ESTIMATORS = (
    "RiemannianWLRA",
    "RiemannianWLRACV",
    "BayesianWLRA",
    "WLRAImputer",
    "ImplicitWLRA",
    "WeightedNMF",
)
FIRST_FITS = f"""
import numpy as np
from numba.core.event import install_recorder
import skwlra

rng = np.random.default_rng(0)
X = rng.random((100, 2)) @ rng.random((2, 8)) + rng.random((100, 8)) / 10
X[rng.random(X.shape) < 0.2] = np.nan
with install_recorder("numba:compile") as compiled:
    for name in {ESTIMATORS}:
        getattr(skwlra, name)(random_state=0).fit_transform(X)
        model = getattr(skwlra, name)(random_state=0)
        model.fit_transform(X.astype(np.float32), weights=rng.uniform(1, 2, X.shape))
    skwlra.WeightedNMF(loss="poisson", n_init=1, random_state=0).fit(X).score(X)
assert not compiled.buffer, compiled.buffer[0][1].data
"""
needs_the_limit = pytest.mark.skipif("config.getoption('--kernels')", reason="no input is small")


@twinned(lambda _=None: True)
def takes_twins(_=None):
    return False


def opened(X, n_jobs=None):
    return open_source(X, None, n_jobs, usual_weight=None, estimator=None)


def assert_routes_agree(function, tolerance):
    for of_kernels, of_twins in zip(*by_both_routes(function), strict=True):
        assert np.asarray(of_kernels).dtype == np.asarray(of_twins).dtype
        assert_close(of_twins, of_kernels, tolerance)


def test_the_first_fits_of_a_small_table_compile_nothing(tmp_path):
    result = subprocess.run(
        [sys.executable, "-c", FIRST_FITS],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)},
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 0, result.stderr


@needs_the_limit
@pytest.mark.parametrize(
    ("shape", "expected"), [((125, 8), True), ((126, 8), False), ((1, 32), True), ((1, 33), False)]
)
def test_the_shape_decides_on_every_thread_until_the_input_is_closed(shape, expected):
    with opened(np.ones(shape), n_jobs=2) as source:
        assert takes_twins() == expected
        assert list(source.threads.map(takes_twins, range(3))) == [expected] * 3
    assert not takes_twins()


def test_large_input_keeps_the_kernels_within_and_around_small_input():
    small, large = np.ones((5, 5)), np.ones((500, 5))
    for outer, inner in (small, large), (large, small):
        with opened(outer), opened(inner):
            assert not takes_twins()


def test_small_chunks_of_dask_keep_the_kernels():
    with opened(lazy(np.ones((20, 5)), (5, -1))) as source:
        assert not takes_twins()
        assert not any(source.map(takes_twins))


@needs_the_limit
@each_dtype
@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("RiemannianWLRA", {"n_components": 2, "center": "both"}),
        ("RiemannianWLRA", {"n_components": 2, "lam": 0.0, "polish": "gauss-newton"}),
        ("RiemannianWLRA", {"n_components": 2, "lam": 0.1, "loss": "huber"}),
        ("BayesianWLRA", {}),
        ("WLRAImputer", {"n_clusters": 2}),
        ("ImplicitWLRA", {"n_components": 3, "lam": 0.5}),
        ("WeightedNMF", {"n_components": 2}),
    ],
)
def test_whole_fits_agree(name, parameters, dtype):
    X, W = planted(missing=0.6 if name == "ImplicitWLRA" else 0.2)
    X = (X - np.nanmin(X) + 1).astype(dtype)

    def fit():
        return [getattr(skwlra, name)(random_state=0, **parameters).fit_transform(X, weights=W)]

    # ImplicitWLRA works in float32, where rounding can move the pass at which a descent stops.
    single = dtype is np.float32 or name == "ImplicitWLRA"
    assert_routes_agree(fit, 1e-3 if single else 1e-8)


@each_dtype
@pytest.mark.parametrize("decades", [0, 6, 12])
@pytest.mark.parametrize("ridge", [0.0, 1e-8, 0.1])
def test_rows_agree_under_steep_and_capped_weights(ridge, decades, dtype):
    case = make_case([*range(13)] * 3, 12, 4, dtype, ridge=ridge)
    factors = 10 ** np.random.default_rng(0).uniform(-decades, 0, case.entries.size)
    case = replace(case, entries=replace(case.entries, weights=case.entries.weights * factors))
    case.scaling[::3, CAP] = 0.5
    wide = replace(case, entries=replace(case.entries, values=case.entries.values.astype(float)))
    of_kernels, of_twins = by_both_routes(case.regression.solve, case.block)
    for actual, wanted in zip(of_twins, wide.regression.solve(wide.block), strict=True):
        assert_close(actual, wanted, 1e-9 + np.finfo(dtype).eps)
    # In float32 the kernels are as precise only in the directions that the row's weights see.
    roots = np.sqrt(read_rows(case.entries.arrays, case.rows, case.scaling)[1])
    assert_close(*(roots * (z @ case.design.T) for z in (of_twins, of_kernels)), case.tolerance)
    assert_routes_agree(lambda: case.regression.left_out(case.block)[:1], 1e-8)


@each_weighting
@pytest.mark.parametrize("k", [1, 4, 25])
@pytest.mark.parametrize("inexactness", [1e-1, 1e-3, 1e-6])
def test_inexact_passes_take_the_same_steps(inexactness, k, weighted):
    case = make_case(range(31), 30, k, weighted=weighted)
    guess = np.random.default_rng(0).normal(size=(31, k))
    call = case.block, guess, inexactness
    assert_routes_agree(lambda: case.regression.inexact_sums(*call, with_totals=True), 1e-9)


@pytest.mark.parametrize("inexact", [False, True])
@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("height", [2, 9])
def test_bounded_problems_agree(height, shared, inexact):
    rng = np.random.default_rng(0)
    A, b = rng.normal(0.5, 1, (1 if shared else 50, height, 5)), rng.normal(1, 1, (50, 1, height))
    start = np.maximum(rng.normal(size=(50, 5)), 0)

    def solve():
        points = start.copy()
        gains = solve_nonnegative(
            pack(A.mT @ A), (b @ A)[:, 0], np.zeros(5), points, inexact=inexact
        )
        # Along the minima of a singular problem, rounding moves the kernel's answer too.
        return gains, points if height > 5 else A @ points[:, :, None]

    assert_routes_agree(solve, 1e-10)


@pytest.mark.parametrize("sites", [[np.inf], [0.0], [0.0, 2.0, np.inf]])
def test_mixtures_agree(sites):
    rng = np.random.default_rng(0)
    roots, means = rng.normal(size=(3, 5, 7)), rng.normal(size=(3, 5))
    mixture = Clusters(np.array([0.2, 0.3, 0.5]), means, roots @ roots.mT)
    cells, weights = Cells(rng.normal(size=(30, 5)), rng.choice(sites, (30, 5))), rng.random(30)

    def answers():
        draws = mixture.draw(cells, np.random.default_rng(1))
        density, moments = mixture.moments(cells, weights)
        return np.exp(density / 30), moments, *mixture.expect(cells, squares=True), draws

    assert_routes_agree(answers, 1e-12)


def test_the_best_scores_agree_with_ties_and_short_lists():
    rng = np.random.default_rng(0)
    tiles = rng.choice([0.0, 1.0, 2.0, np.nan, -np.inf], (2, 20, 6))
    seen = read_entries(np.where(rng.random((20, 12)) < 0.4, 1.0, np.nan), None)

    def best():
        lists = np.full((20, 5), -1), np.full((20, 5), -np.inf)
        for first, tile in zip((0, 6), tiles, strict=True):
            keep_best(tile, first, seen.indptr, seen.indices, *lists)
        return lists

    assert_array_equal(*by_both_routes(best))


@pytest.mark.parametrize(("width", "levels"), [(4, 3), (40, 3), (700, 200), (700, 10**6)])
def test_hidden_cells_take_the_places_that_sorting_gives(width, levels):
    rng = np.random.default_rng(0)
    scores = rng.integers(levels, size=(30, width)).astype(np.float32)
    kinds, discounts = rng.choice(["seen", "hidden", "other"], scores.shape), rng.random(8)
    lists = (
        sorted(np.flatnonzero(own != "seen"), key=(-row).__getitem__)[:8]
        for row, own in zip(scores, kinds, strict=True)
    )
    expected = [
        discounts[: len(places)] @ (own[places] == "hidden")
        for places, own in zip(lists, kinds, strict=True)
    ]
    seen, hidden = (csr_array(kinds == kind) for kind in ("seen", "hidden"))

    def gains():
        found = np.empty(30)
        patterns = ((each.indptr.astype(int), each.indices.astype(int)) for each in (seen, hidden))
        sum_discounts(scores.copy(), *patterns, discounts, found)
        return found

    for found in by_both_routes(gains):
        assert_close(found, expected, 1e-14)


@pytest.mark.parametrize(("first", "stop"), [(2, 5), (3, 4)])
def test_unpacked_blocks_agree(first, stop):
    blocks = np.random.default_rng(0).normal(size=(15, 6))

    def strip():
        result = np.zeros((9, 15))
        unpack_blocks(blocks, first, stop, np.array([1.0, 2.0, 3.0]), result)
        return [result]

    assert_routes_agree(strip, 1e-15)


@each_dtype
def test_the_passes_over_columns_agree(dtype):
    case = make_case([0, 1, 2, 2, 3, 2, 2], 14, 1, dtype)
    entries, rows = case.entries.take_rows(case.rows), np.arange(7, dtype=np.int64)
    starts = np.cumsum(counts := np.bincount(entries.indices, minlength=14)) - counts
    table = read_entries(planted(missing=0)[0].astype(dtype), None).values.reshape(-1, 12)

    def passes():
        roots, cursors, sums = np.arange(14, dtype=np.int32), starts.copy(), np.zeros((3, 12))
        counted, heights = np.arange(14) % 4 > 0, np.zeros(14)
        for part in entries.between(0, 3), entries.between(3, 7):
            link_columns(part.indptr, part.indices, counted, roots, heights)
        out = tuple(np.empty(entries.size, each) for each in (np.int32, dtype, dtype))
        for some in rows[:3], rows[3:]:
            append_to_columns(entries.arrays, some, case.scaling, cursors, out)
        dense_column_sums(table, np.ones(12), np.arange(12.0), sums)
        return roots, heights, cursors, *out, sums

    assert_routes_agree(passes, 10 * np.finfo(dtype).eps)


def test_twins_raise_no_warnings_as_kernels_do_not():
    with route(twins=True):
        assert twinned(lambda: np.ones(1) / 0)(lambda: None)() == np.inf

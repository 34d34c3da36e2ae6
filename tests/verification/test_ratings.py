import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from verification import _ratings
from verification._ratings import generate_ratings


@pytest.mark.parametrize("chunk", [7, 2**17])
@pytest.mark.parametrize(
    ("m", "n", "size"),
    [(300, 40, 2000), (9, 7, 63), (9, 7, 60), (50, 200, 200), (50, 80, 20), (1, 5, 3), (5, 1, 5)],
)
def test_cells_are_distinct_sorted_and_reach_every_row_and_column(m, n, size, chunk, monkeypatch):
    monkeypatch.setattr(_ratings, "_CHUNK_ENTRIES", chunk)
    ratings = generate_ratings(m, n, size)
    rows, columns = ratings.tocoo().coords
    assert (ratings.shape, ratings.nnz) == ((m, n), size)
    assert (np.diff(rows * n + columns) > 0).all()
    assert (len(set(rows)), len(set(columns))) == (min(m, size), min(n, size))
    assert set(ratings.data) <= {1, 2, 3, 4, 5}
    assert (ratings.dtype, ratings.indices.dtype) == (np.float32, np.int32)


def test_the_seed_decides_the_ratings_and_the_dtype_does_not():
    first = generate_ratings(60, 30, 500, seed=1).toarray()
    double = generate_ratings(60, 30, 500, seed=1, dtype=np.float64)
    assert double.dtype == np.float64
    assert_array_equal(double.toarray(), first)
    assert (generate_ratings(60, 30, 500, seed=2).toarray() != first).any()


def test_counts_are_skewed():
    rows, columns = generate_ratings(3000, 2000, 90_000).tocoo().coords
    for counts in np.bincount(rows), np.bincount(columns):
        assert np.median(counts) < 0.7 * counts.mean() < 0.1 * counts.max()


def test_a_signal_of_the_given_rank_lies_under_realistic_noise():
    residual = generate_ratings(600, 500, 300_000, rank=3).toarray().astype(float)
    residual -= residual.mean(axis=0)
    residual -= residual.mean(axis=1, keepdims=True)
    spectrum = np.linalg.svd(residual, compute_uv=False) / np.sqrt(residual.size)
    assert np.linalg.norm(spectrum) == pytest.approx(0.95, abs=0.03)
    assert np.linalg.norm(spectrum[3:]) == pytest.approx(0.85, abs=0.03)
    assert spectrum[0] > 1.3 * spectrum[2] > 2 * spectrum[3]


def test_needs_little_memory_beyond_the_result(monkeypatch):
    monkeypatch.setattr(_ratings, "_CHUNK_ENTRIES", 2**12)
    tracemalloc.start()
    try:
        ratings = generate_ratings(5000, 1000, 500_000)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 1.5 * (ratings.data.nbytes + ratings.indices.nbytes)


def test_refuses_more_entries_than_cells():
    with pytest.raises(ValueError, match="n_entries=13 exceeds the 3×4 cells"):
        generate_ratings(3, 4, 13)

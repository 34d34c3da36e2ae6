"""Which entries are hidden, and how they are split off."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_array_equal

from skwlra._data.entries import Entries
from skwlra._data.opening import source_of
from skwlra._data.source import RowBatch
from skwlra._selection.gap_shapes import gaps_have_shape
from skwlra._selection.holdout import folds, spare_last_entries
from tests.helpers import each_dtype

masks = arrays(bool, st.tuples(st.integers(1, 12), st.integers(1, 12))).filter(np.any)
seeds = st.integers(0, 2**32 - 1)


def entries_at(mask, dtype=np.float64, weighted=False):
    """Entries with distinct values and weights."""
    values = np.arange(1, mask.sum() + 1, dtype=dtype)
    indptr = np.cumsum([0, *mask.sum(axis=1)])
    weights = 1 / values if weighted else None
    return Entries(indptr, np.nonzero(mask)[1], values, weights, mask.shape[1], 3.0)


def blocks_at(mask):
    return source_of(entries_at(mask))


def splits_of(mask, seed=0):
    return list(folds(blocks_at(mask), np.random.default_rng(seed)))


def dense(entries, numbers):
    matrix = np.zeros(entries.shape)
    np.add.at(matrix, (entries.row_indices(), entries.indices), numbers)
    return matrix


def assert_no_line_is_emptied(mask, positions):
    left = mask.copy()
    left.flat[np.flatnonzero(mask)[positions]] = False
    assert_array_equal(left.any(axis=0), mask.any(axis=0))
    assert_array_equal(left.any(axis=1), mask.any(axis=1))


@given(masks, seeds)
def test_no_split_hides_the_last_entry_of_a_row_or_column(mask, seed):
    for positions in splits_of(mask, seed):
        assert_no_line_is_emptied(mask, positions)


@given(masks, seeds, st.sampled_from([0.5, 0.9, 1.0]))
def test_sparing_keeps_every_line_however_much_is_drawn(mask, seed, share):
    drawn = np.random.default_rng(seed).permutation(mask.sum())[: int(share * mask.sum())]
    positions = spare_last_entries(blocks_at(mask), drawn)
    assert set(positions) <= set(drawn)
    assert_no_line_is_emptied(mask, positions)


def test_only_one_entry_of_an_endangered_line_is_spared():
    mask = np.ones((3, 4), bool)
    drawn = np.array([6, 2, 0, 3, 1])  # the whole first row, and one more
    assert_array_equal(spare_last_entries(blocks_at(mask), drawn), [0, 1, 3, 6])


@pytest.mark.parametrize("mask", [np.eye(30), np.ones((1, 30)), np.ones((30, 1))])
def test_nothing_is_hidden_when_every_entry_is_a_last_one(mask):
    assert splits_of(mask.astype(bool)) == []


@pytest.mark.parametrize("density", [0.03, 0.1, 0.9])
def test_splits_are_sorted_and_disjoint(density):
    splits = splits_of(np.random.default_rng(1).random((60, 40)) < density)
    assert len(splits) > 1
    assert all(len(positions) and (np.diff(positions) > 0).all() for positions in splits)
    together = np.concatenate(splits)
    assert len(np.unique(together)) == len(together)


def test_ten_folds_share_out_a_complete_table():
    assert_array_equal(np.sort(splits_of(np.ones((20, 100), bool)), axis=None), np.arange(2000))


def runs(n_rows, n_columns, length, rng):
    distances = np.arange(n_columns) - rng.integers(n_columns - length, size=(n_rows, 1))
    return (distances < 0) | (distances >= length)


@pytest.mark.parametrize("shape", [(30, 8), (400, 60), (40, 900)])
@pytest.mark.parametrize("density", [0.1, 0.5, 0.95])
def test_independent_gaps_have_no_shape(shape, density):
    rng = np.random.default_rng(0)
    chances = density ** rng.uniform(0.7, 1.4, (shape[0], 1))
    assert not gaps_have_shape(entries_at(rng.random(shape) < chances))


@pytest.mark.parametrize("inverted", [False, True], ids=["runs", "bands"])
def test_runs_and_bands_are_hidden_in_runs_wherever_the_columns_stand(inverted):
    rng = np.random.default_rng(0)
    mask, order = runs(200, 100, 25, rng) ^ inverted, rng.permutation(100)
    hidden = np.zeros(mask.shape, bool)
    hidden.flat[np.flatnonzero(mask[:, order])[splits_of(mask[:, order])[0]]] = True
    hidden = hidden[:, np.argsort(order)]
    assert hidden.sum() == pytest.approx(mask.sum() / 10, rel=0.05)
    assert np.sum(hidden[:, 1:] & hidden[:, :-1]) > 0.75 * hidden.sum()  # a tenth, if scattered


def test_the_generator_decides_the_splits():
    first, again, other = (splits_of(np.ones((20, 20), bool), seed) for seed in (0, 0, 1))
    assert_array_equal(first, again)
    assert not np.array_equal(first, other)


@each_dtype
@pytest.mark.parametrize("weighted", [True, False])
@given(mask=masks, seed=seeds)
def test_split_loses_nothing(weighted, dtype, mask, seed):
    entries = entries_at(mask, dtype, weighted)
    chosen = np.random.default_rng(seed).random(entries.size) < 0.4
    weights = entries.weights.copy() if weighted else np.ones(entries.size)
    hiding = source_of(entries).hiding(np.flatnonzero(chosen))
    [(kept, hidden)] = hiding.map(lambda block: (block.entries, block.hidden))

    assert_array_equal(dense(kept, kept.values), dense(entries, entries.values))
    assert_array_equal(dense(kept, kept.weights), dense(entries, weights * ~chosen))
    assert_array_equal(dense(hidden, hidden.values), dense(entries, entries.values * chosen))
    assert_array_equal(dense(hidden, hidden.new_weights()), dense(entries, weights * chosen))
    assert hidden.size == chosen.sum()
    for part in (kept, hidden):
        assert (part.dtype, part.weight_unit) == (dtype, entries.weight_unit)


def test_hiding_reaches_every_block():
    entries = entries_at(np.ones((900, 100), bool))
    positions = np.arange(3, entries.size, 7)
    hiding = source_of(entries).hiding(positions)
    assert len(hiding.blocks) > 1
    parts = list(hiding.map(lambda block: (block.entries.weights, block.hidden.values)))
    weights, values = map(np.concatenate, zip(*parts, strict=True))
    assert_array_equal(np.flatnonzero(weights == 0), positions)
    assert_array_equal(values, entries.values[positions])


@given(st.integers(1, 200), st.integers(1, 200), seeds)
def test_batches_share_out_the_rows_wherever_those_are_stored(n_rows, count, seed):
    rng = np.random.default_rng(seed)
    (batch, rest), cut = RowBatch.shuffled(n_rows, rng).split(count), int(rng.integers(n_rows))
    rows = batch.rows()
    assert len(rows) == len(batch) == min(count, n_rows)
    assert_array_equal(np.sort(np.append(rows, rest.rows())), np.arange(n_rows))
    assert_array_equal(cut + batch.among(cut, n_rows - cut), rows[rows >= cut])

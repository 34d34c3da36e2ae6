"""The blocks of a matrix, beside SciPy's connected components."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy.sparse.csgraph import connected_components

from skwlra._data.blocks import blocks_without
from skwlra._data.input import read_entries
from skwlra._data.opening import source_of


@settings(max_examples=50, deadline=None)
@given(st.integers(0, 10_000), st.integers(0, 3), st.integers(0, 4))
def test_blocks_are_the_large_components_of_the_columns_that_count(seed, n_ignored, short):
    rng = np.random.default_rng(seed)
    alike = rng.integers(3, size=(40, 1)) == rng.integers(3, size=14)
    seen = rng.random((40, 14)) < np.where(alike, 0.6, 0.004)
    seen[:, : rng.integers(3)] = True
    source = source_of(read_entries(np.where(seen, 1.0, np.nan), None))

    counted = seen.sum(axis=0) > short
    counted[np.argsort(-seen.sum(axis=0), kind="stable")[:n_ignored]] = False
    kept = seen & counted
    labels = connected_components(kept.T @ kept)[1]
    rows = [kept[:, labels == each].any(axis=1) for each in np.unique(labels)]
    expected = {
        tuple(np.flatnonzero(labels == each)): seen[own].sum(axis=0)
        for each, own in enumerate(rows)
        if own.sum() > n_ignored + 1 and np.sum(labels == each) > 1
    }

    found = blocks_without(source, n_ignored, short)
    assert (found is None) == (len(expected) < 2)
    for at, counts in enumerate([] if found is None else found.column_counts(source)):
        assert_array_equal(counts, expected.pop(tuple(np.flatnonzero(found.labels == at))))
    assert len(expected) < 2

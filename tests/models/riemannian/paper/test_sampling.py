from dataclasses import replace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import chisquare

from skwlra._data.input import read_entries
from skwlra._models.riemannian.paper.sampling import AliasTable, weighted_cells


@given(st.lists(st.sampled_from([1.0, 2.0, 3.0]) | st.floats(1e-12, 1e6), min_size=1, max_size=60))
def test_table_holds_the_probabilities(weights):
    probabilities = np.array(weights) / np.sum(weights)
    table = AliasTable(probabilities)
    kept = table.shares.clip(0, 1)
    mass = kept + np.bincount(table.aliases, 1 - kept, len(weights))
    assert_allclose(mass / len(weights), probabilities, rtol=1e-12)


def test_frequencies_follow_the_probabilities():
    probabilities = np.random.default_rng(0).permutation(np.geomspace(1, 1000, 30))
    probabilities /= probabilities.sum()
    draws = AliasTable(probabilities).draw(500_000, np.random.default_rng(1))
    assert chisquare(np.bincount(draws), len(draws) * probabilities).pvalue > 0.01


def test_draws_do_not_depend_on_chunking():
    table, rng = AliasTable(np.array([0.1, 0.6, 0.3])), np.random.default_rng(0)
    pieces = [table.draw(count, rng) for count in (1, 0, 7, 92)]
    assert_array_equal(np.concatenate(pieces), table.draw(100, np.random.default_rng(0)))


def test_hidden_entries_are_left_out_and_huge_weights_normalised():
    entries = read_entries(np.array([[1.0, 2.0], [3.0, 4.0]]))
    cells = weighted_cells(replace(entries, weights=np.array([1e308, 0, 1e308, 5e307])))
    assert_array_equal(cells.values, [1, 3, 4])
    assert_allclose(cells.probabilities, [0.4, 0.4, 0.2])

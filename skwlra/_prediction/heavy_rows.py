"""New rows whose entries are heavier than any in training.

A fit takes a column's whole misfit for noise that falls as the weights rise. But part of it may be
the column's own scatter, which no measurement removes, and the training rows say nothing of that
beyond their heaviest weights. A row that is taken for so precise would be overfitted, and its gaps
filled with the scatter. So its own entries have to show how far the noise goes on falling.
"""

from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from skwlra._backend.cells import in_cells, matrix_of, standardized
from skwlra._backend.gaussians import spans, unpack
from skwlra._backend.uncertain_design import UncertainDesign
from skwlra._data.entries import Entries, row_positions
from skwlra._data.source import Block, Source
from skwlra._selection.search import SETTLED
from skwlra._utils.typing import Array

# Of the noise of a column's heaviest entries, an unknown share is scatter. On average that is half,
# so twice their weight needs no evidence.
_GRANTED = 2.0
# The candidates for a row's cap. Its prior is even in the logarithm, as Jeffreys's for a scale.
_STEPS = np.linspace(0.0, 1.0, 8)
# A greater ratio of weights would leave the evidence to rounding.
_STEEPEST = np.finfo(float).eps ** -0.5


def _heaviest(block: Block) -> Array:
    entries = block.own_entries
    return entries.column_maxima(entries.new_weights())


def heaviest_weights(source: Source) -> Array:
    """Each column's greatest stored weight, or zero if it has no entry."""
    if not source.is_weighted:
        return 1.0 * (source.column_counts > 0)
    return reduce(np.maximum, source.map(_heaviest))


class RowLaw(NamedTuple):
    """A row is loadings·scores + noise, for standard normal scores."""

    scaling: Array  # turns entries into deviations from the mean, with their precisions
    loadings: Array

    def log_densities(self, rows: Entries) -> Array:
        """Of each row's values, up to a constant. Limits are left out."""
        rows, size = rows.exact(), self.loadings.shape[1]
        values, precisions = standardized(rows, self.scaling)
        pairs = UncertainDesign.certain(self.loadings).second
        grams = unpack(matrix_of(rows, precisions) @ pairs, size) + np.eye(size)
        sides = matrix_of(rows, precisions * values) @ self.loadings
        scores = np.linalg.solve(grams, sides[..., None])[..., 0]
        terms = precisions * (values - in_cells(rows, scores, self.loadings)) ** 2
        terms -= np.log(precisions, out=np.zeros(rows.size), where=precisions > 0)
        return -(rows.row_sums(terms) + np.sum(scores**2, axis=1) + np.linalg.slogdet(grams)[1]) / 2


@np.errstate(over="ignore", invalid="ignore")  # a row without a density keeps what is granted
def with_credible_weights(entries: Entries, heaviest: Array, law: RowLaw) -> Entries:
    """In rows with gaps, weights are capped at a multiple of the training's `heaviest` ones.

    Those are in the entries' unit. The multiple leaves the noise at its posterior mean.
    """
    heaviest = np.where(heaviest > 0, heaviest, np.inf)
    if entries.weights is None or entries.weights.max(initial=0) <= _GRANTED * heaviest.min():
        return entries
    ratios = entries.weights / heaviest.take(entries.indices)
    # Most long rows have some such entry, by chance, and it hardly moves them.
    excesses, totals = map(entries.row_sums, (np.maximum(ratios - _GRANTED, 0), ratios))
    is_heavy = (excesses > SETTLED * totals) & (np.diff(entries.indptr) < entries.n_columns)
    if not (is_heavy.any() and law.loadings.size):
        return entries
    weights, heavy = entries.new_weights(), np.flatnonzero(is_heavy)
    for span in spans(len(heavy), law.loadings.shape[1] ** 2, least=entries.n_columns):
        rows, cells = entries.take_rows(heavy[span]), row_positions(entries.indptr, heavy[span])[0]
        greatest = np.minimum(np.maximum.reduceat(ratios[cells], rows.indptr[:-1]), _STEEPEST)
        multiples = greatest ** _STEPS[:, None]
        densities = [law.log_densities(_under(rows, heaviest, each)) for each in multiples]
        noises = np.sum(softmax(densities, axis=0) / multiples, axis=0)
        weights[cells] = _under(rows, heaviest, np.fmax(1 / noises, _GRANTED)).weights
    return replace(entries, weights=weights)


def _under(rows: Entries, heaviest: Array, multiples: Array) -> Entries:
    caps = heaviest[rows.indices] * rows.by_entry(multiples)
    return replace(rows, weights=np.minimum(rows.new_weights(), caps))

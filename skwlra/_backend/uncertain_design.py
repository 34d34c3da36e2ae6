"""The normal equations of regressions on a design that is itself uncertain."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from skwlra._backend import twins
from skwlra._backend.cells import standardized
from skwlra._backend.gaussians import Gaussians, moved_places, packed_length, spans
from skwlra._backend.kernels.bounded import scatter_moments
from skwlra._backend.kernels.posterior import second_moments, spread_entries, sum_moments
from skwlra._backend.kernels.products import strip_room
from skwlra._backend.kernels.simd import aligned_zeros, padded, padded_width
from skwlra._data.entries import Entries
from skwlra._data.source import Block, Source
from skwlra._utils.route import twinned
from skwlra._utils.typing import Array

FLOAT64 = np.dtype(np.float64)
# From this share of observed cells on, a matrix product beats visiting the entries.
_DENSE = 0.4
# More than rounding leaves of a term that is taken off a sum, so that the rest stays definite.
_SUBTRACTION_ERROR = 100 * np.finfo(float).eps

_second_moments = twinned(twins.posterior.second_moments)(second_moments)


class Sums(NamedTuple):
    """Each line's Σ w·E[f·fᵀ], Σ w·a·E[f] and Σ w·a², over the other side's f."""

    second: Array
    first: Array
    squares: Array


class UncertainDesign:
    """E[f·fᵀ], packed, and E[f], for f = (factors, a 1 for the solved side's offset, own offset).

    The solved side's unknowns multiply the leading elements of f. It is not fit for pickling,
    since its arrays are padded for this processor.
    """

    def __init__(self, lines: Gaussians, rank: int, solved_has_offset: bool) -> None:
        first = lines.means
        if solved_has_offset:
            first = np.hstack([first[:, :rank], np.ones((len(first), 1)), first[:, rank:]])
        self.size, places = first.shape[1], moved_places(lines.size, rank, solved_has_offset)
        self._first = padded(first, FLOAT64)
        width = padded_width(packed_length(self.size), FLOAT64)
        second = aligned_zeros(len(first) + 1, width, FLOAT64)
        covariances = np.ascontiguousarray(lines.covariances)
        _second_moments(self._first, self.size, covariances, places[: covariances.shape[1]], second)
        self._second = second[:-1]

    @classmethod
    def certain(cls, design: Array) -> "UncertainDesign":
        return cls(Gaussians(design, np.empty((len(design), 0))), design.shape[1], False)

    @property
    def first(self) -> Array:
        return self._first[:, : self.size]

    @property
    def second(self) -> Array:
        return self._second[:, : packed_length(self.size)]

    def short_sums(self, block: Block, scaling: Array) -> Iterator[tuple[slice, Sums]]:
        """A few consecutive rows' sums at a time, perhaps with spare columns in `second`."""
        # Only dense rows are spread out. Sparse ones gain from sharing a strip with many others.
        spread, least = (block.longest_row, 0) if self.is_dense(block) else (0, len(self._first))
        for span in spans(len(block.rows), self._second.shape[1] + spread, least):
            rows = block.rows[span]
            sums = self._sums(block._replace(rows=rows), scaling)
            yield slice(rows[0], rows[-1] + 1), Sums(*sums)

    def is_dense(self, block: Block) -> bool:
        return bool(block.lengths.sum() >= _DENSE * len(block.rows) * len(self._first))

    @twinned(twins.posterior.row_sums)
    def _sums(self, block: Block, scaling: Array) -> tuple[Array, Array, Array]:
        count, data = len(block.rows), block.entries.arrays
        squares = np.empty((count, 1))
        if self.is_dense(block):
            weights, products = np.zeros((2, count, len(scaling)))
            spread_entries(data, block.rows, scaling, weights, products, squares)
            second, first = weights @ self._second, products @ self._first
        else:
            moments = self._second, self._first
            second, first = (np.empty((count, moment.shape[1])) for moment in moments)
            scratch = *np.empty((2, block.lengths.sum())), strip_room(self._second)
            sum_moments(data, block.rows, scaling, moments, scratch, (second, first, squares))
        return second, first[:, : self.size], squares[:, 0]

    def sums(self, source: Source, scaling: Array) -> Sums:
        """Those of all rows of a source in memory."""
        count, length = source.shape[0], packed_length(self.size)
        whole = Sums(np.empty((count, length)), np.empty((count, self.size)), np.empty(count))

        @np.errstate(over="ignore", invalid="ignore")  # on whichever thread runs it
        def fill(block: Block) -> None:
            for rows, (second, first, squares) in self.short_sums(block, scaling):
                whole.second[rows], whole.first[rows] = second[:, :length], first
                whole.squares[rows] = squares

        list(source.map(fill))
        return whole

    @twinned(twins.posterior.column_sums)
    def column_sums(self, block: Block, scaling: Array) -> tuple[Array, Array]:
        """The columns' `second` and `first` from a block, whose rows are this design's."""
        moments = self._second, self._first
        second, first = (aligned_zeros(len(scaling), part.shape[1], FLOAT64) for part in moments)
        scatter_moments(block.entries.arrays, block.rows, scaling, moments, (second, first))
        return second[:, : packed_length(self.size)], first[:, : self.size]

    def left_out_sums(self, entries: Entries, scaling: Array) -> Iterator[tuple[Array, Sums]]:
        """Some positions at a time, and for each the sums of the rest of its row."""
        rows, columns, lengths = entries.row_indices(), entries.indices, np.diff(entries.indptr)
        (values, weights), stored = standardized(entries, scaling), entries.new_weights()
        # Taking a dominant entry off the sums would leave rounding noise, so it is never in them.
        heaviest, length = np.zeros(len(lengths), np.int64), packed_length(self.size)
        heaviest[lengths > 0] = np.lexsort((weights, rows))[entries.indptr[1:][lengths > 0] - 1]
        stored[heaviest[lengths > 0]] = 0
        diagonal = np.cumsum(np.arange(1, self.size + 1)) - 1
        for part, rest in self.short_sums(Block.of(replace(entries, weights=stored)), scaling):
            positions = np.arange(*entries.indptr[[part.start, part.stop]])
            for span in spans(len(positions), length):
                own = positions[span]
                heavy, local = heaviest[rows[own]], rows[own] - part.start
                second, first = rest.second[local, :length], rest.first[local]
                second[:, diagonal] *= 1 + _SUBTRACTION_ERROR
                for at, sign in ((own, -1.0), (heavy, 1.0)):
                    signed = (sign * (own != heavy) * weights[at])[:, None]
                    second += signed * self.second[columns[at]]
                    first += signed * values[at, None] * self.first[columns[at]]
                yield own, Sums(second, first, np.empty(0))

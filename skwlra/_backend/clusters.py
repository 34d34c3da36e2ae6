"""Conditioning a mixture of Gaussians on rows with holes: the Python side of its kernel."""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from skwlra._backend import twins
from skwlra._backend.gaussians import pack, packed_length, spans, unpack
from skwlra._backend.kernels.cholesky import system_length
from skwlra._backend.kernels.clusters import mixture_pass
from skwlra._backend.kernels.simd import VECTOR_BYTES, aligned_zeros, buffers
from skwlra._backend.uncertain_design import FLOAT64
from skwlra._utils.route import twinned
from skwlra._utils.typing import Array

_LANES = VECTOR_BYTES // FLOAT64.itemsize
_NONE = np.empty((0, 0))
_NO_CHANCE = np.empty(0), _NONE
_IMPOSSIBLE = -1e300


class Cells(NamedTuple):
    """A dense table."""

    values: Array  # finite, even in the holes
    sites: Array  # the precision with which each is known: infinite if exactly, and 0 in a hole

    def take(self, rows: Array | slice) -> "Cells":
        return Cells(self.values[rows], self.sites[rows])

    def columns(self, columns: Array | slice) -> "Cells":
        return Cells(self.values[:, columns], self.sites[:, columns])

    def without(self, holes: Array) -> "Cells":
        return Cells(self.values * ~holes, np.where(holes, 0.0, self.sites))


def _in_groups(numbers: Array, spare: Array | float) -> Array:
    """From a row for each cluster to a row for each group, which `spare` clusters fill up."""
    groups, length = -(-len(numbers) // _LANES), numbers.shape[1]
    whole = np.empty((groups * _LANES, length))
    whole[: len(numbers)], whole[len(numbers) :] = numbers, spare
    result = aligned_zeros(groups, length * _LANES, FLOAT64)
    result.reshape(groups, length, _LANES)[:] = whole.reshape(groups, _LANES, length).mT
    return result


@dataclass(frozen=True)
class Clusters:
    """A mixture, with a row for each cluster."""

    shares: Array
    means: Array
    covariances: Array

    @cached_property
    def precisions(self) -> Array:
        return np.linalg.inv(self.covariances)

    @cached_property
    def constants(self) -> Array:
        """Each cluster's log density at its mean, but for a term that all share."""
        return np.log(self.shares) - np.linalg.slogdet(self.covariances).logabsdet / 2

    @cached_property
    def _grouped(self) -> tuple[Array, ...]:
        precisions = pack(self.precisions)
        return (
            _in_groups(self.means, 0.0),
            _in_groups(precisions, precisions[0]),
            _in_groups(self.constants[:, None], _IMPOSSIBLE),
        )

    def _pass(self, cells: Cells, weights: Array, chance: tuple, out: tuple) -> float:
        groups, width = len(self._grouped[0]), self.means.shape[1]
        vectors = _LANES * (width + 1)
        scratch = (
            aligned_zeros(groups, vectors, FLOAT64),
            aligned_zeros(groups, system_length(width, _LANES), FLOAT64),
            *buffers(FLOAT64, *[groups * _LANES] * 3),
            np.zeros(width, np.intp),
            *buffers(FLOAT64, width, vectors, vectors * (width + 3)),
        )
        density = 0.0
        for span in spans(len(weights), width):  # short calls, for the sake of Ctrl-C
            table = tuple(np.ascontiguousarray(part[span]) for part in (*cells, weights))
            own = tuple(part[span] for part in chance), (out[0], out[1][span], out[2][span])
            density += mixture_pass(table, self._grouped, own[0], scratch, own[1])
        return density

    @twinned(twins.clusters.moments)
    def moments(self, cells: Cells, weights: Array) -> tuple[float, Array]:
        """The log density, and each cluster's expected Σ weight·share·f·fᵀ.

        f is a whole row less the cluster's mean, and then a one.
        """
        (count, width), groups = self.means.shape, len(self._grouped[0])
        sums = aligned_zeros(groups, packed_length(width + 1) * _LANES, FLOAT64)
        density = self._pass(cells, weights, _NO_CHANCE, (sums, _NONE, _NONE))
        packed = sums.reshape(groups, -1, _LANES).mT.reshape(groups * _LANES, -1)
        return density, unpack(packed[:count], width + 1)

    @twinned(twins.clusters.expect)
    def expect(self, cells: Cells, *, squares: bool = False) -> Array:
        """The expected value of each cell that is not exact, and then perhaps of its square."""
        found = np.zeros((1 + squares, *cells.values.shape))
        out = _NONE, found[0], found[1] if squares else _NONE
        self._pass(cells, np.ones(len(cells.values)), _NO_CHANCE, out)
        return found

    def draw(self, cells: Cells, rng: np.random.Generator) -> Array:
        """One joint draw of the cells that are not exact."""
        shape = cells.values.shape
        return self._draw(cells, rng.random(len(cells.values)), rng.standard_normal(shape))

    @twinned(twins.clusters.draw)
    def _draw(self, cells: Cells, picks: Array, noise: Array) -> Array:
        draws = np.zeros(noise.shape)
        self._pass(cells, np.ones(len(picks)), (picks, noise), (_NONE, draws, _NONE))
        return draws


@dataclass(frozen=True)
class Mixtures:
    """Several, for the same columns. The twin conditions all their clusters in one go."""

    each: list[Clusters]

    @cached_property
    def joined(self) -> Clusters:
        fields = ((own.shares, own.means, own.covariances) for own in self.each)
        return Clusters(*map(np.concatenate, zip(*fields, strict=True)))

    @cached_property
    def places(self) -> list[slice]:
        """Of each one's clusters among the `joined` ones."""
        ends = accumulate((len(own.shares) for own in self.each), initial=0)
        return [slice(*pair) for pair in pairwise(ends)]

    @twinned(twins.clusters.expect_each)
    def expect(self, cells: Cells, *, squares: bool = False) -> Array:
        """Those of `Clusters.expect`, with a second axis for the mixtures."""
        return np.stack([own.expect(cells, squares=squares) for own in self.each], axis=1)

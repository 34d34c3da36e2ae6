"""Rows with holes under a mixture of Gaussians. Arrays end in the axes (cluster, row)."""

from typing import Any, NamedTuple

import numpy as np

from skwlra._backend.kernels.clusters import NEGLIGIBLE
from skwlra._backend.twins.cholesky import back_substitute, diagonal_of, factorize, invert
from skwlra._utils.typing import Array


class _Conditioned(NamedTuple):
    logs: Array  # of each cluster's share times the row's density there
    deviations: Array  # of each column from the cluster's mean, with the unknowns filled in
    places: Array  # the columns of each row's unknowns, filled up with the spare column `width`
    covariances: Array  # of those


def _condition(
    mixture: Any, cells: Any, *, covariances: bool = False, noise: Array | None = None
) -> _Conditioned:
    """Any `noise` turns the deviations into a draw."""
    (count, width), n_rows = mixture.means.shape, len(cells.values)
    unknown, rows = cells.sites < np.inf, np.arange(n_rows)
    size = max(unknown.sum(axis=1).max(initial=0), 1)
    places = np.sort(np.where(unknown, np.arange(width), width), axis=1)[:, :size].T
    real, within = places < width, np.minimum(places, width - 1)

    precisions, deviations = (
        np.zeros((count, width + 1, width + 1)),
        np.zeros((count, width + 1, n_rows)),
    )
    precisions[:, :width, :width] = mixture.precisions
    deviations[:, :width] = cells.values.T - mixture.means[:, :, None]
    slopes = precisions @ deviations
    squares = np.einsum("cji,cji->ci", deviations, slopes)

    system = np.empty((size, size + 1 + size * covariances, count, n_rows))
    pairs = places[:, None] * (width + 1) + places
    system[:, :size] = precisions.reshape(count, -1).take(pairs, axis=1).transpose(1, 2, 0, 3)
    system[:, size] = -slopes[:, places, rows].swapaxes(0, 1)
    if covariances:
        system[:, size + 1 :] = np.eye(size)[:, :, None, None]
    flat = system.reshape(*system.shape[:2], count * n_rows)
    pivots, sides = diagonal_of(flat).reshape(size, count, n_rows), system[:, size]
    pivots += np.where(real, cells.sites[rows, within], 1.0)[:, None]
    factorize(flat)
    logs = (
        mixture.constants[:, None]
        - (squares + np.sum(np.log(pivots) - sides**2 / pivots, axis=0)) / 2
    )
    if noise is not None:
        sides += np.sqrt(pivots) * noise[rows, within][:, None]
    back_substitute(flat)
    deviations[:, places, rows] += sides.swapaxes(0, 1)

    spreads = invert(flat).reshape(size, size, count, n_rows) if covariances else np.empty(0)
    return _Conditioned(logs, deviations, places, spreads)


def _shared_out(logs: Array) -> tuple[Array, Array]:
    """Each row's log density, and the clusters' shares of the row."""
    greatest = logs.max(axis=0)
    shares = np.where(logs - greatest > NEGLIGIBLE, np.exp(logs - greatest), 0.0)
    whole = shares.sum(axis=0)
    return greatest + np.log(whole), shares / whole


def moments(mixture: Any, cells: Any, weights: Array) -> tuple[float, Array]:
    logs, f, places, covariances = _condition(mixture, cells, covariances=True)
    (densities, shares), (count, size, _) = _shared_out(logs), f.shape
    shares, f[:, -1] = shares * weights, 1.0
    targets = (places[:, None] * size + places)[:, :, None] + size**2 * np.arange(count)[:, None]
    spreads = np.bincount(targets.ravel(), (shares * covariances).ravel(), count * size**2)
    sums = (f * shares[:, None]) @ f.mT
    sums[:, :-1, :-1] += spreads.reshape(count, size, size)[:, :-1, :-1]
    return float(weights @ densities), sums


def expect(mixture: Any, cells: Any, *, squares: bool = False) -> Array:
    return _expect(mixture, [slice(0, None)], cells, squares)[:, 0]


def expect_each(mixtures: Any, cells: Any, *, squares: bool = False) -> Array:
    return _expect(mixtures.joined, mixtures.places, cells, squares)


def _expect(joined: Any, mixtures: list[slice], cells: Any, squares: bool) -> Array:
    """Under each of the `mixtures`, which are runs of the `joined` clusters."""
    logs, deviations, places, covariances = _condition(joined, cells, covariances=squares)
    terms = [deviations[:, :-1] + joined.means[:, :, None]]
    if squares:
        variances = np.zeros(deviations.shape)
        variances[:, places, np.arange(len(cells.values))] = np.einsum("aaci->cai", covariances)
        terms.append(terms[0] ** 2 + variances[:, :-1])
    starts = [own.start for own in mixtures]
    owners = np.searchsorted(starts, np.arange(len(logs)), side="right") - 1
    excess = logs - np.maximum.reduceat(logs, starts)[owners]
    shares = np.where(excess > NEGLIGIBLE, np.exp(excess), 0.0)[:, None]
    found = np.add.reduceat(shares * terms, starts, axis=1) / np.add.reduceat(shares, starts)
    return np.where(cells.sites < np.inf, found.mT, 0.0)


def draw(mixture: Any, cells: Any, picks: Array, noise: Array) -> Array:
    found = _condition(mixture, cells, noise=noise)
    passed = _shared_out(found.logs)[1].cumsum(axis=0)
    chosen = np.sum(passed[:-1] <= picks * passed[-1], axis=0)
    values = found.deviations[chosen, :-1, np.arange(len(picks))] + mixture.means[chosen]
    return np.where(cells.sites < np.inf, values, 0.0)

"""Each level of a category as a random effect: a multivariate linear mixed model.

A row's numbers are a mean, plus an effect for its level of each category, plus noise. The effects
and the noise are Gaussian, with covariances that EM learns. A level with few rows is thereby shrunk
towards the others, and the work of a fit does not depend on the number of levels.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.linalg import eigh
from scipy.sparse import csr_array
from scipy.special import softmax

from skwlra._backend.clusters import Cells
from skwlra._backend.gaussians import spans
from skwlra._models.tables.mixture import Mixture, distinct_rows
from skwlra._robust.far_rows import WILD
from skwlra._utils.typing import Array

# A row costs the cube of its width, so more columns are split into independent blocks.
_BLOCK = 32
# Each step leaves the share of a level's error that its holes have: 0.7²⁰ is under 0.1%.
_STEPS = 20
# The least variance of the noise in standardised cells, which keeps its covariance invertible.
_FLOOR = 1e-5
# In rows, what a category's overall shares may count for beside those within another's level.
_CONCENTRATIONS = np.geomspace(0.01, 1e4, 13)


def _precisions(covariances: Array, sites: Array) -> Array:
    """The inverse covariance of each row's known cells, with zeros for its holes."""
    seen = sites > 0
    both, diagonal = seen[:, :, None] & seen[:, None], np.arange(seen.shape[1])
    systems = covariances * both
    systems[:, diagonal, diagonal] += 1 / np.where(seen, sites, 1.0)
    return np.linalg.inv(systems) * both


@dataclass(frozen=True)
class MixedModel:
    """Of one block of columns. Its lists have an item for each category. Stored by field."""

    mean: Array
    noise: Array
    effects: list[Array]  # a row for each level, and a last one of zeros for an unknown level
    # The posterior covariance of a level's effect is axes · diag(its variances) · axesᵀ.
    axes: list[Array]
    variances: list[Array]

    @classmethod
    def fit(cls, cells: Cells, codes: Array, n_levels: Array) -> "MixedModel":
        """Variational EM. A row whose level is unknown counts as a level of its own."""
        (n_rows, width), seen = cells.values.shape, cells.sites > 0
        mean = np.sum(seen * cells.values, axis=0) / np.maximum(seen.sum(axis=0), 1)
        groups = np.where(codes < 0, n_levels + np.cumsum(codes < 0, axis=0) - 1, codes).T
        members, effects, rest = [], [], cells.values - mean
        for own, count in zip(groups, n_levels, strict=True):
            shape = max(count, own.max() + 1), n_rows
            members.append(csr_array((np.ones(n_rows), (own, np.arange(n_rows))), shape))
            effects.append(members[-1] @ (seen * rest) / np.maximum(members[-1] @ (1.0 * seen), 1))
            effects[-1][count:] = 0
            rest -= effects[-1][own]
        sizes = [each.sum(axis=1)[:, None] for each in members]
        # The doubt about a row's holes does not depend on its values.
        patterns = distinct_rows(Cells(np.zeros(rest.shape), cells.sites), np.ones(n_rows))
        noise, between = np.eye(width) / 2, [np.eye(width) / (2 * len(groups))] * len(groups)
        axes, variances = [np.empty(0)] * len(groups), [np.empty(0)] * len(groups)
        for _ in range(_STEPS):
            model = Mixture(np.ones(1), np.zeros((1, width)), noise[None], np.zeros(width, bool))
            filled = model.filled(Cells(rest, cells.sites))
            scatter = model.moments(*patterns)[1][0, :-1, :-1]
            before = filled.copy()
            for at, (own, count) in enumerate(zip(groups, n_levels, strict=True)):
                # On these axes the noise is white, and the effects are independent.
                ratios, whiten = eigh(between[at], noise)
                ratios, axes[at] = np.maximum(ratios, 0), noise @ whiten
                spreads = ratios / (sizes[at] * ratios + 1)
                filled += effects[at][own]
                effects[at] = (members[at] @ filled @ whiten * spreads) @ axes[at].T
                filled -= effects[at][own]
                scatter += axes[at] * np.sum(sizes[at] * spreads, axis=0) @ axes[at].T
                real, variances[at] = effects[at][:count], np.vstack([spreads[:count], ratios])
                between[at] = (
                    real.T @ real + axes[at] * spreads[:count].sum(0) @ axes[at].T
                ) / count
            move = filled.mean(axis=0)
            mean, filled = mean + move, filled - move
            rest += filled - before
            noise = (scatter + filled.T @ filled + np.diag(np.diag(noise))) / (n_rows + 1)
            noise += _FLOOR * np.eye(width)
        kept = [np.vstack([e[:n], np.zeros(width)]) for e, n in zip(effects, n_levels, strict=True)]
        return cls(mean, noise, kept, axes, variances)

    def _covariances(self, at: int, variances: Array) -> Array:
        return self.axes[at] * variances[..., None, :] @ self.axes[at].T

    def _prior(self, codes: Array) -> tuple[Array, Array]:
        """The means and covariances of rows with these levels."""
        means, covariances = self.mean, self.noise
        for at, own in enumerate(codes.T):
            means = means + self.effects[at][own]
            covariances = covariances + self._covariances(at, self.variances[at][own])
        return means, covariances

    def predict(self, cells: Cells, codes: Array) -> tuple[Array, Array]:
        """Each cell's mean and variance."""
        means, covariances = self._prior(codes)
        gains = covariances @ _precisions(covariances, cells.sites)
        variances = np.einsum("iaa->ia", covariances) - np.sum(gains * covariances, axis=2)
        return means + np.einsum("iab,ib->ia", gains, cells.values - means), variances

    def draw(self, cells: Cells, codes: Array, normals: Array) -> Array:
        """A draw from the prior, moved to agree with the known cells (Matheron's rule)."""
        means, covariances = self._prior(codes)
        free = means + np.einsum("iab,ib->ia", np.linalg.cholesky(covariances), normals)
        gains = covariances @ _precisions(covariances, cells.sites)
        return free + np.einsum("iab,ib->ia", gains, cells.values - free)

    def log_likelihoods(self, cells: Cells, codes: Array, at: int) -> Array:
        """Of each level of one category, for rows that lack it, up to a constant for each row.

        A value that is wild under every level is passed over, as where a column says that the
        question was not asked. Which level it is the least wild under means nothing.
        """
        (means, covariances), effects = self._prior(codes), self.effects[at][:-1]
        covariances += self._covariances(
            at, self.variances[at][:-1].mean(0) - self.variances[at][-1]
        )
        deviations = cells.values - means
        beyond = deviations - np.clip(deviations, effects.min(axis=0), effects.max(axis=0))
        is_wild = beyond**2 > WILD**2 * np.einsum("iaa->ia", covariances)
        precisions = _precisions(covariances, cells.without(is_wild).sites)
        slopes = np.einsum("iab,ib->ia", precisions, deviations)
        return slopes @ effects.T - precisions.reshape(len(means), -1) @ self._squares[at] / 2

    @cached_property
    def _squares(self) -> list[Array]:
        return [
            np.einsum("la,lb->abl", e[:-1], e[:-1]).reshape(-1, len(e) - 1) for e in self.effects
        ]


def _parents(codes: Array, at: int, others: Array, shares: Array) -> list[dict[str, Any]]:
    """The counts of a category's levels within those of each other one that predicts it.

    The best come first, by the likelihood of each row when it is left out.
    """
    found = []
    for other in others.tolist():
        pairs = codes[:, [other, at]][np.all(codes[:, [other, at]] >= 0, axis=1)].T
        keys, inverse, counts = np.unique(
            pairs[0] * len(shares) + pairs[1], return_inverse=True, return_counts=True
        )
        alike, among = counts[inverse] - 1, np.bincount(pairs[0])[pairs[0]] - 1
        ratios = alike / shares[pairs[1]]
        gains = [np.log((ratios + each) / (among + each)).sum() for each in _CONCENTRATIONS]
        if max(gains) > np.log(len(codes)):  # the price of a choice, as in Schwarz's criterion
            fields = {"category": other, "keys": keys, "counts": counts}
            found.append(
                (-max(gains), other, fields | {"prior": _CONCENTRATIONS[np.argmax(gains)]})
            )
    return [fields for *_, fields in sorted(found)]


@dataclass(frozen=True)
class Effects:
    """Its methods take the cells of the numbers alone, and the codes of the categories."""

    blocks: list[MixedModel]
    shares: list[Array]  # of each category's levels
    parents: list[list[dict[str, Any]]]

    @classmethod
    def fit(cls, cells: Cells, codes: Array, n_levels: Array, has_rare: Array) -> "Effects":
        """Two categories are only related here if one `has_rare` levels: indicators do the rest."""
        width, places = cells.values.shape[1], np.arange(len(n_levels))
        ends = np.linspace(0, width, -(-width // _BLOCK) + 1).astype(int)
        blocks = [
            MixedModel.fit(cells.columns(slice(*pair)), codes, n_levels) for pair in pairwise(ends)
        ]
        # Half a row is added to each level, which is Jeffreys' prior.
        counts = [
            np.bincount(c[c >= 0], minlength=n) + 0.5
            for c, n in zip(codes.T, n_levels, strict=True)
        ]
        shares = [each / each.sum() for each in counts]
        parents = [
            _parents(codes, at, places[(has_rare | has_rare[at]) & (places != at)], shares[at])
            for at in range(len(places))
        ]
        return cls(blocks, shares, parents)

    @classmethod
    def of(cls, stored: dict[str, Any]) -> "Effects":
        blocks = [MixedModel(**block) for block in stored["blocks"]]
        return cls(blocks, stored["shares"], stored["parents"])

    @property
    def stored(self) -> dict[str, Any]:
        names = MixedModel.__dataclass_fields__
        return vars(self) | {"blocks": [{n: getattr(b, n) for n in names} for b in self.blocks]}

    def _by_block(self) -> Iterator[tuple[MixedModel, slice]]:
        start = 0
        for block in self.blocks:
            yield block, slice(start, start := start + len(block.mean))

    def predict(self, cells: Cells, codes: Array) -> Array:
        """The means, and the variances."""
        found = np.empty((2, *cells.values.shape))
        for block, own in self._by_block():
            for rows in spans(len(codes), block.noise.size):
                found[:, rows, own] = block.predict(cells.take(rows).columns(own), codes[rows])
        return found

    def draw(self, cells: Cells, codes: Array, rng: np.random.Generator) -> Array:
        draws = rng.standard_normal(cells.values.shape)
        for block, own in self._by_block():
            for rows in spans(len(codes), block.noise.size):
                known = cells.take(rows).columns(own), codes[rows]
                draws[rows, own] = block.draw(*known, draws[rows, own])
        return draws

    def chances(self, cells: Cells, codes: Array, at: int) -> Iterator[tuple[Array, Array]]:
        """In batches, the rows that lack a category, and the chance of each of its levels."""
        lacking, shares = np.flatnonzero(codes[:, at] < 0), self.shares[at]
        for span in spans(len(lacking), len(shares) + cells.values.shape[1] ** 2):
            rows = lacking[span]
            logs = np.log(self._prior(codes[rows], at))
            for block, own in self._by_block():
                logs += block.log_likelihoods(cells.take(rows).columns(own), codes[rows], at)
            yield rows, softmax(logs, axis=1)

    def _prior(self, codes: Array, at: int) -> Array:
        """In proportion to each level's chance, given the best other category that a row has."""
        prior, open_ = np.tile(self.shares[at], (len(codes), 1)), np.ones(len(codes), bool)
        for parent in self.parents[at]:
            own = codes[:, parent["category"]]
            shape = len(self.shares[parent["category"]]), prior.shape[1]
            counts = csr_array((parent["counts"], np.divmod(parent["keys"], shape[1])), shape)
            rows = open_ & (own >= 0)
            prior[rows] += counts[own[rows]].toarray() / parent["prior"]
            open_ &= ~rows
        return prior

"""Each column's weighted average of its mean, the linear model, mixtures and random effects."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from skwlra._backend.clusters import Cells, Mixtures
from skwlra._backend.gaussians import spans
from skwlra._data.entries import Entries
from skwlra._data.opening import source_of
from skwlra._data.output import as_dense
from skwlra._data.source import Source
from skwlra._models.tables.blending import steepness
from skwlra._models.tables.effects import Effects
from skwlra._models.tables.encoding import Encoding, Rare
from skwlra._models.tables.local import LocalModels
from skwlra._models.tables.mixture import Mixture
from skwlra._models.tables.normal_scores import NormalScores
from skwlra._prediction.protocols import Learner, PosteriorModel
from skwlra._selection.search import CLEAR
from skwlra._utils.typing import Array

Member = Mixture | LocalModels
# Entries with this share of their column's best weight count as exact.
_NEARLY_BEST = 0.999
_BEST_QUANTILE = 0.9


@dataclass(frozen=True)
class Units:
    """How the linear model's view of some rows becomes standardised cells. Stored by field.

    A mixture's covariance holds the noise of a column's best entries. What a lighter entry, an
    outlier or a limit has on top of that is the inverse of its site.
    """

    centers: Array
    scales: Array
    best_weights: Array  # in the user's unit
    noise: Array  # the standardised variance of an entry of that weight

    @classmethod
    def of(cls, sample: Source, posterior: PosteriorModel) -> "Units":
        entries, best = sample.entries, posterior.usual_weights
        if sample.is_weighted:
            weights = np.sort(as_dense(entries, entries.user_weights(), np.inf), axis=0)
            places = (_BEST_QUANTILE * sample.column_counts).astype(int)
            best = np.where(sample.column_counts > 0, weights[places, np.arange(len(best))], best)
        noise = posterior.noise_variances(np.arange(len(best)), best)
        cells = cls(posterior.center, posterior.scale, best, noise).cells(
            sample, posterior, sample.weight_unit
        )
        with np.errstate(divide="ignore"):
            trust = 1 / (1 + 1 / cells.sites)
        masses = np.maximum(trust.sum(axis=0), 1e-300)
        means = np.sum(trust * cells.values, axis=0) / masses
        spreads = np.sqrt(np.sum(trust * (cells.values - means) ** 2, axis=0) / masses)
        spreads = np.where(spreads > 1e-12, spreads, 1.0)
        centers, scales = posterior.center + posterior.scale * means, posterior.scale * spreads
        return cls(centers, scales, best, noise / spreads**2)

    def cells(self, part: Source, posterior: PosteriorModel, weight_unit: float | Array) -> Cells:
        return self.working_cells(posterior.working(part, weight_unit).entries, weight_unit)

    def working_cells(self, entries: Entries, weight_unit: float | Array) -> Cells:
        columns, units = entries.indices, np.broadcast_to(weight_unit, len(self.noise))
        shares = entries.new_weights() * (units / self.best_weights)[columns]
        with np.errstate(divide="ignore"):
            sites = np.where(shares < _NEARLY_BEST, shares / (1 - shares), np.inf)
        values = (entries.values - self.centers[columns]) / self.scales[columns]
        return Cells(
            as_dense(entries, values, 0.0), as_dense(entries, sites / self.noise[columns], 0.0)
        )


def predict(member: Member, normal_scores: NormalScores, cells: Cells) -> Array:
    """The expected values in the holes of cells that are already on that scale."""
    means, variances = member.predict(cells, variances=bool(normal_scores.knots))
    return (
        means if variances is None else normal_scores.expected(means, variances, cells.sites == 0)
    )


def numbers_by_effects(
    effects: Effects, scores: Cells, codes: Array, encoding: Encoding, normal_scores: NormalScores
) -> Array:
    """The same for the random effects, in the columns that are no indicators."""
    found = np.zeros((2, *scores.values.shape))
    found[:, :, encoding.numbers] = effects.predict(scores.columns(encoding.numbers), codes)
    return normal_scores.expected(found[0], found[1], scores.sites == 0)


def predict_by_effects(
    effects: Effects,
    scores: Cells,
    codes: Array,
    encoding: Encoding,
    units: Units,
    normal_scores: NormalScores,
) -> tuple[Array, dict[int, Rare]]:
    """With the categories' indicators, and what the effects say of each one's rare levels."""
    numbers, rare = scores.columns(encoding.numbers), {}
    matrix = numbers_by_effects(effects, scores, codes, encoding, normal_scores)
    for place, at in enumerate(np.flatnonzero(encoding.is_nominal).tolist()):
        span, width, own = encoding.span(at), encoding.widths[at], Rare(*np.zeros((3, len(codes))))
        for rows, chances in effects.chances(numbers, codes, place):
            classes = encoding.classes(at, chances)
            matrix[rows, span] = (classes - units.centers[span]) / units.scales[span]
            if encoding.has_rare_levels[at]:
                own.codes[rows] = width + chances[:, width:].argmax(axis=1)
                own.chances[rows], own.totals[rows] = chances[:, width:].max(axis=1), classes[:, -1]
                rare[at] = own
    return matrix, rare


class WeightedMember(NamedTuple):
    weight: Array  # in each column
    on_normal_scores: bool
    member: Member


@dataclass(frozen=True)
class _Team:
    """The members on one scale. For a few rows, asking each in turn would cost most of the time."""

    normal_scores: NormalScores
    members: list[WeightedMember]

    @cached_property
    def _mixtures(self) -> Mixtures:
        return Mixtures([each.member for each in self.members if isinstance(each.member, Mixture)])

    def weighted_sum(self, cells: Cells) -> Array:
        """Of what `predict` gives for each."""
        members, normal_scores = self.members, self.normal_scores
        if not self._mixtures.each:
            return np.sum([m.weight * predict(m.member, normal_scores, cells) for m in members], 0)
        found = self._mixtures.expect(cells, squares=bool(normal_scores.knots))
        fills, *squares = found.reshape(len(found), -1, cells.values.shape[1])
        if squares:
            holes = np.tile(cells.sites == 0, (len(members), 1))
            fills = normal_scores.expected(fills, squares[0] - fills**2, holes)
        weights = [each.weight for each in members]
        return np.einsum("mj,mij->ij", weights, fills.reshape(found.shape[1:]))


class Replicate(NamedTuple):
    margins: dict[int, Array]  # for some columns, knots from the member's draws to values
    on_normal_scores: bool
    member: Member


@dataclass(frozen=True)
class Ensemble:
    """Its arrays have a number for each column. The linear model has the remaining weight."""

    units: Units
    normal_scores: NormalScores
    members: list[WeightedMember]
    plain_weights: Array
    effect_weights: Array
    linear_merit: Array  # how far the linear model may extrapolate for those on normal scores
    steep_weights: Array  # how far it takes over where the normal scores are steep
    effects: Effects | None = None
    # Those on the `smoothed` scores, after their part of the `effect_weights`.
    smooth_effects: tuple[Array, Effects] | None = None
    modal: list[int] = field(default_factory=list)  # the categories that nothing predicts
    replicates: list[Replicate] = field(default_factory=list)
    # The margins of the random effects' draws, which take turns as the replicates do.
    effect_margins: list[dict[int, Array]] = field(default_factory=lambda: [{}])
    # Each column's least and greatest standardised training value.
    extremes: Array | None = None

    @classmethod
    def of(cls, stored: dict[str, Any], learner: Learner) -> "Ensemble":
        def member(fields: dict[str, Any]) -> Member:
            return LocalModels.of(fields, learner) if "parts" in fields else Mixture(**fields)

        def restored(name: str, kind: type) -> list[Any]:
            return [
                kind(first, of_scores, member(fields)) for first, of_scores, fields in stored[name]
            ]

        stored = dict(stored)
        farthest, smooth = stored.pop("farthest_score"), stored["smooth_effects"]
        parts: dict[str, Any] = {
            "units": Units(**stored["units"]),
            "normal_scores": NormalScores(stored["normal_scores"], farthest),
            "members": restored("members", WeightedMember),
            "replicates": restored("replicates", Replicate),
            "effects": stored["effects"] and Effects.of(stored["effects"]),
            "smooth_effects": smooth and (smooth[0], Effects.of(smooth[1])),
        }
        return cls(**stored | parts)

    @property
    def stored(self) -> dict[str, Any]:
        smooth = self.smooth_effects
        return {name: getattr(self, name) for name in self.__dataclass_fields__} | {
            "units": vars(self.units),
            "normal_scores": self.normal_scores.knots,
            "farthest_score": self.normal_scores.farthest,
            "members": [(*each[:2], each.member.stored) for each in self.members],
            "replicates": [(*each[:2], each.member.stored) for each in self.replicates],
            "effects": self.effects and self.effects.stored,
            "smooth_effects": smooth and (smooth[0], smooth[1].stored),
        }

    @cached_property
    def weights(self) -> Array:
        """Of all but the linear model."""
        return sum((each.weight for each in self.members), self.plain_weights + self.effect_weights)

    def view_of(self, each: WeightedMember | Replicate) -> NormalScores:
        return self.normal_scores if each.on_normal_scores else NormalScores({})

    @cached_property
    def _teams(self) -> dict[bool, _Team]:
        """By whether they are on normal scores."""
        teams: dict[bool, _Team] = {}
        for each in self.members:
            team = teams.setdefault(each.on_normal_scores, _Team(self.view_of(each), []))
            team.members.append(each)
        return teams

    def reconstruct(
        self,
        part: Source,
        table: Entries,
        encoding: Encoding,
        posterior: PosteriorModel,
        weight_unit: float | Array,
    ) -> tuple[Array, dict[int, Rare]]:
        """The holes' fills, and the linear model's of limited cells. `table` has the codes."""
        holes = as_dense(part.entries, np.zeros(part.size, bool), True)
        rows, weights, units = np.flatnonzero(holes.any(axis=1)), self.weights, self.units
        matrix, working = posterior.means_and_working(part, weight_unit)
        if not (len(rows) and (weights.any() or self.effects)):
            return matrix, {}
        cells = units.working_cells(working.entries, weight_unit)
        inside = cells._replace(values=np.clip(cells.values, *self._ends))
        views, total = (cells, self.normal_scores.forward(inside)), np.zeros(matrix.shape)
        rare: dict[int, Rare] = {}
        if self.effects:
            total, rare = self._by_effects(inside, views[1], encoding.codes(table), encoding)

        def add_members(span: slice) -> None:
            for on_normal_scores, team in self._teams.items():
                total[rows[span]] += team.weighted_sum(views[on_normal_scores].take(rows[span]))

        list(part.threads.map(add_members, spans(len(rows), matrix.shape[1], least=1024)))
        blend = (1 - weights) * matrix + weights * units.centers + units.scales * total
        blend += self._extrapolation(part.entries, blend, posterior, weight_unit)
        if (steep := holes & (self.steep_weights > 0)).any():
            slopes = self.normal_scores.slopes((blend - units.centers) / units.scales, steep)
            blend += self.steep_weights * steepness(slopes) * (matrix - blend)
        return np.where(holes, blend, matrix), rare

    def _by_effects(
        self, cells: Cells, scores: Cells, codes: Array, encoding: Encoding
    ) -> tuple[Array, dict[int, Rare]]:
        """The random effects' fills times their weights, and what they say of rare levels."""
        assert self.effects is not None
        scales = encoding, self.units, self.normal_scores
        fills, rare = predict_by_effects(self.effects, scores, codes, *scales)
        if self.smooth_effects is None:
            return self.effect_weights * fills, rare
        (weights, effects), smooth = self.smooth_effects, self.normal_scores.smoothed
        own = numbers_by_effects(effects, smooth.forward(cells), codes, encoding, smooth)
        return self.effect_weights * fills + weights * (own - fills), rare

    def _extrapolation(
        self, entries: Entries, blend: Array, posterior: PosteriorModel, weight_unit: float | Array
    ) -> Array:
        """What entries beyond the training range add to the fills of models on normal scores.

        Those models see such entries clipped: from one column's guessed tail to another's, a fill
        could grow as any power of its entry. So this is the linear fill less that from clipped
        entries, times each column's weight on such models, times its `linear_merit`.

        A clipped row may break a relation that all training rows kept, and its linear fill then
        means nothing. That shows in a sum which is clearly farther from the whole row's linear fill
        than the `blend` was. Such a distance is shrunk by the garrote (Breiman, 1995).
        """
        ends, shares = self._beyond_scores
        inside = np.clip(entries.values, *ends[:, entries.indices]).astype(entries.dtype)
        if entries.sides is not None:
            inside = np.where(entries.sides == 0, inside, entries.values)
        added, moved = np.zeros(entries.shape), inside != entries.values
        if moved.any() and (shares * self.linear_merit).any():
            rows = np.unique(entries.row_indices()[moved])
            whole, variances = posterior.moments(source_of(entries.take_rows(rows)), weight_unit)
            clipped = source_of(replace(entries, values=inside).take_rows(rows))
            before = blend[rows] - whole
            after = before + shares * (whole - posterior.reconstruct(clipped, weight_unit))
            limits = np.hypot(before, CLEAR * np.sqrt(variances))
            after /= np.fmax(np.abs(after) / limits, 1.0) ** 2
            added[rows] = self.linear_merit * (after - before)
        return added

    @cached_property
    def _ends(self) -> Array:
        """The standardised values at which columns with normal scores are clipped."""
        ends = self.normal_scores.ends(len(self.plain_weights))
        return ends if self.extremes is None else np.where(np.isinf(ends), ends, self.extremes)

    @cached_property
    def _beyond_scores(self) -> tuple[Array, Array]:
        """Those ends in the model's units, and each column's weight on models of scores."""
        of_scores = sum(
            (each.weight for each in self.members if each.on_normal_scores), self.effect_weights
        )
        ends = self.units.centers + self.units.scales * self._ends
        return ends, of_scores

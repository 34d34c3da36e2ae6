"""Which models suit a table, and the ensemble that is made of them."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import cycle, islice

import numpy as np

from skwlra._models.tables.blending import LINEAR, PLAIN, Blend, Hidden, steep_weights
from skwlra._models.tables.ensemble import Ensemble, WeightedMember
from skwlra._models.tables.logistic import Logistic
from skwlra._models.tables.sample import TableSample
from skwlra._models.tables.trial import Kind, Trial
from skwlra._selection.holdout import SHARE, folds, scattered_folds
from skwlra._selection.search import CLEAR, SETTLED, Search
from skwlra._utils.progress_bar import ProgressBar
from skwlra._utils.random import child_generators
from skwlra._utils.typing import Array

# Folds are added until so many cells are hidden, which gives a mean squared error to 3%.
_ENOUGH_HIDDEN, _MOST_FOLDS = 2000, 4
# The rows that a cluster needs, and the most clusters, for a Gaussian and for a low-rank model.
_ROWS_PER_CLUSTER, _MOST_CLUSTERS = {True: 20, False: 40}, {True: 16, False: 12}
# The fits that are averaged in a mixture's fill, at least. They differ in their start and size.
_MEMBERS = 4
# A candidate with this mean weight is worth further members.
_PROMISING = 0.1
_EFFECTS, _SMOOTH_EFFECTS = Kind("effects", True), Kind("smooth effects", True)


def _trials(sample: TableSample, rng: np.random.Generator) -> Iterator[Trial]:
    """Later rows may have holes anywhere, so scattered folds score what the gaps' shape misses."""
    shaped = folds(sample.table, rng, _MOST_FOLDS)
    scattered = scattered_folds(sample.table, child_generators(rng, 1)[0], _MOST_FOLDS, SHARE)
    columns, counts = sample.table.entries.indices, sample.table.column_counts
    hidden, is_even = np.zeros(len(counts)), True
    for done in range(1, _MOST_FOLDS + 1):
        if (fold := next(shaped if is_even else scattered, None)) is None:
            return
        if (trial := Trial(sample, fold)).scored.any():
            yield trial
        hidden += np.bincount(columns[fold], minlength=len(counts))
        # Each column has a quarter of its share, within two standard errors.
        expected = done * SHARE * counts / 4
        is_even = bool(np.all(hidden >= expected - 2 * np.sqrt(expected)))
        if is_even and hidden.sum() >= _ENOUGH_HIDDEN:
            return


def _cluster_counts(sample: TableSample, asked: int | None, members: int) -> list[int]:
    """The number of clusters of each member, with a middling one first."""
    if asked:
        return [min(asked, sample.n_rows)] * members * (asked > 1)
    most = min(
        sample.n_rows // _ROWS_PER_CLUSTER[sample.is_narrow], _MOST_CLUSTERS[sample.is_narrow]
    )
    if most < 2:
        return []
    counts = np.geomspace(max(2, most / 3) if sample.is_narrow else 2, most, members).round()
    return [int(count) for count in np.roll(counts, members // 2)]


class _Stacking:
    """Candidates are added in stages, each only if the one before shows promise."""

    def __init__(
        self, sample: TableSample, trials: list[Trial], rng: np.random.Generator, bar: ProgressBar
    ) -> None:
        self.sample, self.trials, self._rng, self._bar = sample, trials, rng, bar
        self.kinds: list[Kind] = []

    def grow(self, kind: Kind, counts: list[int]) -> None:
        """The trials take turns to fit a member with each number of clusters."""
        self.kinds += [kind] * (kind not in self.kinds)
        threads = self.sample.table.threads
        list(threads.map(lambda trial: trial.single(kind.on_normal_scores), self.trials))
        jobs = list(zip(cycle(self.trials), counts, child_generators(self._rng, len(counts))))
        fitted = threads.map(lambda job: job[0].fitted(kind, *job[1:]), jobs)
        for job, found in zip(jobs, fitted, strict=True):
            job[0].add(kind, *found)
            self._bar.advance("")

    def blend(self) -> Blend:
        hidden = Hidden.joined(trial.hidden(self.kinds) for trial in self.trials)
        return Blend(hidden, self.sample.encoding.widths)

    def promising(self, blend: Blend) -> list[Kind]:
        shares = blend.weights[self.sample.encoding.widths > 0].mean(axis=0)
        return [kind for kind, share in zip(self.kinds, shares, strict=True) if share >= _PROMISING]

    def add_models(self, asked: int | None) -> Blend:
        sample, count = self.sample, len(self.trials)
        counts = _cluster_counts(sample, asked, count * max(2, -(-_MEMBERS // count)))
        views = [False, True] if sample.normal_scores.knots else [False]
        if not asked:  # a wide table's single model of the values is the linear one
            for on_normal_scores in views[not sample.is_narrow :]:
                self.grow(Kind("single", on_normal_scores), [1] * count)
            if not any(kind.on_normal_scores for kind in self.promising(self.blend())):
                views = [False]
        for on_normal_scores in views if counts else ():
            self.grow(Kind("mixture", on_normal_scores), counts[:count])
        blend = self.blend()
        more = [kind for kind in self.promising(blend) if kind.name == "mixture"]
        if not (more and (asked or blend.is_needed().any())):
            return blend
        for kind in more:
            self.grow(kind, counts[count:])
        return self.blend()

    def steep_weights(self, weights: Array) -> Array:
        """Of the linear model against the blend with these `weights`."""
        parts = (trial.blend_and_linear(self.kinds, weights) for trial in self.trials)
        return steep_weights(Hidden.joined(parts), len(weights))

    def logistic(self, weights: Array) -> Logistic | None:
        """If it improves on the blend with these `weights`, in the two-valued columns.

        It sees no other column, so it is only tried if those predict one another, and about as
        well as the whole row does.
        """
        count, trials = len(self.sample.two_valued.columns), self.trials
        if count < 2:
            return None
        hidden = Hidden.joined(trial.two_valued_by_predictors() for trial in trials)
        if (
            not len(hidden.rows)
            or hidden.search().simplest(range(3), CLEAR, negligible=SETTLED) != 1
        ):
            return None
        logistic = self.sample.logistic()
        parts = self.sample.table.threads.map(
            lambda trial: trial.two_valued_by_model(self.kinds, weights, logistic), trials
        )
        blend = Blend(Hidden.joined(parts), np.ones(count))
        return replace(logistic, weights=blend.weights[:, 1]) if blend.beats_first() else None

    def is_modal(self, at: int, weights: Array) -> bool:
        """Whether a category's hidden labels are missed less often by its most common level."""
        found = np.hstack([trial.mistakes(at, self.kinds, weights) for trial in self.trials])
        search: Search[str] = Search([{"mode": found[0], "blend": found[1]}.__getitem__])
        return bool(np.any(found[0] != found[1])) and search.simplest(["mode", "blend"]) == "mode"

    def members(self, weights: Array) -> list[WeightedMember]:
        """The members that have any weight, after they have seen all entries."""
        weighted = []
        for kind, own in zip(self.kinds, weights.T, strict=True):
            members = [each for trial in self.trials for each in trial.members[kind]]
            members = members if kind.name == "mixture" else members[:1]
            if members and own.any():
                share = own / len(members)
                weighted += [WeightedMember(share, kind.on_normal_scores, each) for each in members]

        def refined(each: WeightedMember) -> WeightedMember:
            return each._replace(
                member=each.member.refined(self.sample.views[each.on_normal_scores])
            )

        return list(self.sample.table.threads.map(refined, weighted))


def choose(
    sample: TableSample,
    n_clusters: int | None,
    rng: np.random.Generator,
    bar: ProgressBar,
) -> tuple[Ensemble | None, Logistic | None]:
    """Each is None where it adds nothing to the linear model.

    More than one cluster is asked for in the place of the linear model and the plain answer.
    """
    encoding, mixes = sample.encoding, (n_clusters or 0) > 1
    if n_clusters == 1 and not encoding.has_rare_levels.any():
        return None, None
    if not (trials := list(islice(_trials(sample, rng), 2 if mixes else None))):
        return None, None
    bar.begin("trying mixtures", None, " mixtures")
    stacking = _Stacking(sample, trials, rng, bar)
    if not mixes:
        stacking.kinds += [Kind("plain"), Kind("linear")]
        for trial in trials:
            trial.add_linear()
    if encoding.is_nominal.any():
        stacking.kinds.append(_EFFECTS)
        for trial in trials:
            trial.add_effects()
    # Each end of a column may hold only a few levels, whose ranks say little of their distances.
    if encoding.has_rare_levels.any() and sample.normal_scores.smoothed.knots:
        stacking.kinds.append(_SMOOTH_EFFECTS)
        for trial in trials:
            trial.add_smooth_effects()
    blend = stacking.add_models(n_clusters)
    weights, merit = blend.weights.copy(), np.ones(len(encoding.widths))
    if not mixes:
        merit = blend.linear_merit()
        weights[~blend.is_needed()] = np.eye(len(stacking.kinds))[LINEAR]
    modal = [
        at
        for at in np.flatnonzero(encoding.is_nominal).tolist()
        if stacking.is_modal(at, weights[at])
    ]
    logistic = None if n_clusters else stacking.logistic(weights)
    if not (mixes or modal or encoding.has_rare_levels.any() or np.any(weights[:, LINEAR] < 1)):
        return None, logistic
    steep = 0 * merit if mixes else stacking.steep_weights(weights)
    weights, none = weights[encoding.owners], np.zeros(sample.width)
    by_kind, scores = dict(zip(stacking.kinds, weights.T, strict=True)), sample.normal_scores
    of_effects = by_kind.get(_EFFECTS, none) + by_kind.get(_SMOOTH_EFFECTS, none)
    smooth = by_kind.get(_SMOOTH_EFFECTS, none) * ~encoding.is_nominal[encoding.owners]
    ensemble = Ensemble(
        sample.units,
        sample.normal_scores,
        stacking.members(weights),
        plain_weights=none if mixes else weights[:, PLAIN],
        effect_weights=of_effects,
        linear_merit=merit[encoding.owners],
        steep_weights=steep[encoding.owners],
        effects=sample.effects(scores)
        if of_effects.any() or encoding.has_rare_levels.any()
        else None,
        smooth_effects=(smooth, sample.effects(scores.smoothed)) if smooth.any() else None,
        modal=modal,
        extremes=sample.extremes,
    )
    return ensemble, logistic

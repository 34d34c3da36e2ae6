"""Short fits without some interactions, scored by how well they rank those."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from skwlra._data.entries import Entries
from skwlra._data.source import Source
from skwlra._models.implicit.confidence import Confidence
from skwlra._models.implicit.descent import Spectrum, axes, descend, model_of
from skwlra._models.implicit.neighbours import Neighbours, co_counts, popular_columns, regress
from skwlra._models.implicit.objective import ClickObjective
from skwlra._models.implicit.popularity import Popularity
from skwlra._models.implicit.scoring import scorer_of
from skwlra._optim.solvers.progress import Listener, Progress
from skwlra._prediction.top_n import ndcg, spans_of
from skwlra._utils.typing import Array

# Lists longer than the usual ten make the measure less noisy.
_LIST = 30
# Two models' NDCG differ by about 0.1 in a row, so this many rows settle their means to 0.002.
_MOST_ROWS = 4000
# A ranking settles long before the objective does.
_PASSES, _TOL = 12, 5e-4
# Without the usual tail of 5% of the interactions, the item-to-item term ranks as well. Where that
# tail is half of the columns, the term takes an eighth of the time.
_HEAD_SHARE = 0.95
# A component below this share of the ridge is shrunk a hundredfold, and changes no ranking.
DEAD = 0.01


class Setting(NamedTuple):
    """Of the factors."""

    rank: int
    lam: float
    level: float  # the mean confidence
    power: float  # of the counts


class Candidate(NamedTuple):
    """Without a setting, it is the most popular columns."""

    setting: Setting | None = None
    share: float = 0.0  # of the item-to-item term
    ridge: float = 0.0  # of that term


def n_alive(V: Array, lam: float) -> int:
    return int(np.count_nonzero(axes(V)[1] > DEAD * lam))


class RankingFold:
    """One fold, as a `Search` needs it. Each fit starts from the best so far."""

    def __init__(
        self,
        counts: Source,
        fold: Array,
        confidence_of: Callable[[Setting], Confidence],
        rng: np.random.Generator,
        shown: Listener | None,
    ) -> None:
        self._train, self._confidence_of = counts.without(fold), confidence_of
        self._rng, self._shown, self._popularity = rng, shown, Popularity.of(self._train)
        rows, columns, _ = counts.locate(fold)
        indptr = np.searchsorted(rows, np.arange(counts.shape[0] + 1))
        scored = np.sort(rng.permutation(np.unique(rows))[:_MOST_ROWS])
        hidden = Entries(indptr, columns, np.ones(len(fold)), None, counts.shape[1])
        self._known, self._hidden = self._train.resampled(scored), hidden.take_rows(scored)
        self.factors: dict[Setting, Array] = {}  # V
        self.measures: dict[Setting, float] = {}
        self._of_factors: dict[Setting, Array] = {}  # the losses without neighbours
        self._guesses: Array | None = None  # the rows' scores in the best fit
        self._latest: dict[str, tuple] = {}

    def _remembered(self, name: str, key: object, make: Callable[[], Any]) -> Any:
        """Only the latest of each name is kept, since they are large."""
        if name not in self._latest or self._latest[name][0] != key:
            self._latest.pop(name, None)
            self._latest[name] = key, make()
        return self._latest[name][1]

    def __call__(self, candidate: Candidate) -> Array:
        """Minus each scored row's NDCG."""
        setting = candidate.setting
        if setting is None:
            empty = np.empty((0, self._train.shape[1]))
            return self._losses(np.empty((self._hidden.shape[0], 0)), empty, None)
        if setting not in self.factors:
            self._fit(setting)
        if not candidate.share:
            return self._of_factors[setting]
        neighbours = Neighbours(self._head, self._regress(candidate.ridge), candidate.share)
        return self._losses(*self._solved(setting), neighbours)

    @cached_property
    def _regress(self) -> Callable[[float], Array]:
        """It keeps three results: a walk ends within two steps of the best ridge."""
        return lru_cache(3)(partial(regress, self._co_counts))

    @cached_property
    def _head(self) -> Array:
        return popular_columns(self._train, _HEAD_SHARE)

    @cached_property
    def _co_counts(self) -> Array:
        return co_counts(self._train, self._head)

    def _losses(self, scores: Array, components: Array, neighbours: Neighbours | None) -> Array:
        scorer = scorer_of(components, neighbours, self._popularity, np.float32)
        vectors, seen = self._popularity.vectors(scores), spans_of(self._known.entries)
        return -ndcg(scorer.best(vectors, seen, _LIST, self._train.threads)[0], self._hidden)

    def _solved(self, setting: Setting) -> tuple[Array, Array]:
        """The scored rows' scores, and the components."""

        def solve() -> tuple[Array, Array]:
            confidence, known = self._confidence_of(setting), self._known
            model = model_of(self.factors[setting], setting.lam, confidence, known.dtype)
            # What is left of removed components would only order the equally popular by chance.
            sizes = model.singular_values
            model = replace(model, singular_values=sizes * (sizes > DEAD * setting.lam))
            return model.transform(known, self._train.weight_unit), model.components

        return self._remembered("scores", setting, solve)

    def _fit(self, setting: Setting) -> None:
        confidence = self._confidence_of(setting)
        objective = self._remembered(
            "objective",
            confidence,
            lambda: ClickObjective.of(self._train, confidence, 1.0, precise=False),
        )
        objective = replace(objective, lam=setting.lam)
        V, guesses = self._start(objective, setting.rank)
        # A trial that ends early keeps some of the last ridge, and is ranked as if it had that one.
        progress = Progress(_PASSES, _TOL, self._shown, inexact=True, strict=True)
        at = descend(objective, V, progress, guesses)
        self.factors[setting] = at.point.V
        self._of_factors[setting] = self._losses(*self._solved(setting), None)
        measure = -float(self._of_factors[setting].mean())
        if measure > max(self.measures.values(), default=-1.0):
            self._guesses = at.guesses
        self.measures[setting] = measure

    def _start(self, objective: ClickObjective, rank: int) -> tuple[Array, Array | None]:
        spectrum = self._remembered(
            "spectrum", rank, lambda: Spectrum.of(objective, rank, self._rng)
        )
        best = max(self.measures, key=self.measures.__getitem__, default=None)
        if best is None or best.rank > rank:
            return spectrum.start(objective), None
        V, guesses = self.factors[best], self._guesses
        # A removed component is slow to grow again, and its direction is only rounding noise.
        kept = axes(V)[2][:, : n_alive(V, best.lam)]
        count = kept.shape[1]
        if guesses is not None:
            guesses = np.pad(guesses @ kept, ((0, 0), (0, rank - count)))
        return np.hstack([V @ kept, spectrum.start(objective, count)]), guesses

"""Short fits without some interactions, scored by how well they rank those."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from skwlra._backend.gaussians import spans
from skwlra._backend.light import sum_discounts
from skwlra._backend.products import sparse_times
from skwlra._data.entries import Entries
from skwlra._data.source import Source
from skwlra._models.implicit.confidence import Confidence
from skwlra._models.implicit.descent import Spectrum, descend
from skwlra._models.implicit.model import ClickModel
from skwlra._models.implicit.neighbours import co_counts, indicators, popular_columns, regress
from skwlra._models.implicit.objective import ClickObjective
from skwlra._models.implicit.popularity import Popularity
from skwlra._optim.solvers.progress import Listener, Progress
from skwlra._prediction.top_n import TILE_ROWS, discounts_and_ideals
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
    """Of a V with orthogonal columns."""
    return int(np.count_nonzero(np.einsum("jl,jl->l", V, V) > DEAD * lam))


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
        self._scored = scored = np.sort(rng.permutation(np.unique(rows))[:_MOST_ROWS])
        hidden = Entries(indptr, columns, np.ones(len(fold)), None, counts.shape[1])
        self._known, self._hidden = self._train.resampled(scored), hidden.take_rows(scored)
        self._head = popular_columns(self._train, _HEAD_SHARE)
        # With the head first, its term is added to a slice, and most counts of places end early.
        self._order = np.append(self._head, np.delete(np.arange(counts.shape[1]), self._head))
        places = np.argsort(self._order)
        self._patterns = [
            (e.indptr, places[e.indices]) for e in (self._known.entries, self._hidden)
        ]
        self.factors: dict[Setting, Array] = {}  # V, with orthogonal columns of falling length
        self.measures: dict[Setting, float] = {}
        self._scores: dict[Setting, Array] = {}  # the scored rows' Z
        self._of_factors: dict[Setting, Array] = {}  # the losses without neighbours
        self._guesses: Array | None = None  # all rows' Z in the best fit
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
        if setting is not None and setting not in self.factors:
            self._fit(setting)
        if setting is None or candidate.share:
            return self._losses(candidate)
        return self._of_factors[setting]

    @cached_property
    def _by_neighbours(self) -> Callable[[float], Array]:
        """The head's scores. It keeps three: a walk ends within two steps of the best ridge."""
        gram, entries = co_counts(self._train, self._head), self._known.entries
        return lru_cache(3)(partial(_predicted, gram, indicators(entries, self._head)))

    def _losses(self, candidate: Candidate) -> Array:
        (setting, share, ridge), (n_rows, n_columns) = candidate, self._hidden.shape
        Z, V = np.empty((n_rows, 0)), np.empty((n_columns, 0))
        if setting is not None:
            # What is left of removed components would only order the equally popular by chance.
            alive = n_alive(self.factors[setting], setting.lam)
            Z, V = self._scores[setting][:, :alive], self.factors[setting][self._order, :alive]
        lengths, n_head = np.linalg.norm(V, axis=0), len(self._head)
        vectors = self._popularity.vectors(Z * lengths).astype(np.float32)
        columns = np.vstack([(V / lengths).T, self._popularity.shares[self._order]], dtype="f")
        columns[:-1, :n_head] *= 1 - share
        extra = self._by_neighbours(ridge) if share else None
        (discounts, ideals), gains = discounts_and_ideals(_LIST, self._hidden), np.empty(n_rows)

        def fill(span: slice) -> None:
            scores = vectors[span] @ columns
            if extra is not None:
                scores[:, :n_head] += share * extra[span]
            seen, hidden = ((indptr[span.start :], indices) for indptr, indices in self._patterns)
            sum_discounts(scores, seen, hidden, discounts, gains[span])

        list(self._train.threads.map(fill, spans(n_rows, n_columns, least=TILE_ROWS)))
        return -gains / ideals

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
        axes = np.linalg.eigh(at.point.V.T @ at.point.V)[1][:, ::-1]
        self.factors[setting] = V = at.point.V @ axes
        if at.guesses is None:  # the rows are not at hand
            lengths = np.maximum(np.linalg.norm(V, axis=0), np.finfo(np.float32).tiny)
            model = ClickModel((V / lengths).T, lengths**2, setting.lam, confidence)
            self._scores[setting] = model.transform(self._known, self._train.weight_unit) / lengths
        else:
            guesses = at.guesses @ axes.astype(at.guesses.dtype)
            self._scores[setting] = guesses[self._scored]
        self._of_factors[setting] = self._losses(Candidate(setting))
        measure = -float(self._of_factors[setting].mean())
        if measure > max(self.measures.values(), default=-1.0):
            self._guesses = guesses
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
        count = n_alive(V, best.lam)
        if guesses is not None:
            guesses = np.pad(guesses[:, :count], ((0, 0), (0, rank - count)))
        return np.hstack([V[:, :count], spectrum.start(objective, count)]), guesses


def _predicted(gram: Array, seen: csr_array, ridge: float) -> Array:
    return sparse_times(seen, regress(gram, ridge))

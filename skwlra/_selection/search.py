"""Choosing among candidate settings by their losses on hidden entries.

All candidates meet the same hidden cells, so they are compared by paired differences, whose
standard error is far below that of either loss.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from skwlra._utils.typing import Array

Candidate = TypeVar("Candidate", bound=Hashable)

# In standard errors: the usual 95% level.
CLEAR = 2.0
# A choice is settled once it is known to lose under this share of the mean squared error, which
# is 1% of the error itself.
SETTLED = 0.02
# A mean of N squared normal errors is known to √(2/N), which is `SETTLED` for this many.
ENOUGH_HIDDEN = round(2 / SETTLED**2)
# A share of the mean squared error that is no reason for a more complex model, however sure it is.
NEGLIGIBLE = SETTLED / 20
# A mean over this many independent groups has a standard error that is itself known to 10%.
N_GROUPS = 50


def grouped(rows: Array, losses: Array) -> Array:
    """Some cells' losses, summed in `N_GROUPS` groups of whole rows, which add up over parts."""
    return np.bincount(rows % N_GROUPS, losses, N_GROUPS)


class Difference(NamedTuple):
    """By how much one candidate's mean loss exceeds another's."""

    mean: float
    standard_error: float

    @classmethod
    def of(cls, differences: Array) -> "Difference":
        """From those of independent groups."""
        unit = np.abs(differences).max() or 1.0
        spread = unit * np.std(differences / unit) / np.sqrt(max(len(differences) - 1, 1))
        return cls(float(differences.mean()), float(spread))

    @property
    def is_clear(self) -> bool:
        return self.mean > CLEAR * self.standard_error


class Search(Generic[Candidate]):
    """Scores candidates on as many folds as it takes to choose among them.

    Each of `folds` fits a candidate without its own hidden entries, and returns its losses on
    them. Those are sums over independent groups, such as rows or `grouped` rows, in the same order
    for every candidate. A fold may start each fit from its last: it meets the candidates in the
    order in which they were first scored. With `all_folds`, every fold is used from the start.
    """

    def __init__(
        self, folds: Iterable[Callable[[Candidate], Array]], *, all_folds: bool = False
    ) -> None:
        self._unused = iter(folds)
        self.folds: list[Callable[[Candidate], Array]] = []
        self._losses: dict[Candidate, list[Array]] = {}
        while self.add_fold() and all_folds:
            pass

    def add_fold(self) -> bool:
        """False if there is none left. Candidates meet it when they are next asked about."""
        fold = next(self._unused, None)
        self.folds += [] if fold is None else [fold]
        return fold is not None

    def losses(self, candidate: Candidate) -> Array:
        """Those of all groups of all folds so far."""
        known = self._losses.setdefault(candidate, [])
        known.extend(fold(candidate) for fold in self.folds[len(known) :])
        return np.concatenate(known)

    def loss(self, candidate: Candidate) -> float:
        return float(self.losses(candidate).mean())

    def difference(self, candidate: Candidate, other: Candidate) -> Difference:
        return Difference.of(self.losses(candidate) - self.losses(other))

    def walk(self, candidates: Iterable[Candidate], patience: int = 1) -> list[Candidate]:
        """Score candidates in turn, until `patience` in a row fail to improve on the best."""
        scored: list[Candidate] = []
        for candidate in candidates:
            scored.append(candidate)
            if len(scored) - 1 - np.argmin([self.loss(each) for each in scored]) >= patience:
                break
        return scored

    def simplest(
        self, candidates: Sequence[Candidate], tolerance: float = 1.0, *, negligible: float = 0.0
    ) -> Candidate:
        """The first candidate within `tolerance` standard errors of the least loss.

        Listed from the plain answer to the most complex, this is the one-standard-error rule of
        Breiman et al., "Classification and Regression Trees", 1984. A `negligible` share of that
        loss ties too.
        """
        least = min(candidates, key=self.loss)
        excesses = ((each, self.difference(each, least)) for each in candidates)
        tie = negligible * abs(self.loss(least))
        return next(each for each, (mean, error) in excesses if mean <= max(tolerance * error, tie))

    def choose(
        self, candidates: Sequence[Candidate], tolerance: float = 1.0, *, negligible: float = 0.0
    ) -> Candidate:
        """`simplest`, with more folds while another candidate could still be markedly better.

        Candidates that are clearly worse than the best meet no further fold.
        """
        while True:
            choice = self.simplest(candidates, tolerance, negligible=negligible)
            contenders = [each for each in candidates if not self.difference(each, choice).is_clear]
            if self.is_settled(choice, candidates) or not self.add_fold():
                return choice
            candidates = contenders

    def is_settled(self, choice: Candidate, candidates: Sequence[Candidate]) -> bool:
        """Whether no candidate could be markedly better than the `choice`."""
        leads = (self.difference(each, choice) for each in candidates)
        most_regret = max(CLEAR * error - mean for mean, error in leads)
        return most_regret <= SETTLED * abs(self.loss(choice))

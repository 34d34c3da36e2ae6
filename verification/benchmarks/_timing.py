"""Wall-clock times, and the shortest fit that reaches a target."""

import time
from collections.abc import Callable, Sequence
from statistics import geometric_mean
from typing import Any, NamedTuple, TypeVar

import numpy as np

from skwlra import RiemannianWLRA
from verification.benchmarks._data import Problem
from verification.benchmarks._objective import Factors, objective
from verification.benchmarks._options import Options

T = TypeVar("T")
# Where a peer has converged, rounding alone would decide whether its objective can be reached.
SLACK = 1e-9
_MOST_REPEATS, _BUDGET = 5, 2.0
_LONGER_FITS = (25, 300)


def timed(function: Callable[[], T], budget: float = _BUDGET) -> tuple[float, T]:
    """The least time of up to five calls, which stop once they have taken `budget` seconds."""
    times: list[float] = []
    while True:
        started = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - started)
        if len(times) == _MOST_REPEATS or sum(times) >= budget:
            return min(times), result


def fit_ours(problem: Problem, options: Options, rank: int, **settings: Any) -> RiemannianWLRA:
    settings = {"n_jobs": options.threads, "random_state": options.seed, **settings}
    return RiemannianWLRA(rank, **settings).fit(problem.X, weights=problem.W)


class Reached(NamedTuple):
    """The shortest fit that reaches a target. Both fields are None if none does."""

    passes: int | None
    seconds: float | None

    def ratio(self, peer_seconds: float) -> float | None:
        return None if self.seconds is None else peer_seconds / self.seconds


class Race:
    """Fits of one problem that differ in `max_iter`, each judged by `measure` alone."""

    def __init__(self, fit: Callable[[int], Any], measure: Callable[[Any], float]) -> None:
        self._fit, self.measure = fit, measure
        self._values: dict[int, float] = {}
        self._histories: dict[int, Any] = {}
        self._first_seconds: dict[int, float] = {}

    @classmethod
    def of(cls, problem: Problem, options: Options, rank: int, **settings: Any) -> "Race":
        lam, penalty = settings["lam"], settings.get("penalty", "frobenius")
        settings = {"tol": 1e-12, **settings}
        return cls(
            lambda passes: fit_ours(problem, options, rank, max_iter=passes, **settings),
            lambda model: objective(problem, Factors.of(model), lam, penalty),
        )

    def enter(self, passes: int, seconds: float, model: Any) -> None:
        """Take in a fit that has been made already."""
        self._values[passes] = self.measure(model)
        self._histories[passes] = model.history_["objective"]
        self._first_seconds[passes] = seconds

    def value(self, passes: int) -> float:
        if passes not in self._values:
            self.enter(passes, *timed(lambda: self._fit(passes), budget=0))
        return self._values[passes]

    def seconds(self, passes: int) -> float:
        self.value(passes)  # the warm-up
        if self._first_seconds[passes] >= _BUDGET and passes != next(iter(self._values)):
            # A long fit is timed once, and the race's first has warmed the others up.
            return self._first_seconds[passes]
        return timed(lambda: self._fit(passes))[0]

    def to(self, target: float, history_unit: float = 1.0) -> Reached:
        """`history_unit` turns what is measured into the objective of the fits' histories."""
        target *= 1 + SLACK
        lengths = (*sorted(self._values), *_LONGER_FITS)
        enough = next((passes for passes in lengths if self.value(passes) <= target), None)
        if enough is None:
            return Reached(None, None)
        # The history only gives a guess: its first rows are estimates, and all are our own.
        history = self._histories[enough]
        hits = np.flatnonzero(history <= target * history_unit)
        probe = int(hits[0]) + 1 if len(hits) else len(history)
        too_few, step = 0, 1
        while enough - too_few > 1:
            if not too_few < probe < enough:
                probe = (too_few + enough) // 2
            if self.value(probe) <= target:
                enough, probe = probe, probe - step
            else:
                too_few, probe = probe, probe + step
            step *= 2
        return Reached(enough, self.seconds(enough))


def mean_and_least(ratios: Sequence[float | None]) -> tuple[float | None, float | None]:
    """The geometric mean and the least ratio. Leaving out a miss would flatter both."""
    reached = [ratio for ratio in ratios if ratio is not None]
    if len(reached) < len(ratios):
        return None, None
    return geometric_mean(reached), min(reached)

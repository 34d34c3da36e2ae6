"""Problems full of local minima: whether ten starts reach the best known RMS."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

from skwlra._models.riemannian import descent
from verification.benchmarks._data import Problem, load
from verification.benchmarks._objective import Factors, objective
from verification.benchmarks._options import Options
from verification.benchmarks._report import Report
from verification.benchmarks._timing import fit_ours, timed

NEEDS = ()
_SETS = ("dino_trimmed", "dino", "giraffe", "face")
_COLUMNS = (
    "Data",
    "Seed",
    "Best known RMS:.6f",
    "Our RMS:.6f",
    "Ratio:.5f",
    "Reached",
    "Seconds",
    "Starts that reach it",
)


def matches(rms: float, best: float) -> bool:
    """Whether `rms` is above `best` by at most half a unit of its fifth digit."""
    return rms <= best + 0.5 * 10 ** (math.floor(math.log10(best)) - 4)


@contextmanager
def watch_starts() -> Iterator[list[float]]:
    """The RMS at which each start ends. The estimator only reports the best one."""
    ends: list[float] = []
    descend = descent.descend

    def watched(solved: Any, *arguments: Any, **keywords: Any) -> Any:
        result = descend(solved, *arguments, **keywords)
        ends.append(math.sqrt(solved.reported_value(result.end.value)))
        return result

    with patch.object(descent, "descend", watched):
        yield ends


def run(options: Options, report: Report) -> None:
    names, n_seeds, n_init = (_SETS[:1], 1, 2) if options.quick else (_SETS, 3, 10)
    loaded = {n: load(f"lrmf_{n}", ("X", "rank", "best_rms"), options, report) for n in names}
    found = {name: arrays for name, arrays in loaded.items() if arrays is not None}
    if not found:
        return
    report.table(_COLUMNS)
    reached, times = [], []
    for name, (X, rank, best_rms) in found.items():
        problem, best, starts = Problem(name, X), float(best_rms), []
        fit = partial(fit_ours, problem, options, int(rank), lam=0, center=None, tol=1e-10)
        fit(n_init=2)
        for seed in range(options.seed, options.seed + n_seeds):
            with watch_starts() as ends:
                seconds, model = timed(partial(fit, n_init=n_init, random_state=seed), budget=0)
            rms = math.sqrt(objective(problem, Factors.of(model)))
            successes = [matches(end, best) for end in ends]
            starts += successes
            reached.append(matches(rms, best))
            times.append(seconds)
            report.row(name, seed, best, rms, rms / best, reached[-1], seconds, _share(successes))
        report.summary(f"{name}, starts that reach the best known RMS", _share(starts))
    report.summary("Fits that reach the best known RMS", _share(reached))
    report.summary("Longest fit (s)", max(times))


def _share(successes: list[bool]) -> str:
    return f"{sum(successes)} of {len(successes)}"

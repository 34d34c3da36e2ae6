"""Checking laws on many problems, each of which goes to one estimator."""

import sys
import warnings
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from sklearn.utils.parallel import Parallel, delayed

from verification.claims.laws._draws import draw
from verification.claims.laws._errors import Reading
from verification.claims.laws._trial import Trial

Law = Callable[[Trial, np.random.Generator], Iterator[Reading]]
Drawn = Callable[[int, str], Trial]  # from a seed, for an estimator

# The first six turns, which are the quick run, have each estimator once.
ROTATION = (
    *("BayesianWLRA", "RiemannianWLRA", "WLRAImputer", "WeightedNMF", "ImplicitWLRA"),
    *("RiemannianWLRACV", "WLRAImputer", "BayesianWLRA", "BayesianWLRA", "RiemannianWLRA"),
    *("WLRAImputer", "WeightedNMF", "ImplicitWLRA", "BayesianWLRA", "RiemannianWLRA"),
    "WLRAImputer",
)


class Result(NamedTuple):
    """What one law says of one problem."""

    law: str
    seed: int
    estimator: str
    kind: str
    faults: list[str]
    ratio: float  # the worst of its answers' errors, over the plain answer's

    def describe(self, what: str) -> str:
        return f"--seeds {self.seed} --estimator {self.estimator} ({self.kind}): {what}."


def _trial(seed: int, estimator: str) -> Trial:
    return Trial(estimator, draw(seed, estimator))


def judge(
    laws: Mapping[str, Law], seed: int, estimator: str | None = None, drawn: Drawn = _trial
) -> list[Result]:
    """A result for each law that applies."""
    estimator = estimator or ROTATION[seed % len(ROTATION)]
    trial, results = drawn(seed, estimator), []
    for name, law in laws.items():
        trial.ratios.clear()
        readings: list[Reading] = []
        try:
            with warnings.catch_warnings(action="ignore"):  # a warning excuses no wrong answer
                readings.extend(
                    law(trial, np.random.default_rng([seed, zlib.crc32(name.encode())]))
                )
        except Exception as error:  # the data is valid, so this breaks the law
            readings.append(Reading(False, f"{type(error).__name__}: {error}"))
        if readings:
            faults = [reading.text for reading in readings if not reading.holds]
            kind, ratio = trial.problem.description, max(trial.ratios, default=0.0)
            results.append(Result(name, seed, estimator, kind, faults, ratio))
    return results


def survey(
    laws: Mapping[str, Law],
    seeds: Sequence[int],
    estimator: str | None,
    jobs: int,
    drawn: Drawn = _trial,
) -> list[Result]:
    results: list[Result] = []
    tasks = (delayed(judge)(laws, seed, estimator, drawn) for seed in seeds)
    for done, found in enumerate(Parallel(jobs, return_as="generator")(tasks), start=1):
        results += found
        for result in found:  # a long run may be interrupted
            if result.faults:
                print(result.law, result.describe("; ".join(result.faults)), file=sys.stderr)
        if done % 25 == 0:
            broken = sum(bool(result.faults) for result in results)
            print(f"{done} of {len(seeds)} problems, {broken} failures", file=sys.stderr)
    return results

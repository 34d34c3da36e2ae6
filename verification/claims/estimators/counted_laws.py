"""The laws of the defaults, for the Bayesian and non-negative models of counts and answers."""

from collections import Counter
from functools import partial

from verification._claim import Claim, Context, Finding
from verification.claims.laws import SHARE
from verification.claims.laws._counted import CountedTrial
from verification.claims.laws._survey import survey
from verification.claims.laws.counted import LAWS


def _laws(estimator: str, context: Context) -> Finding:
    count = context.count(2, 30)
    seeds = context.seeds or range(context.seed * count, (context.seed + 1) * count)
    results = survey(LAWS, seeds, estimator, context.jobs, CountedTrial.drawn)
    failed = [result for result in results if result.faults]
    tried, broken = (Counter(result.law for result in part) for part in (results, failed))
    counts = ", ".join(f"{law} {tried[law] - broken[law]}/{tried[law]}" for law in tried)
    worst = max(result.ratio for result in results)
    notes = [f"The laws hold for {counts}. The worst error is {worst:.3g} times the plain one."]
    notes += [result.describe(f"{result.law}: {'; '.join(result.faults)}") for result in failed]
    share = min(1 - broken[law] / tried[law] for law in tried)
    return Finding(f"least share of {len(seeds)} problems", share, ">=", SHARE, notes=notes)


CLAIMS: list[Claim] = [
    Claim(name, estimator, statement, "simulation", "observed", partial(_laws, estimator))
    for name, estimator, statement in (
        (
            "likelihood-laws-bayesian",
            "BayesianWLRA",
            "A default fit of counts or answers keeps the laws of symmetry, ignorance, the plain "
            "answer, the seed, cliffs and error bars.",
        ),
        (
            "likelihood-laws-nmf",
            "WeightedNMF",
            "A default fit of counts keeps the laws of symmetry, ignorance, the plain answer, the "
            "seed and cliffs.",
        ),
    )
]

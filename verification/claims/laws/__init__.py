"""The laws that the estimators' defaults keep. Each public module checks one.

docs/laws.md says how each law is read, and on which problems.
"""

from collections import Counter
from functools import partial

from verification._claim import Claim, Context, Finding
from verification.claims.laws import (
    cliffs,
    error_bars,
    ignorance,
    meaning,
    plain,
    seed,
    symmetry,
    wild,
)
from verification.claims.laws._errors import TWICE
from verification.claims.laws._survey import ROTATION, Law, Result, survey

SHARE = 0.98
_WORST = "law-worst-error"
_STATEMENTS: dict[str, tuple[Law, str]] = {
    "law-symmetry": (
        symmetry.check,
        "Shifting or scaling the data, scaling the weights, reordering, or another input form "
        "changes only what it must.",
    ),
    "law-ignorance": (
        ignorance.check,
        "Where the data says little, the answer is the typical value, with a wide error bar, and "
        "other lines do not change.",
    ),
    "law-plain": (plain.check, "The error in the gaps is at most that of column means."),
    "law-seed": (seed.check, "Another random_state gives the same error and the same variances."),
    "law-cliffs": (cliffs.check, "A few more entries, rows or levels change the error a little."),
    "law-error-bars": (error_bars.check, "90% intervals hold 86 to 94% of the values in the gaps."),
    "law-wild": (
        wild.check,
        "In the imputer and under a robust loss, a wild value spoils no other cell, and is found.",
    ),
    "law-meaning": (
        meaning.check,
        "Nothing is inferred from the data's range, and what is ambiguous gets a message.",
    ),
}
LAWS = {name: law for name, (law, _) in _STATEMENTS.items()}


def _results(context: Context, name: str) -> list[Result]:
    """The laws that were chosen are checked together, since they share fits."""
    names = [law for law in LAWS if law == name or law in context.chosen] or list(LAWS)
    key = " ".join(names)
    if key not in context.shared:
        count = context.count(len(set(ROTATION)), 2 * len(ROTATION))
        seeds = context.seeds or range(context.seed * count, (context.seed + 1) * count)
        laws = {name: LAWS[name] for name in names}
        context.shared[key] = survey(laws, seeds, context.estimator, context.jobs)
    return [result for result in context.shared[key] if name in (result.law, _WORST)]


def _share(name: str, context: Context) -> Finding:
    results = _results(context, name)
    if not results:
        return Finding("it applies to none of the problems", 1.0, ">=", SHARE)
    failed = [result for result in results if result.faults]
    tried, broken = (Counter(result.estimator for result in part) for part in (results, failed))
    counts = ", ".join(f"{key} {tried[key] - broken[key]}/{tried[key]}" for key in sorted(tried))
    worst = max(result.ratio for result in results)
    notes = [f"It holds for {counts}. The worst error is {worst:.3g} times the plain one."]
    notes += [result.describe("; ".join(result.faults)) for result in failed]
    share = 1 - len(failed) / len(results)
    return Finding(f"share of {len(results)} problems", share, ">=", SHARE, notes=notes)


def _worst_error(context: Context) -> Finding:
    results = sorted(_results(context, _WORST), key=lambda result: -result.ratio)
    named = [result for result in results if result.ratio > TWICE] or results[:1]
    notes = [result.describe(f"{result.ratio:.3g} in {result.law}") for result in named]
    worst = results[0].ratio if results else 0.0
    return Finding("error over the plain one", worst, "<=", TWICE, notes=notes)


CLAIMS: list[Claim] = [
    *(
        Claim(name, "Defaults", statement, "simulation", "observed", partial(_share, name))
        for name, (_, statement) in _STATEMENTS.items()
    ),
    Claim(
        _WORST,
        "Defaults",
        "No answer in those checks has over twice the error of column means.",
        "simulation",
        "observed",
        _worst_error,
    ),
]

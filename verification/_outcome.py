"""Checking one claim, and its verdict."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from verification._claim import Claim, Context, Finding, Scope

SCOPES: dict[Scope, str] = {
    "all sizes": "proved for every m, n and k, by algebra in which the sizes are free",
    "fixed sizes": "proved for every real input, or on one example, at fixed small sizes only",
    "observed": "seen in floating point on the cases tried, which is evidence and not proof",
}


@dataclass(frozen=True)
class Outcome:
    """A check's finding, or the error that it raised."""

    claim: Claim
    finding: Finding | None
    error: str | None
    seconds: float

    @property
    def verdict(self) -> Literal["pass", "erratum", "FAIL"]:
        if self.finding is None or not self.finding.holds:
            return "FAIL"
        return "erratum" if self.claim.erratum else "pass"

    @property
    def figure(self) -> str:
        """The worst figure beside its limit."""
        if (finding := self.finding) is None:
            return "error"
        relation = finding.relation if finding.holds else f"is not {finding.relation}"
        # Three digits, unless they would hide the difference.
        digits = next(
            (n for n in range(3, 18) if f"{finding.value:.{n}g}" != f"{finding.limit:.{n}g}"), 3
        )
        return f"{finding.value:.{digits}g} {relation} {finding.limit:.{digits}g}"

    @property
    def detail(self) -> str:
        return (self.error or "") if self.finding is None else self.finding.detail

    @property
    def notes(self) -> Sequence[str]:
        return () if self.finding is None else self.finding.notes


def run_claim(claim: Claim, context: Context) -> Outcome:
    start = time.perf_counter()
    finding, message = None, None
    try:
        finding = claim.check(context)
    except Exception as error:  # a wrong formula may well raise, and the other claims still count
        message = f"{type(error).__name__}: {error}"
    return Outcome(claim, finding, message, time.perf_counter() - start)


def summary(outcomes: Sequence[Outcome], context: Context) -> str:
    counts = Counter(outcome.verdict for outcome in outcomes)
    seconds = sum(outcome.seconds for outcome in outcomes)
    return (
        f"Passed: {counts['pass']}. Errata confirmed: {counts['erratum']}. "
        f"Failed: {counts['FAIL']}. "
        f"Seed {context.seed}{', thorough' if context.thorough else ''}, {seconds:.0f} s."
    )

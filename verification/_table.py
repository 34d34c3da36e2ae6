"""The terminal's table, at most 120 columns wide."""

import textwrap
from collections.abc import Sequence
from itertools import zip_longest

from verification._claim import Claim, Context
from verification._outcome import SCOPES, Outcome, summary

_WIDTH = 120
_RESULT_WIDTHS = (16, 44, 18, 27, 7)
_LISTING_WIDTHS = (28, 16, 50, 18)


def header() -> str:
    titles = "Subject", "Claim", "Method, scope", "Worst figure", "Verdict"
    return f"{_columns(titles, _RESULT_WIDTHS)}\n{'-' * _WIDTH}"


def row(outcome: Outcome) -> str:
    claim, finding = outcome.claim, outcome.finding
    cells = (
        claim.reference,
        f"{claim.name}: {claim.statement}",
        f"{claim.method}\n{claim.scope}",
        outcome.figure if finding is None else f"{outcome.figure}\n{finding.measure}",
        outcome.verdict,
    )
    text = _columns(cells, _RESULT_WIDTHS)
    indent = _RESULT_WIDTHS[0]
    for note in filter(None, (outcome.detail * (outcome.verdict != "pass"), *outcome.notes)):
        text += "\n" + _columns(("", note), (indent, _WIDTH - indent - 2))
    return text + "\n"


def footer(outcomes: Sequence[Outcome], context: Context) -> str:
    lines = ["-" * _WIDTH, *(f"{scope}: {meaning}." for scope, meaning in SCOPES.items())]
    lines += ["", summary(outcomes, context)]
    if failed := [outcome.claim.name for outcome in outcomes if outcome.verdict == "FAIL"]:
        lines += textwrap.wrap(f"Failing: {' '.join(failed)}", _WIDTH, break_on_hyphens=False)
    return "\n".join(lines)


def listing(claims: Sequence[Claim]) -> str:
    lines = [_columns(("Name", "Subject", "Claim", "Method, scope"), _LISTING_WIDTHS), "-" * _WIDTH]
    for claim in claims:
        cells = claim.name, claim.reference, claim.statement, f"{claim.method}\n{claim.scope}"
        lines.append(_columns(cells, _LISTING_WIDTHS))
    return "\n".join(lines)


def _columns(cells: Sequence[str], widths: Sequence[int]) -> str:
    wrapped = [
        [
            line
            for paragraph in cell.splitlines()
            for line in textwrap.wrap(paragraph, width, break_on_hyphens=False)
        ]
        for cell, width in zip(cells, widths, strict=True)
    ]
    return "\n".join(
        "  ".join(part.ljust(width) for part, width in zip(parts, widths, strict=True)).rstrip()
        for parts in zip_longest(*wrapped, fillvalue="")
    )

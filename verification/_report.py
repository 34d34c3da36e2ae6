"""The files that `--output` writes: results.json, report.md and the figures."""

import json
import math
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from verification._claim import Context
from verification._outcome import SCOPES, Outcome, summary

_PACKAGES = ("skwlra", "numpy", "scipy", "numba", "sympy", "pymanopt")


def write_report(folder: Path, outcomes: Sequence[Outcome], context: Context) -> Path:
    """Return the path of report.md."""
    results = {
        "seed": context.seed,
        "thorough": context.thorough,
        "seeds": context.seeds and [context.seeds.start, context.seeds.stop],
        "versions": {package: version(package) for package in _PACKAGES},
        "passed": all(outcome.verdict != "FAIL" for outcome in outcomes),
        "claims": [_record(outcome) for outcome in outcomes],
    }
    text = json.dumps(results, indent=2, ensure_ascii=False, allow_nan=False)
    (folder / "results.json").write_text(text + "\n", encoding="utf-8")

    lines = ["# Claims, checked against skwlra", "", summary(outcomes, context), ""]
    lines += [f"- **{scope}**: {meaning}." for scope, meaning in SCOPES.items()]
    lines += ["", "| Subject | Name | Claim | Method | Scope | Worst figure | Verdict |"]
    lines += ["|---" * 7 + "|", *map(_row, outcomes)]
    for outcome in outcomes:
        if notes := list(filter(None, (outcome.detail, *outcome.notes, *_draw(folder, outcome)))):
            lines += ["", f"## {outcome.claim.name}", "", "\n\n".join(notes)]
    report = folder / "report.md"
    report.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return report


def _record(outcome: Outcome) -> dict[str, Any]:
    claim, finding = outcome.claim, outcome.finding
    fields = "name", "reference", "statement", "method", "scope", "erratum"
    return {
        **{name: getattr(claim, name) for name in fields},
        "verdict": outcome.verdict,
        "measure": finding and finding.measure,
        "value": finding and _number(finding.value),
        "relation": finding and finding.relation,
        "limit": finding and _number(finding.limit),
        "detail": finding and finding.detail,
        "notes": list(outcome.notes),
        "error": outcome.error,
        "seconds": round(outcome.seconds, 3),
    }


def _number(value: float) -> float | None:
    """JSON has no NaN or infinity."""
    return float(value) if math.isfinite(value) else None


def _row(outcome: Outcome) -> str:
    claim, finding = outcome.claim, outcome.finding
    figure = outcome.figure if finding is None else f"{outcome.figure} ({finding.measure})"
    cells = claim.reference, f"`{claim.name}`", claim.statement, claim.method, claim.scope
    escaped = (cell.replace("|", "\\|") for cell in (*cells, figure, outcome.verdict))
    return f"| {' | '.join(escaped)} |"


def _draw(folder: Path, outcome: Outcome) -> list[str]:
    """Save the finding's figures, and return a line of Markdown for each."""
    from matplotlib.figure import Figure  # part of the extra, which --help must not need

    lines = []
    for stem, draw in (outcome.finding.figures if outcome.finding else {}).items():
        figure = Figure(figsize=(8, 4.5), layout="constrained")
        try:
            draw(figure)
            figure.savefig(folder / f"{stem}.png", dpi=130)
        except (ArithmeticError, ValueError) as error:  # a failed check may leave only NaN to draw
            lines.append(f"The figure {stem} could not be drawn: {error}")
        else:
            lines.append(f"![{stem}]({stem}.png)")
    return lines

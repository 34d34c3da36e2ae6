"""The numbers behind the figures, and the paper's statements judged against them."""

import numpy as np

from skwlra._paper.bounds import paper_limit
from verification.section4._experiment import N_STEPS, RANK, Comparison

# The paper's "barely" and "extremely close" describe a plot, so they are judged as a share of
# the height that its curves span.
NEGLIGIBLE = 0.02


def judge(comparisons: list[Comparison]) -> list[tuple[str, bool]]:
    """Each statement of Section 4 about its figures, and whether these runs bear it out."""
    large, middle, small = comparisons
    curves = [curve for each in comparisons for curve in (each.adaptive, each.deterministic)]
    negligible = NEGLIGIBLE * np.ptp([curve.loss for curve in curves])
    yellow, brown = small.adaptive.loss, large.deterministic.loss
    leads = [each.adaptive.fall - each.deterministic.fall for each in comparisons]
    return [
        (
            "Each kappa satisfies (3.21)",
            all(each.kappa < paper_limit(RANK, each.lambda_) for each in comparisons),
        ),
        (
            "Adaptive at 1e-04 is the best of the six",
            all(large.adaptive.fall > curve.fall for curve in curves[1:]),
        ),
        (
            "Adaptive at 1e-08 is extremely close to deterministic at 1e-04",
            np.abs(yellow - brown).max() < negligible,
        ),
        ("Those two barely change the loss", max(np.ptp(yellow), np.ptp(brown)) < negligible),
        ("Adaptive beats deterministic at 1e-04", large.adaptive.fall > large.deterministic.fall),
        ("Adaptive beats deterministic at 1e-06", middle.adaptive.fall > middle.deterministic.fall),
        ("Deterministic beats adaptive at 1e-08", small.adaptive.fall < small.deterministic.fall),
        ("Adaptive loses ground as lambda falls", leads[0] > leads[1] > leads[2]),
    ]


def describe(comparisons: list[Comparison]) -> str:
    """The report, in ASCII so that any console can show it."""
    lines = [
        f"The loss (F without the penalty) starts at {comparisons[0].adaptive.loss[0]:.6g}. "
        f"After {N_STEPS} steps:",
        "lambda  method         fall in loss  sum of rates  last/first rate - 1  x moved by",
    ]
    for each in comparisons:
        for name, curve in ("adaptive", each.adaptive), ("deterministic", each.deterministic):
            lines.append(
                f"{each.lambda_:<8.0e}{name:<13}{curve.fall:14.2e}{curve.rates.sum():14.2e}"
                f"{curve.rates[-1] / curve.rates[0] - 1:21.2e}{curve.x_distance:12.1e}"
            )
    lines += [
        "",
        "The objective F, and the default solver on the same problem:",
        "lambda   F at start   F adaptive    F default  its loss  passes  CPU seconds",
    ]
    for each in comparisons:
        start, end, default = each.adaptive.objective[0], each.adaptive.objective[-1], each.default
        lines.append(
            f"{each.lambda_:<6.0e}{start:13.8g}{end:13.8g}{default.objective:13.5g}"
            f"{default.loss:10.4g}{len(default.objectives):8}{default.seconds:13.1f}"
            + ("" if default.converged else "  (stopped before converging)")
        )
    lines += ["", "The paper's statements:"]
    for statement, holds in judge(comparisons):
        lines.append(f"{'reproduced' if holds else 'NOT reproduced':<16}{statement}")
    return "\n".join(lines)

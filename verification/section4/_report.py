"""The numbers behind the figures, and the paper's statements judged against them."""

from collections.abc import Sequence

import numpy as np

from skwlra._models.riemannian.paper.bounds import paper_limit
from verification.section4._experiment import N_STEPS, RANK, Comparison, Pair

# The paper's "barely" and "extremely close" describe a plot, so they are judged as a share of
# the height that its curves span.
NEGLIGIBLE = 0.02
# A statement holds if this share of the seeds bears it out, and fails if as many contradict it.
MOST = 0.75


def judge(pairs: Sequence[Pair]) -> list[tuple[str, bool]]:
    """Each statement of Section 4 about its figures, and whether these runs bear it out."""
    large, middle, small = pairs
    curves = [curve for each in pairs for curve in (each.adaptive, each.deterministic)]
    negligible = NEGLIGIBLE * np.ptp([curve.loss for curve in curves])
    yellow, brown = small.adaptive.loss, large.deterministic.loss
    leads = [each.adaptive.fall - each.deterministic.fall for each in pairs]
    return [
        (
            "Each kappa satisfies (3.21)",
            all(each.kappa < paper_limit(RANK, each.lambda_) for each in pairs),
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
    """The report on one seed, in ASCII so that any console can show it."""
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
    return "\n".join(lines)


def summarise(runs: Sequence[Sequence[Pair]]) -> str:
    """The report on all seeds, from the pairs of each."""
    return "\n".join([*_falls(runs), "", *_verdicts(runs)])


def _falls(runs: Sequence[Sequence[Pair]]) -> list[str]:
    rows = []
    for pairs in zip(*runs, strict=True):
        for name in "adaptive", "deterministic":
            curves = [getattr(pair, name) for pair in pairs]
            travel = np.median([curve.rates.sum() for curve in curves])
            falls = np.array([curve.fall for curve in curves])
            line = (
                f"{pairs[0].lambda_:<8.0e}{name:<13}{travel:21.1e}{np.median(falls):13.1e}"
                f"{falls.mean():11.1e}{falls.std():11.1e}{np.sum(falls > 0):6} of {len(runs)}"
            )
            rows.append((travel, line))
    return [
        f"The fall in the loss after {N_STEPS} steps, over the seeds:",
        "lambda  method         median sum of rates  median fall  mean fall  std. dev.  it fell in",
        *(line for _, line in sorted(rows, reverse=True)),
    ]


def _verdicts(runs: Sequence[Sequence[Pair]]) -> list[str]:
    statements = [statement for statement, _ in judge(runs[0])] + ["All of them together"]
    held = np.array([[holds for _, holds in judge(pairs)] for pairs in runs])
    counts = [*held.sum(axis=0), held.all(axis=1).sum()]
    lines = ["The paper's statements, and the seeds in which each holds:"]
    for statement, count in zip(statements, counts, strict=True):
        lines.append(f"{count:4} of {len(runs)}  {_verdict(count, len(runs)):<21}{statement}")
    return lines


def _verdict(count: int, total: int) -> str:
    if count >= MOST * total:
        return "reproduced"
    return "NOT reproduced" if total - count >= MOST * total else "depends on the seed"

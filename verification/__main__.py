"""The command `python -m verification`."""

import argparse
import re
import sys
import tempfile
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from verification import _table
from verification._claim import Context
from verification._outcome import run_claim
from verification._report import write_report
from verification._selection import select

_EXTRA = ("sympy", "pymanopt", "matplotlib", "pandas")
_ESTIMATORS = (
    *("RiemannianWLRA", "RiemannianWLRACV", "BayesianWLRA"),
    *("WeightedNMF", "ImplicitWLRA", "WLRAImputer"),
)


def main(arguments: Sequence[str] | None = None) -> int:
    """The exit status is 0 if every check holds, 1 if one fails, and 2 if none could be run."""
    parser = _parser()
    options = parser.parse_intermixed_args(arguments)
    if options.seed < 0:
        parser.error(f"--seed must be at least 0, got {options.seed}.")
    if options.jobs < 1:
        parser.error(f"--jobs must be at least 1, got {options.jobs}.")
    if missing := [name for name in _EXTRA if find_spec(name) is None]:
        parser.exit(
            2,
            f"The checks need {', '.join(missing)}. Install skwlra with its extra 'verify': "
            'in a clone, pip install ".[verify]"\n',
        )
    from verification.claims import CLAIMS  # needs the extra, which --help must not

    try:
        claims = select(CLAIMS, options.claims)
    except LookupError as error:
        parser.error(str(error))
    if options.list:
        print(_table.listing(claims))
        return 0
    if options.output is not None:
        try:
            options.output.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=options.output).close()
        except OSError as error:
            parser.error(f"--output must be a writable folder. {options.output}: {error.strerror}.")

    chosen = tuple(claim.name for claim in claims)
    context = Context(
        options.seed, options.thorough, options.seeds, options.estimator, options.jobs, chosen
    )
    print(_table.header(), flush=True)
    outcomes = []
    for claim in claims:
        outcomes.append(run_claim(claim, context))
        print(_table.row(outcomes[-1]), flush=True)
    print(_table.footer(outcomes, context))
    if options.output is not None:
        try:
            print(f"Report: {write_report(options.output, outcomes, context)}")
        except OSError as error:
            parser.exit(1, f"The report could not be written: {error}\n")
    return int(any(outcome.verdict == "FAIL" for outcome in outcomes))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m verification",
        description="Check the claims of Yang, Xu and Wu (arXiv:2503.11833) against skwlra, "
        "and those about its estimators. The exit status is 1 if a check fails.",
    )
    parser.add_argument(
        "claims",
        nargs="*",
        metavar="CLAIM",
        help="a name from --list, its first word (gradient), a number in the paper "
        "(3.12, '(3.12)', 'Lemma 3.7'), or an estimator (BayesianWLRA); the default is every claim",
    )
    parser.add_argument("--list", action="store_true", help="list the claims without checking them")
    parser.add_argument("--seed", type=int, default=0, help="seed of the random draws (default: 0)")
    parser.add_argument("--thorough", action="store_true", help="try more sizes, points and runs")
    parser.add_argument(
        "--output", type=Path, metavar="DIR", help="write results.json, report.md and figures here"
    )
    laws = parser.add_argument_group("the laws, which `law` chooses")
    laws.add_argument(
        "--seeds",
        type=_seeds,
        metavar="START:STOP",
        help="draw a problem from each seed of this range, without STOP, or from a single seed",
    )
    laws.add_argument(
        "--estimator",
        choices=_ESTIMATORS,
        metavar="NAME",
        help="give every problem to this estimator; by default they take turns",
    )
    laws.add_argument("--jobs", type=int, default=1, help="the number of processes (default: 1)")
    return parser


def _seeds(text: str) -> range:
    match = re.fullmatch(r"([0-9]{1,18})(?::([0-9]{1,18}))?", text)
    if match and (seeds := range(int(match[1]), int(match[2] or int(match[1]) + 1))):
        return seeds
    raise argparse.ArgumentTypeError(
        f"expected a seed such as 7, or a rising range such as 1000:1500, got {text!r}"
    )


if __name__ == "__main__":
    # The paper's symbols must not stop a run whose output goes to a pipe in a legacy encoding.
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="replace")
    sys.exit(main())

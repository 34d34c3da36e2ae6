"""Measure skwlra beside other libraries, and print Markdown tables."""

import argparse
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

from verification.benchmarks._options import SIZES, Options
from verification.benchmarks._report import Report, describe_machine
from verification.benchmarks.suites import NAMES


def main(arguments: Sequence[str] | None = None) -> None:
    names, options = _parse(arguments)
    suites = {name: import_module(f"verification.benchmarks.suites.{name}") for name in names}
    needs = sorted({package for suite in suites.values() for package in suite.NEEDS})
    if missing := [package for package in needs if find_spec(package) is None]:
        sys.exit(f'These suites need {", ".join(missing)}: pip install -e ".[benchmarks]"')
    for package in needs:  # a thread limit only reaches the libraries that are already loaded
        import_module(package)
    try:
        _run(suites, options)
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")


def _parse(arguments: Sequence[str] | None) -> tuple[list[str], Options]:
    parser = argparse.ArgumentParser(prog="python -m verification.benchmarks", description=__doc__)
    parser.add_argument(
        "suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(NAMES)} (default: all)"
    )
    parser.add_argument(
        "--data", type=Path, metavar="FOLDER", help="real data as .npz files (default: skip them)"
    )
    parser.add_argument(
        "--libmf", type=Path, metavar="FOLDER", help="LIBMF's source, which peers builds with g++"
    )
    parser.add_argument(
        "--sizes",
        type=_sizes,
        default=(),
        metavar="LIST",
        help=f"numbers of ratings for sparse, peers, curves and scale: any of {','.join(SIZES)}",
    )
    parser.add_argument(
        "--threads", type=int, help="for both sides (default: 1, also 2 in sparse, and 2 in peers)"
    )
    parser.add_argument("--seed", type=int, default=0, help="seeds data and fits (default: 0)")
    parser.add_argument(
        "--output",
        type=Path,
        default=Path("benchmark-results"),
        metavar="DIR",
        help="where the JSON files and the plot go (default: %(default)s)",
    )
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to try the command")
    given = parser.parse_intermixed_args(arguments)
    if unknown := [name for name in given.suites if name not in NAMES]:
        parser.error(f"no suite is called {', '.join(unknown)}: choose from {', '.join(NAMES)}")
    if given.threads is not None and given.threads < 1:
        parser.error("--threads must be at least 1")
    if not 0 <= given.seed < 2**31:  # cmfrec takes a C int
        parser.error("--seed must be at least 0 and below 2**31")
    if given.quick and given.sizes:
        parser.error("--quick has its own sizes, so it cannot go with --sizes")
    data = given.data and given.data.expanduser()
    if data is not None and not data.is_dir():
        parser.error(f"--data: {data} is not a folder")
    options = Options(
        data,
        given.output.expanduser(),
        given.threads or 1,
        given.seed,
        given.quick,
        given.sizes,
        threads_given=given.threads is not None,
        libmf=given.libmf and given.libmf.expanduser(),
    )
    return list(dict.fromkeys(given.suites or NAMES)), options


def _sizes(text: str) -> tuple[str, ...]:
    named = text.upper().split(",")
    if not SIZES.keys() >= set(named):
        raise argparse.ArgumentTypeError(f"choose from {','.join(SIZES)}, not {text!r}")
    return tuple(size for size in SIZES if size in named)


def _run(suites: dict[str, ModuleType], options: Options) -> None:
    options.output.mkdir(parents=True, exist_ok=True)
    machine = describe_machine()
    print("; ".join(f"{key} {value}" for key, value in machine.items()))
    print(f"Threads: {options.threads}, unless a table says otherwise. Seed: {options.seed}.")
    if options.quick:
        print("Quick run: the sizes are too small for the figures to mean anything.")
    with threadpool_limits(options.threads), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # fits are cut short on purpose
        for name, suite in suites.items():
            report = Report(name, options, machine)
            suite.run(options, report)
            report.save()


if __name__ == "__main__":
    main()

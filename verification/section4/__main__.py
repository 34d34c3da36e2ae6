"""Redraw Figures 1 and 2 of the paper, and compare them with the default solver."""

import argparse
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from threadpoolctl import threadpool_limits

from verification.section4._data import load_ratings
from verification.section4._experiment import compare
from verification.section4._report import describe


def main(arguments: Sequence[str] | None = None) -> None:
    parser = _make_parser()
    options = parser.parse_args(arguments)
    if options.seed < 0:
        parser.error("--seed must be at least 0")
    if find_spec("matplotlib") is None:
        sys.exit(
            "The figures need matplotlib. Install skwlra with its extra 'verify': "
            'in a clone, pip install ".[verify]"'
        )
    data = options.data and options.data.expanduser()
    try:
        _run(data, options.output.expanduser(), options.fill, options.seed)
    except (OSError, ValueError, ImportError, FloatingPointError) as error:
        sys.exit(f"error: {error}")


def _make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m verification.section4", description=__doc__)
    parser.add_argument(
        "data",
        nargs="?",
        type=Path,
        help="the Netflix Prize files (a folder of combined_data_*.txt or mv_*.txt, or one such "
        "file), or a .npz from scipy.sparse.save_npz (default: synthetic ratings)",
    )
    parser.add_argument(
        "--output",
        type=Path,
        default=Path("section-4"),
        metavar="FOLDER",
        help="where the figures go (default: %(default)s)",
    )
    parser.add_argument(
        "--fill",
        choices=("means", "zeros"),
        default="means",
        help="what fills missing cells for the SVD that starts the runs (default: column means)",
    )
    parser.add_argument("--seed", type=int, default=0, help="seeds all draws (default: 0)")
    return parser


def _run(data: Path | None, output: Path, fill: str, seed: int) -> None:
    from verification.section4._figures import draw  # imports matplotlib

    if data is not None:
        print(f"Reading {data}", file=sys.stderr)
    entries, caption = load_ratings(data, seed)
    caption += f", start filled with {fill}"
    print(caption, end="\n\n", flush=True)
    output.mkdir(parents=True, exist_ok=True)
    # The products are thin, so more BLAS threads only spin and inflate the CPU times.
    with threadpool_limits(1, user_api="blas"):
        comparisons = compare(entries, fill, seed)
    print(describe(comparisons), end="\n\n")
    for name, figure in draw(comparisons, caption).items():
        figure.savefig(output / name, dpi=80)
        print(f"Wrote {output / name}")


if __name__ == "__main__":
    main()

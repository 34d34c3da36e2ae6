"""`python -m skwlra`: a demonstration that needs no download."""

import argparse
from collections.abc import Sequence

from skwlra import _demo


def _seed(text: str) -> int:
    if not text.isdecimal() or int(text) >= 2**32:
        raise argparse.ArgumentTypeError(f"must be an integer from 0 to 2**32 - 1, got {text!r}")
    return int(text)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="python -m skwlra",
        description="Hide part of scikit-learn's digits and add unequal noise, then compare "
        "RiemannianWLRA with mean imputation + PCA at restoring and classifying them.",
    )
    parser.add_argument(
        "--seed", type=_seed, default=0, help="seeds the damage, split and fits (default: 0)"
    )
    seed = parser.parse_args(arguments).seed
    train, test = _demo.damaged_digits(seed)
    print(_demo.introduction(train, test), end="\n\n", flush=True)
    print(_demo.table(_demo.compare(train, test, seed)))


if __name__ == "__main__":
    main()

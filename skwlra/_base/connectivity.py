"""The warning for a matrix that falls into blocks which too few columns link, or none."""

import numpy as np

from skwlra._data.blocks import Blocks, blocks_without
from skwlra._data.source import Source
from skwlra._utils.warn import warn_caller

_MOST_NAMED = 3


def _largest(blocks: Blocks) -> str:
    named = zip(range(_MOST_NAMED), blocks.heights, blocks.widths, strict=False)
    return ", ".join(
        f"{height:.0f}×{width} with column {np.argmax(blocks.labels == at)}"
        for at, height, width in named
    )


def warn_if_unconnected(source: Source, rank: int) -> None:
    """Where fewer columns than components link two blocks, one block's components can be turned
    against the other's without changing the fit of any entry. Forms share their fullest columns.
    """
    if blocks := blocks_without(source, 0):
        warn_caller(
            f"X falls into {len(blocks.heights)} unconnected blocks of rows and columns, which "
            f"share no entry. The largest are {_largest(blocks)}. Nothing relates one block's "
            "components to another's, so predictions between blocks, and their intervals, are "
            "arbitrary. Fit each block by itself, or add rows that have entries in several.",
            UserWarning,
        )
    elif rank > 1 and (blocks := blocks_without(source, rank - 1)):
        warn_caller(
            f"X falls into {len(blocks.heights)} blocks of rows and columns that are linked by "
            f"fewer columns than the {rank} components. The largest are {_largest(blocks)}. The "
            "data does not fix how their components are related, so predictions between blocks "
            "may be worse than the columns' means, and their intervals too narrow. Add more rows "
            "than that with entries in several blocks.",
            UserWarning,
        )

"""Refusing at once what cannot fit in memory.

Callers count only what they are sure to need, so that nothing that could have run is refused.
"""

import math
import os
import sys
from contextlib import suppress
from pathlib import Path

# A container's limit, under versions 2 and 1 of Linux's control groups.
_LIMIT_FILES = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
# Where Python cannot tell. Hardly any machine has more, and absurd sizes are still refused.
_ASSUMED_BYTES = 2**42
# Less than importing the library takes, so small calls need not ask the system.
_NEGLIGIBLE_BYTES = 2**26

# A row's pointer, its number, its length, and the running totals by which blocks are cut.
_BYTES_PER_ROW = 40
# A column's line in the kernels' scaling, and the centres, factors and weights that fill it.
_BYTES_PER_COLUMN = 56
# Of n×(k + 1) float64: the point, the gradient, the design, the kernels' copy, a block's products,
# their sum, the axes and the components.
_COPIES_OF_FACTOR = 8
# The moments, centres, scales and masses that standardisation keeps of a column.
_STATISTICS_PER_COLUMN = 24


def machine_bytes() -> int:
    """The physical memory, or the limit of the container or the process if that is lower."""
    if sys.platform == "win32":
        return _ASSUMED_BYTES
    import resource

    sizes = [
        os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"),
        *(resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)),
    ]
    for file in _LIMIT_FILES:
        with suppress(OSError, ValueError):  # there is no such file, or it says "max"
            sizes.append(int(Path(file).read_text()))
    return min(limit for limit in sizes if limit > 0)


def check_memory(needed: int, what: str, remedy: str) -> None:
    """Raise a ValueError if `what` needs more bytes than the machine has."""
    if needed > _NEGLIGIBLE_BYTES and needed > (limit := machine_bytes()):
        gigabytes = min(needed, sys.float_info.max) / 1e9
        raise ValueError(
            f"{what} would need at least {gigabytes:.3g} GB of memory, and the limit on this "
            f"machine is {limit / 1e9:.3g} GB. {remedy}"
        )


def check_shape_fits(shape: tuple[int, ...], name: str) -> None:
    """Rows and columns take memory even if they are empty."""
    n_rows, n_columns = map(int, shape)
    check_memory(
        _BYTES_PER_ROW * n_rows + _BYTES_PER_COLUMN * n_columns,
        f"The {n_rows} rows and {n_columns} columns of {name}",
        "Number the rows and columns that are in use consecutively.",
    )


def check_factors_fit(shape: tuple[int, int], rank: int, itemsize: int, *, lazy: bool) -> None:
    """The scores of a `lazy` matrix are never in memory all at once."""
    n_rows, n_columns = map(int, shape)
    for_row = 0 if lazy else _BYTES_PER_ROW + itemsize * rank
    for_column = 8 * (_COPIES_OF_FACTOR * (rank + 1) + _STATISTICS_PER_COLUMN)
    check_memory(
        n_rows * for_row + n_columns * for_column,
        f"A fit of {rank} components to a {n_rows} × {n_columns} matrix",
        "Lower n_components, or leave out the rows and columns that are empty.",
    )


def check_result_fits(shape: tuple[int, ...], itemsize: int) -> None:
    needed = itemsize * math.prod(map(int, shape))
    check_memory(needed, f"A dense result of shape {shape}", "Ask for a part at a time.")

"""The choice between the compiled kernels and their twins in NumPy.

Compiling takes seconds, which a small table would never repay. The choice is made once, where the
input is opened, and from its shape alone. So it does not depend on what has been compiled before,
and no small piece of a large fit leaves the kernels.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np

Function = TypeVar("Function", bound=Callable[..., Any])

# Measured on default fits, with all kernels compiled: up to 1000 cells the twins take 1.0 to 1.5
# times as long, and at 2000 the imputer takes twice as long. The columns bound the rank, and the
# twins' time for a few rows grows with that.
_MOST_CELLS, _MOST_COLUMNS = 1000, 32

# None while no input is open. Kernels run then, as they do on a Dask worker.
_uses_twins: ContextVar[bool | None] = ContextVar("uses_twins", default=None)


def is_small(shape: tuple[int, int]) -> bool:
    return shape[0] * shape[1] <= _MOST_CELLS and shape[1] <= _MOST_COLUMNS


@contextmanager
def route(*, twins: bool) -> Iterator[None]:
    """Use the twins or the kernels within. Inside a block that chose kernels, they stay."""
    token = _uses_twins.set(twins and _uses_twins.get() is not False)
    try:
        yield
    finally:
        _uses_twins.reset(token)


def twinned(twin: Callable[..., Any]) -> Callable[[Function], Function]:
    """Let `twin` answer the calls of a kernel, or of a function around kernels, on its route."""
    quiet_twin = np.errstate(all="ignore")(twin)  # as kernels are, whose callers check results

    def pair(compiled: Function) -> Function:
        @wraps(compiled, updated=())
        def either(*arguments: Any, **options: Any) -> Any:
            return (quiet_twin if _uses_twins.get() else compiled)(*arguments, **options)

        return cast(Function, either)

    return pair

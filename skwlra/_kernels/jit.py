"""The one way in which kernels are compiled."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba

# No "nnan" or "ninf": kernels must still see a NaN.
_FASTMATH = {"contract", "reassoc", "nsz", "arcp"}
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": _FASTMATH,
    "no_cfunc_wrapper": True,
}

_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
_DIGEST = hashlib.sha256(_SOURCES).hexdigest()[:8]


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls. It releases the GIL and is cached on disk."""
    # numba only watches the function's own file, so a change to a callee elsewhere would leave
    # a stale cache. The cache's file name comes from the qualified name.
    function.__qualname__ += f"_{_DIGEST}"
    try:
        return numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # no cache folder is writable
        return numba.njit(**_OPTIONS)(function)


def subroutine(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call. Leaving out its Python wrapper saves time."""
    return numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function)

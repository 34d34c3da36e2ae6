"""The decorators that compile all numba kernels, with the same options and one cache on disk."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba

from skwlra._utils.compile_cache import HealingCache

# No "nnan" or "ninf": kernels must still see a NaN.
_FASTMATH = {"contract", "reassoc", "nsz", "arcp"}
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": _FASTMATH,
    "no_cfunc_wrapper": True,
}

# Every file that holds compiled code.
_PATTERNS = ("_backend/kernels/*.py", "_data/kernels.py", "_data/scaling.py", "_utils/pointers.py")
_FILES = sorted(path for pattern in _PATTERNS for path in Path(__file__).parents[1].glob(pattern))
_SOURCES = b"".join(path.read_bytes() for path in _FILES)
_DIGEST = hashlib.sha256(_SOURCES).hexdigest()[:8]


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls. It releases the GIL and is cached on disk."""
    # numba only watches the function's own file, so a change to a callee elsewhere would leave
    # a stale cache. The cache's file name comes from the qualified name.
    function.__qualname__ += f"_{_DIGEST}"
    dispatcher = numba.njit(**_OPTIONS)(function)
    with suppress(RuntimeError):  # no cache folder is writable
        dispatcher._cache = HealingCache(function)  # where cache=True would put numba's own
    return dispatcher


def subroutine(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call. Leaving out its Python wrapper saves time."""
    return numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function)


def inlined(function: Callable[..., Any]) -> Any:
    """A `subroutine` that is too short to repay a call."""
    return numba.njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function)

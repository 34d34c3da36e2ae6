"""numba's cache of compiled code, made to outlive damaged files and a full disk.

numba has no public way to replace its cache, so this rests on its private classes. `pyproject.toml`
therefore bounds numba's version, and `tests/utils/test_compile_cache.py` checks each name in use.
"""

import pickle
import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from numba.core.caching import FunctionCache
from numba.core.serialize import dumps


class _CheckedFiles:
    """numba's index and data files, in which whatever is damaged counts as absent.

    Each entry holds a checksum, since damaged machine code would crash the process. It also holds
    its key, since two processes that save at once can leave the index pointing at code for another
    signature or processor.
    """

    def __init__(self, files: Any) -> None:
        self._files = files

    def flush(self) -> None:
        self._files.flush()

    def save(self, key: Any, code: Any) -> None:
        entry = dumps((key, code))
        try:
            self._files.save(key, (zlib.crc32(entry), entry))
        except OSError:
            raise
        except Exception:  # the index is damaged
            self.flush()
            self._files.save(key, (zlib.crc32(entry), entry))

    def load(self, key: Any) -> Any:
        with suppress(Exception):  # unpickling damaged bytes can raise anything
            checksum, entry = self._files.load(key)
            if zlib.crc32(entry) == checksum:
                saved_key, code = pickle.loads(entry)
                return code if saved_key == key else None
        return None


class HealingCache(FunctionCache):
    """Code that cannot be loaded is compiled and saved again. A failure to save costs only time."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file: Any = _CheckedFiles(self._cache_file)

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(OSError):
            super().save_overload(signature, result)

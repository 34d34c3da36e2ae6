"""The cache of compiled code heals itself, and numba still has what it rests on."""

import errno
import inspect
import os
from unittest import mock

import numba
import pytest

from skwlra._utils.jit import kernel


def new_kernel():
    """The same kernel each time, as a new process would see it."""

    def halved(number):
        return number / 2

    return kernel(halved)


def is_loaded_from_the_cache(number=3):
    halved = new_kernel()
    assert halved(number) == number / 2
    return bool(halved.stats.cache_hits)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    return tmp_path


CHANGED = (
    f"numba {numba.__version__} has changed the private cache interface that "
    "skwlra/_utils/compile_cache.py and jit.py use. Adapt them before raising numba's upper bound "
    "in pyproject.toml"
)


@pytest.mark.parametrize(
    ("path", "parameters"),
    [
        ("_cache.__init__", ["py_func"]),
        ("_cache.save_overload", ["sig", "data"]),
        ("_cache._cache_file.flush", []),
        ("_cache._cache_file.load", ["key"]),
        ("_cache._cache_file.save", ["key", "data"]),
    ],
)
def test_numba_has_the_private_methods_in_use(folder, path, parameters):
    found = numba.njit(cache=True)(lambda: None)
    for name in path.split("."):
        assert hasattr(found, name), f"{CHANGED}: a dispatcher has no {path}."
        found = getattr(found, name)
    signature = inspect.signature(found)
    assert list(signature.parameters) == parameters, f"{CHANGED}: {path} takes {signature}."


def test_numba_saves_and_loads_through_the_replaced_cache(folder):
    """Setting an attribute that numba no longer reads would raise nothing."""
    first, second = new_kernel(), new_kernel()
    for halved, method in (first, "save"), (second, "load"):
        files = halved._cache._cache_file
        with mock.patch.object(files, method, wraps=getattr(files, method)) as spy:
            halved(3)
        assert spy.called, f"{CHANGED}: _cache._cache_file.{method} is not called."
    assert second.stats.cache_hits, f"{CHANGED}: saved code is not loaded."


DAMAGE = {
    "empty": lambda data: b"",
    "cut short": lambda data: data[: len(data) // 2],
    "zeros": lambda data: bytes(len(data)),
    "a hole": lambda data: data[: len(data) // 8] + bytes(64) + data[len(data) // 8 + 64 :],
}


@pytest.mark.parametrize("suffix", ["nbi", "nbc"], ids=["index", "code"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_is_compiled_again_once(folder, suffix, damage):
    assert not is_loaded_from_the_cache()
    [file] = folder.rglob(f"*.{suffix}")
    file.write_bytes(DAMAGE[damage](file.read_bytes()))
    assert not is_loaded_from_the_cache()
    assert is_loaded_from_the_cache()


def test_code_for_another_signature_is_not_run(folder):
    """Two processes that save at once can leave the index so."""
    assert not is_loaded_from_the_cache(3)
    assert not is_loaded_from_the_cache(3.5)
    for_integers, for_floats = sorted(folder.rglob("*.nbc"))
    for_floats.write_bytes(for_integers.read_bytes())
    assert not is_loaded_from_the_cache(3.5)
    assert is_loaded_from_the_cache(3.5)


def test_a_full_disk_costs_only_the_cache(folder, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", fail)
        assert not is_loaded_from_the_cache()
    assert not is_loaded_from_the_cache()
    assert is_loaded_from_the_cache()

import pytest

from skwlra._utils.blas import serial_blas


@pytest.fixture(autouse=True, scope="module")
def _one_blas_thread():
    """The references make many small LAPACK calls, which threads slow down on a busy machine."""
    with serial_blas:
        yield

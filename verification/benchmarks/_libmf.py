"""LIBMF, built from its makers' source for this processor, and called through ctypes."""

import ctypes
import subprocess
from ctypes import POINTER, c_bool, c_float, c_int, c_longlong, c_void_p
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from verification.benchmarks._data import Problem
from verification.benchmarks._objective import Factors

_FLAGS = ("-O3", "-march=native", "-DUSEAVX", "-DUSEOMP", "-fopenmp", "-shared", "-fPIC")
_NODE = np.dtype([("row", np.int32), ("column", np.int32), ("value", np.float32)])


# The three structures of mf.h.
class _Ratings(ctypes.Structure):
    _fields_ = (("m", c_int), ("n", c_int), ("nnz", c_longlong), ("R", c_void_p))


class _Parameters(ctypes.Structure):
    _fields_ = (
        *((name, c_int) for name in ("fun", "k", "nr_threads", "nr_bins", "nr_iters")),
        *((f"lambda_{name}", c_float) for name in ("p1", "p2", "q1", "q2")),
        *((name, c_float) for name in ("eta", "alpha", "c")),
        *((name, c_bool) for name in ("do_nmf", "quiet", "copy_data")),
    )


class _Model(ctypes.Structure):
    _fields_ = (
        *((name, c_int) for name in ("fun", "m", "n", "k")),
        ("b", c_float),
        ("P", POINTER(c_float)),
        ("Q", POINTER(c_float)),
    )


def build(source: Path) -> ctypes.CDLL:
    """From a folder that holds mf.cpp and mf.h."""
    with TemporaryDirectory() as folder:
        file = Path(folder, "libmf.so")
        command = ["g++", *_FLAGS, str(source / "mf.cpp"), "-o", str(file)]
        if (built := subprocess.run(command, capture_output=True, text=True)).returncode:
            raise ChildProcessError(f"LIBMF did not build: {built.stderr.strip()}")
        library = ctypes.CDLL(str(file))
    library.mf_get_default_param.restype = _Parameters
    library.mf_train.restype = POINTER(_Model)
    return library


class Libmf:
    """Its fits of one matrix, whose input is made beforehand."""

    def __init__(self, library: ctypes.CDLL, problem: Problem, threads: int) -> None:
        self._library, self._threads = library, threads
        self._nodes = np.rec.fromarrays(problem.cells[:3], dtype=_NODE)
        self._ratings = _Ratings(*problem.X.shape, len(self._nodes), self._nodes.ctypes.data)

    def fit(self, rank: int, ridge: float, epochs: int) -> Factors:
        """Rows and columns without entries get factors of NaN."""
        settings = self._library.mf_get_default_param()
        settings.k, settings.nr_iters, settings.nr_threads = rank, epochs, self._threads
        settings.lambda_p2, settings.lambda_q2, settings.quiet = ridge, ridge, True
        pointer = self._library.mf_train(ctypes.byref(self._ratings), settings)
        model = pointer.contents
        sides = (model.P, model.m), (model.Q, model.n)
        factors = [np.ctypeslib.as_array(side, (n, model.k)).copy() for side, n in sides]
        self._library.mf_destroy_model(ctypes.byref(pointer))
        return Factors(*factors)

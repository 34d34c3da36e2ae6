"""The kernels compiled for a processor with 16-byte vectors only."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
SCRIPT = """
import sys
import pytest
from skwlra._backend.kernels.simd import VECTOR_BYTES

assert VECTOR_BYTES == 16, VECTOR_BYTES
sys.exit(pytest.main(sys.argv[1:]))
"""
# Compiling takes most of the time, so only the main pass runs in both precisions.
SUBSET = "weighted and not by_twins and (float32 or normal_equations or residual_sums)"


@pytest.mark.thorough
def test_kernels_match_the_references_on_a_generic_cpu(tmp_path):
    environment = os.environ | {
        "NUMBA_CPU_NAME": "generic",
        "NUMBA_CPU_FEATURES": "",
        "NUMBA_CACHE_DIR": str(tmp_path),
    }
    files = [str(HERE / f"test_{name}.py") for name in ("solve", "sums", "hat_matrix")]
    result = subprocess.run(
        [sys.executable, "-c", SCRIPT, "-n", "0", "-p", "no:cacheprovider", "-k", SUBSET, *files],
        cwd=HERE.parents[1],
        env=environment,
        capture_output=True,
        text=True,
        check=False,
    )
    # pytest also fails if the subset is empty.
    assert result.returncode == 0, result.stdout + result.stderr

import subprocess
import sys
from importlib.resources import files

import skwlra

# Records attempts, so that the test also bites where an extra is not installed.
SCRIPT = """
import sys

attempted = set()

class Recorder:
    def find_spec(self, name, path=None, target=None):
        attempted.add(name.partition(".")[0])

sys.meta_path.insert(0, Recorder())

import numpy as np
from skwlra import RiemannianWLRA

X = np.random.default_rng(0).normal(size=(20, 5))
RiemannianWLRA(random_state=0).fit(X).transform(X)
print(*attempted)
"""


def test_importing_and_fitting_import_no_optional_extra():
    process = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    attempted = set(process.stdout.split())
    assert {"skwlra", "numba"} <= attempted
    assert not attempted & {"matplotlib", "sympy", "pymanopt", "dask"}


def test_package_is_marked_as_typed():
    assert files(skwlra).joinpath("py.typed").is_file()

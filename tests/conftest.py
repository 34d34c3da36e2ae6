import gc
import os
from collections import Counter, defaultdict

import pytest
from hypothesis import HealthCheck, settings

# The workers inherit this. They fill the cores already, and idle BLAS threads spin.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

# numba and sympy allocate so many objects that the collector would rescan them all the time.
gc.set_threshold(100_000, 20, 100)

# No deadline: the first call of a kernel compiles it.
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=30,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_protocol():
    """random_state=None draws from NumPy's global generator, in the doctests too."""
    import numpy as np  # it must not load before its threads are set above

    np.random.seed(0)  # noqa: NPY002


def pytest_addoption(parser):
    parser.addoption("--thorough", action="store_true", help="run the slow tests, and every case")
    parser.addoption("--kernels", action="store_true", help="give small inputs to the kernels too")


@pytest.fixture(autouse=True, scope="session")
def _size_limit(pytestconfig):
    with pytest.MonkeyPatch.context() as patch:
        if pytestconfig.getoption("--kernels"):
            patch.setattr("skwlra._utils.route._MOST_CELLS", -1)
        yield


# Outside a class this scope is a single test. Unlike that of a function, Hypothesis accepts it.
@pytest.fixture(params=[False, True], ids=["by_kernels", "by_twins"], scope="class")
def on_twins(request):
    """Run a test through the kernels, and again through their twins."""
    from skwlra._utils.route import route  # NumPy must not load before its threads are set above

    with route(twins=request.param):
        yield request.param


@pytest.fixture
def on_kernels():
    """For a test whose small input must match a large one to the last bit, or compile for it."""
    from skwlra._utils.route import route

    with route(twins=False):
        yield


def covering(cases):
    """A few cases that between them have every value of every parameter."""
    values = {
        case: {(name, repr(value)) for name, value in case.callspec.params.items()}
        for case in cases
    }
    unseen, chosen = set().union(*values.values()), []
    uses = Counter()

    def merit(case):
        return len(values[case] & unseen), -sum(uses[value] for value in values[case])

    while unseen:
        case = max(cases, key=merit)
        chosen.append(case)
        unseen -= values[case]
        uses.update(values[case])
    return chosen


def pytest_collection_modifyitems(config, items):
    if config.getoption("--thorough"):
        # The longest test goes first, so that no process waits for it at the end.
        items.sort(key=lambda item: item.name != "test_the_default_run_passes")
        return
    grids = defaultdict(list)
    for item in items:
        if item.get_closest_marker("sampled"):
            grids[item.function].append(item)
    left_out = {case for cases in grids.values() for case in set(cases) - set(covering(cases))}
    left_out |= {item for item in items if item.get_closest_marker("thorough")}
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]

"""Running a generator function in a new process, with JSON arguments and results."""

import json
import os
import subprocess
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits


@contextmanager
def start(
    function: Callable[..., Iterator[Any]], *arguments: Any, env: dict[str, str] | None = None
) -> Iterator[tuple[subprocess.Popen[str], Iterator[Any]]]:
    """The process, and what `function` yields in it. The process ends with the block."""
    call = [function.__module__, function.__name__, json.dumps(arguments)]
    with subprocess.Popen(
        [sys.executable, "-m", "verification.benchmarks._child", *call],
        stdout=subprocess.PIPE,
        text=True,
        env={**os.environ, **(env or {})},
    ) as process:

        def results() -> Iterator[Any]:
            yield from map(json.loads, process.stdout or ())
            if status := process.wait():
                raise ChildProcessError(f"the process for {call[1]} ended with status {status}")

        try:
            yield process, results()
        finally:
            process.kill()


def collect(
    function: Callable[..., Iterator[Any]], *arguments: Any, env: dict[str, str] | None = None
) -> list[Any]:
    with start(function, *arguments, env=env) as (_, results):
        return list(results)


def _serve(module: str, name: str, arguments: str) -> None:
    function = getattr(import_module(module), name)
    warnings.simplefilter("ignore", ConvergenceWarning)
    with threadpool_limits(1):
        for result in function(*json.loads(arguments)):
            print(json.dumps(result), flush=True)


if __name__ == "__main__":
    _serve(*sys.argv[1:])

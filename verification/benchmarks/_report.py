"""A suite's results: Markdown as they are measured, and JSON at the end."""

import json
import os
import platform
import time
from collections.abc import Sequence
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from verification.benchmarks._options import Options

_PACKAGES = (
    "skwlra",
    "numpy",
    "scipy",
    "numba",
    "cmfrec",
    "implicit",
    "irspack",
    "wpca",
    "pymanopt",
)


def describe_machine() -> dict[str, Any]:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    models = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    machine = {
        "CPU": models[0] if models else platform.processor() or platform.machine(),
        "cores": os.cpu_count(),
        "Python": platform.python_version(),
    }
    for package in _PACKAGES:
        try:
            machine[package] = version(package)
        except PackageNotFoundError:
            continue
    if forced := os.environ.get("OPENBLAS_CORETYPE"):  # it can slow the peers down
        machine["OPENBLAS_CORETYPE"] = forced
    return machine


def _show(value: Any, spec: str | None = None) -> str:
    if value is None:
        return "not reached"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return format(value, spec or (".0f" if value >= 100 else "#.3g"))
    return str(value)


class Report:
    """Floats are shown to three digits, and None, a target that was missed, as "not reached"."""

    def __init__(self, suite: str, options: Options, machine: dict[str, Any]) -> None:
        self._path = options.output / f"{suite}.json"
        self._started = time.perf_counter()
        self._header = {
            "suite": suite,
            "threads": options.threads,
            "seed": options.seed,
            "quick": options.quick,
            "machine": machine,
        }
        self._tables: list[list[dict[str, Any]]] = []
        self._summary: dict[str, Any] = {}
        self._skipped: list[str] = []
        self._columns: list[tuple[str, str, str]] = []
        print(f"\n## {suite}", flush=True)

    def table(self, columns: Sequence[str]) -> None:
        """Begin a table. A heading may end in a format, as in "RMS:.6f"."""
        self._columns = [column.partition(":") for column in columns]
        self._tables.append([])
        print("\n| " + " | ".join(name for name, _, _ in self._columns) + " |")
        print("|---" * len(columns) + "|", flush=True)

    def row(self, *values: Any) -> None:
        cells = list(zip(self._columns, values, strict=True))
        self._tables[-1].append({name: value for (name, _, _), value in cells})
        shown = (_show(value, spec) for (_, _, spec), value in cells)
        print("| " + " | ".join(shown) + " |", flush=True)

    def record(self, rows: list[dict[str, Any]]) -> None:
        """Keep a table for the JSON file alone."""
        self._tables.append(rows)

    def summary(self, label: str, value: Any) -> None:
        self._summary[label] = value

    def skip(self, message: str) -> None:
        self._skipped.append(message)

    def save(self) -> None:
        """Print the summary and what was skipped, which would have broken a table, and write."""
        seconds = time.perf_counter() - self._started
        print()
        for label, value in self._summary.items():
            print(f"- {label}: {_show(value)}")
        for message in self._skipped:
            print(f"- Skipped {message}")
        results = {"tables": self._tables, "summary": self._summary, "skipped": self._skipped}
        content = {**self._header, "seconds": seconds, **results}
        self._path.write_text(json.dumps(content, indent=1) + "\n")
        print(f"\nWrote {self._path} after {seconds:.0f} s", flush=True)

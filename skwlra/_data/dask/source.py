"""The source whose parts Dask holds or reads. Each is a `MemorySource` where it runs."""

import itertools
import pickle
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.base import get_scheduler
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, List, Task, TaskRef

from skwlra._data.dask.chunks import Reader, collection, edges_of, unique_name
from skwlra._data.entries import Entries
from skwlra._data.input import nothing_observed
from skwlra._data.memory_source import MemorySource
from skwlra._data.source import RowBatch, Source, add_up, by_part
from skwlra._utils.blas import serial_blas
from skwlra._utils.threads import Threads, thread_count
from skwlra._utils.typing import Array

_FAN_IN = 4
# V travels in the graph, from where the scheduler can give it to a worker that replaces another.
_QUIET = {"distributed.admin.large-graph-warning-threshold": "1 TB"}


def _has_cluster() -> bool:
    distributed = sys.modules.get("distributed")
    owner = getattr(get_scheduler(), "__self__", None)
    return distributed is not None and isinstance(owner, distributed.Client)


def _measure(entries: Entries) -> tuple[int, int, int, int, float]:
    return entries.dtype.itemsize, *entries.shape, entries.size, entries.weight_unit


def _on_part(
    entries: Entries, call: bytes, first_row: int = 0, batch: Any = None, hidden: Any = None
) -> Any:
    function, arguments = pickle.loads(call)
    rows = None
    if batch is not None:
        rows = batch.among(first_row, entries.shape[0])
        if len(rows) == 0:
            return None
    part = MemorySource.of(entries, Threads(), rows, coarse=True)
    with serial_blas:
        return function(part if hidden is None else part.hiding(hidden, first_row), *arguments)


def _on_entries(entries: Entries, call: bytes) -> Entries:
    function, arguments = pickle.loads(call)
    with serial_blas:
        return function(entries, *arguments)


def _take(entries: Entries, rows: RowBatch, first_row: int) -> Entries:
    return entries.take_rows(rows.among(first_row, entries.shape[0]))


def _same(entries: Entries) -> Entries:
    return entries


def _call_node(function: Callable[..., Any], arguments: tuple) -> DataNode:
    return DataNode(unique_name("call"), pickle.dumps((function, arguments)))


def _add(sums: list[Any]) -> Any:
    present = [terms for terms in sums if terms is not None]
    return add_up(iter(present)) if present else None


def _locate_part(entries: Entries, positions: Array, first_row: int) -> Array:
    return MemorySource.of(entries, Threads()).locate(positions) + np.array([[first_row], [0], [0]])


def _transformed(parts: da.Array, function: Callable[..., Entries], *arguments: Any) -> da.Array:
    name, call = unique_name("transform"), _call_node(function, arguments)
    keys = enumerate(parts.__dask_keys__())
    tasks = [Task((name, index), _on_entries, TaskRef(key), call.ref()) for index, key in keys]
    return collection(name, tasks, [parts], call)


def _kept(parts: da.Array, reader: Reader) -> da.Array:
    """Filled zeros are not kept, since all of them together would be the dense matrix."""
    return parts.persist() if _has_cluster() and not reader.fills_zeros else parts


@dataclass(frozen=True)
class DaskSource(Source):
    is_lazy = True
    reader: Reader
    parts: da.Array  # an `Entries` for each part
    row_edges: Array
    n_columns: int
    unit: float
    threads: Threads
    n_jobs: int | None
    entry_edges: Array | None = None  # known once the parts have been read
    # The calls of `transformed` since the rows were read. None if those no longer give the rows.
    steps: tuple[tuple, ...] | None = ()
    own_dtype: np.dtype | None = None  # once the parts have been transformed
    rows: RowBatch | None = None
    hidden: list[Array] | None = None

    @property
    def shape(self) -> tuple[int, int]:
        n_rows = self.row_edges[-1] if self.rows is None else len(self.rows)
        return int(n_rows), self.n_columns

    @property
    def dtype(self) -> np.dtype:
        return self.reader.dtype if self.own_dtype is None else self.own_dtype

    @property
    def size(self) -> int:
        assert self.entry_edges is not None
        return int(self.entry_edges[-1])

    @property
    def is_weighted(self) -> bool:
        return self.reader.is_weighted

    @property
    def has_limits(self) -> bool:
        return self.reader.has_limits

    @property
    def weight_unit(self) -> float:
        return self.unit

    @property
    def entries(self) -> Entries:
        return replace(
            Entries.stacked(self.map_parts(attrgetter("entries"))), weight_unit=self.unit
        )

    def _tasks(
        self, label: str, function: Callable[..., Any], arguments: list[tuple]
    ) -> list[Task]:
        """`function(entries, *arguments[i])` for each part i."""
        name, keys = unique_name(label), self.parts.__dask_keys__()
        return [
            Task((name, index), function, TaskRef(key), *own)
            for index, (key, own) in enumerate(zip(keys, arguments, strict=True))
        ]

    def _compute(self, nodes: list[Any], combine: Callable[[list], Any], inputs: list[Task]) -> Any:
        name = unique_name("result")
        last = Task(name, combine, List(*(task.ref() for task in inputs)))
        layer = {node.key: node for node in [*nodes, last]}
        result = Delayed(name, HighLevelGraph.from_collections(name, layer, [self.parts]))
        if _has_cluster():
            with dask.config.set(_QUIET):
                return result.compute()
        return result.compute(num_workers=self.n_jobs and thread_count(self.n_jobs))

    def gather(self, function: Callable[..., Any], arguments: list[tuple]) -> list[Any]:
        tasks = self._tasks("gather", function, arguments)
        return self._compute(tasks, list, tasks)

    def map_parts(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        assert (self.rows, self.hidden) == (None, None)  # those serve sums alone
        return self.gather(_on_part, [(pickle.dumps((function, arguments)),)] * len(self.parts))

    def sum_parts(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        call = _call_node(function, arguments)
        first_rows = self.row_edges[:-1].tolist()
        hidden = self.hidden or itertools.repeat(None)
        own = [
            (call.ref(), row, self.rows, at) for row, at in zip(first_rows, hidden, strict=False)
        ]
        level = self._tasks("pass", _on_part, own)
        nodes: list[Any] = [call, *level]
        # A tree that the parts alone decide, so that the sum does not depend on the workers.
        while len(level) > _FAN_IN:
            name, references = unique_name("add"), [task.ref() for task in level]
            level = [
                Task((name, start), _add, List(*references[start : start + _FAN_IN]))
                for start in range(0, len(level), _FAN_IN)
            ]
            nodes += level
        return self._compute(nodes, _add, level)

    def stack_parts(
        self, width: int, function: Callable[..., Array], *arguments: Any, dtype: Any = None
    ) -> da.Array:
        # Read anew, so that the result neither holds on to the workers' memory nor needs them.
        assert self.steps is not None
        assert self.shape[0] == self.reader.shape[0]
        parts = _transformed(self.reader.entries(), Entries.in_unit, self.unit)
        for step in self.steps:
            parts = _transformed(parts, *step)
        name, call = unique_name("rows"), _call_node(function, arguments)
        layer: dict[Any, Any] = {call.key: call}
        for index, key in enumerate(parts.__dask_keys__()):
            layer[name, index, 0] = Task((name, index, 0), _on_part, TaskRef(key), call.ref())
        chunks = tuple(np.diff(self.row_edges).tolist()), (width,)
        graph = HighLevelGraph.from_collections(name, layer, [parts])
        return da.Array(graph, name, chunks, meta=np.empty((0, 0), dtype or self.dtype))

    def transformed(self, function: Callable[..., Entries], *arguments: Any) -> Source:
        parts = _kept(_transformed(self.parts, function, *arguments), self.reader)
        changed = replace(self, parts=parts)
        itemsizes, heights, widths, sizes, _ = changed.measure()
        name, keys = unique_name("keep"), changed.parts.__dask_keys__()
        left = [
            Task((name, at), _same, TaskRef(key))
            for at, key in enumerate(itertools.compress(keys, heights))
        ]
        return replace(
            changed,
            parts=collection(name, left, [changed.parts]),
            row_edges=np.array(edges_of(heights[heights > 0])),
            n_columns=int(widths[0]),
            entry_edges=np.array(edges_of(sizes[heights > 0])),
            steps=None if self.steps is None else (*self.steps, (function, *arguments)),
            own_dtype=np.dtype(f"f{itemsizes[0]:.0f}"),
        )

    def measure(self) -> Array:
        """The parts' bytes for a value, numbers of rows, columns and entries, and weight units."""
        return np.array(self.gather(_measure, [()] * len(self.parts))).T

    def batch(self, rows: RowBatch) -> "DaskSource":
        return replace(self, rows=rows)

    def resampled(self, rows: Array) -> Source:
        distinct, places = np.unique(rows, return_inverse=True)
        parts = self.gather(Entries.take_rows, list(zip(by_part(distinct, self.row_edges))))
        entries = replace(Entries.stacked(parts), weight_unit=self.unit)
        return MemorySource.of(entries.take_rows(places), self.threads)

    def sample(self, rows: RowBatch) -> Source:
        parts = self.gather(_take, [(rows, first) for first in self.row_edges[:-1].tolist()])
        return MemorySource.of(replace(Entries.stacked(parts), weight_unit=self.unit), self.threads)

    def _by_part(self, positions: Array) -> list[Array]:
        assert self.entry_edges is not None
        return by_part(positions, self.entry_edges)

    def without(self, positions: Array) -> "DaskSource":
        own = self._by_part(positions)
        tasks = self._tasks("without", Entries.without, list(zip(own)))
        parts = _kept(collection(tasks[0].key[0], tasks, [self.parts]), self.reader)
        edges = np.array(edges_of(map(len, own)))
        return replace(self, parts=parts, entry_edges=self.entry_edges - edges, steps=None)

    def hiding(self, positions: Array) -> "DaskSource":
        return replace(self, hidden=self._by_part(positions))

    def locate(self, positions: Array) -> Array:
        order = np.argsort(positions)
        own = list(zip(self._by_part(positions[order]), self.row_edges, strict=False))
        return np.hstack(self.gather(_locate_part, own))[:, np.argsort(order)]


def open_dask(
    X: Any,
    weights: Any,
    threads: Threads,
    n_jobs: int | None,
    unit: float | None,
    **reading: Any,
) -> Source:
    """Rows for a fitted model, whose weights are about `unit`, stay unread. None reads them.

    Training data is checked once, and a cluster then keeps it.
    """
    reader = Reader(X, weights, **reading)
    parts = reader.entries()
    source = DaskSource(reader, parts, reader.row_edges, reader.shape[1], 1.0, threads, n_jobs)
    if unit is not None:
        unit = 1.0 if weights is None else unit
        return replace(source, parts=_transformed(parts, Entries.in_unit, unit), unit=unit)
    source = replace(source, parts=_kept(parts, reader))
    *_, sizes, units = source.measure()
    if not sizes.any():
        raise nothing_observed(("X", "weights"), weights is not None)
    unit, parts = float(units[sizes > 0].max()), source.parts
    if np.any(units[sizes > 0] != unit):
        parts = _kept(_transformed(parts, Entries.in_unit, unit), reader)
    return replace(source, parts=parts, unit=unit, entry_edges=np.array(edges_of(sizes)))

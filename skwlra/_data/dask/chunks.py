"""From a Dask array and its weights, chunked in any way, to tasks that read whole rows."""

import itertools
import math
import uuid
from collections.abc import Iterable
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, List, Task, TaskRef
from scipy import sparse

from skwlra._data.entries import Entries
from skwlra._data.input import (
    check_weights_shape,
    has_absent_cells,
    is_lazy,
    read_entries,
    read_piece,
    read_whole,
)
from skwlra._data.zero_filled import rows_per_part
from skwlra._utils.typing import Array

LARGEST_CHUNK_BYTES = 2**27


class ChunkPlace(NamedTuple):
    """Where a chunk lies in its array."""

    origin: tuple[int, int]
    shape: tuple[int, int]


def unique_name(label: str) -> str:
    return f"skwlra-{label}-{uuid.uuid4().hex}"


def check_lazy(data: Any, name: str) -> da.Array:
    """A Dask matrix whose chunks have known sizes."""
    if not isinstance(data, da.Array):
        raise ValueError(
            f"{name} is a Dask {type(data).__name__}, and only Dask arrays are served. For a "
            f"frame, pass {name}.to_dask_array(lengths=True)."
        )
    if data.ndim == 2 and math.isnan(sum(data.shape)):
        return data.copy().compute_chunk_sizes()
    return data


def edges_of(sizes: Iterable[float]) -> list[int]:
    return [0, *itertools.accumulate(map(int, sizes))]


def _row_edges(X: da.Array) -> Array:
    """X's own, and more where joining its chunks of columns would make a block too large."""
    edges = [0]
    for start, stop in itertools.pairwise(edges_of(X.chunks[0])):
        size = (stop - start) * X.shape[1] * X.dtype.itemsize
        count = min(X.numblocks[1], math.ceil(size / LARGEST_CHUNK_BYTES))
        edges += [start + (stop - start) * (part + 1) // count for part in range(count)]
    return np.unique(edges)


def _edges_for_zeros(edges: Array, n_columns: int) -> Array:
    """More, where a block with its zeros filled in would be too large."""
    # A value, a weight, an index and what a pass makes of them take about 64 bytes.
    height = max(LARGEST_CHUNK_BYTES // (64 * n_columns), rows_per_part(n_columns))
    starts = [np.arange(start, stop, height) for start, stop in itertools.pairwise(edges)]
    return np.append(np.concatenate(starts), edges[-1])


def _join(
    name: str, start: int, stop: int, pieces: list[list[ChunkPlace]], chunks: list[list]
) -> Any:
    """The rows from `start` to `stop`, out of a grid of chunks that covers them."""
    grid = [
        [
            read_piece(chunk, name, *piece)[
                max(start - piece.origin[0], 0) : stop - piece.origin[0]
            ]
            for piece, chunk in zip(*band, strict=True)
        ]
        for band in zip(pieces, chunks, strict=True)
    ]
    parts = [part for band in grid for part in band]
    if len(parts) == 1:
        return parts[0]
    if all(map(sparse.issparse, parts)):
        return sparse.block_array(grid, format="csr")
    if any(map(sparse.issparse, parts)):
        raise ValueError(f"{name} mixes dense and sparse blocks in rows {start} to {stop - 1}.")
    return np.block(grid)


def _rows_task(array: Any, name: str, start: int, stop: int) -> Any:
    if array is None:
        return None
    if array.shape[0] == 1:  # one row of weights serves all
        start, stop = 0, 1
    if not is_lazy(array):
        return DataNode(None, array[start:stop])
    rows, columns = (list(itertools.pairwise(edges_of(sizes))) for sizes in array.chunks)
    bands = [i for i, (top, end) in enumerate(rows) if max(top, start) < min(end, stop)]
    across = [j for j, (left, end) in enumerate(columns) if left < end]
    pieces = [
        [
            ChunkPlace((rows[i][0], columns[j][0]), (array.chunks[0][i], array.chunks[1][j]))
            for j in across
        ]
        for i in bands
    ]
    chunks = List(*(List(*(TaskRef((array.name, i, j)) for j in across)) for i in bands))
    return Task(None, _join, name, start, stop, pieces, chunks)


def _read(X: Any, weights: Any, masks: list[Any], names: list[str], options: dict) -> Entries:
    limits = dict(zip(names, masks, strict=True))
    return read_entries(X, weights, allow_nothing_observed=True, limits=limits, **options)


def _checked_beside(X: da.Array, data: Any, name: str) -> Any:
    """Weights or a mask."""
    data = check_lazy(data, name) if is_lazy(data) else read_whole(data, name)
    check_weights_shape(data.shape, X.shape, name, "X")
    return data


def collection(name: str, tasks: list[Any], inputs: list[Any], *shared: DataNode) -> da.Array:
    """Tasks with the keys (name, i), in the one kind of container that Dask can persist whole."""
    layer = {node.key: node for node in [*tasks, *shared]}
    graph = HighLevelGraph.from_collections(name, layer, [x for x in inputs if is_lazy(x)])
    return da.Array(graph, name, ((1,) * len(tasks),), meta=np.empty(0, object))


class Reader:
    """Checks what can be checked without reading, and then gives the tasks that read."""

    def __init__(
        self,
        X: Any,
        weights: Any,
        dtype: Any,
        marker: float | None,
        limits: dict[str, Any],
        absent: str | None,
    ) -> None:
        if not is_lazy(X):
            raise ValueError(
                "weights is a Dask collection, but X is not. Pass weights.compute(), or make X a "
                "Dask array too."
            )
        self._X = X = check_lazy(X, "X")
        if X.ndim != 2 or 0 in X.shape:
            raise ValueError(f"X must be a matrix with rows and columns, but has shape {X.shape}.")
        weights = None if weights is None else _checked_beside(X, weights, "weights")
        self._limits = {name: _checked_beside(X, mask, name) for name, mask in limits.items()}
        self._weights, self.shape = weights, (int(X.shape[0]), int(X.shape[1]))
        self.dtype = np.dtype(dtype or (np.float32 if X.dtype.type is np.float32 else np.float64))
        self._options = {"dtype": self.dtype, "marker": marker, "absent": absent}
        self.row_edges, self.fills_zeros = _row_edges(X), absent == "zero" and has_absent_cells(X)
        if self.fills_zeros:
            self.row_edges = _edges_for_zeros(self.row_edges, self.shape[1])
        self.is_weighted, self.has_limits = weights is not None, bool(limits)

    def entries(self) -> da.Array:
        """An `Entries` for each block of rows, under new keys."""
        name, tasks = unique_name("read"), []
        for index, span in enumerate(itertools.pairwise(self.row_edges.tolist())):
            X, weights = (
                _rows_task(self._X, "X", *span),
                _rows_task(self._weights, "weights", *span),
            )
            masks = List(*(_rows_task(mask, side, *span) for side, mask in self._limits.items()))
            options = self._options | {"first_row": span[0]}
            constants = DataNode(None, list(self._limits)), DataNode(None, options)
            tasks.append(Task((name, index), _read, X, weights, masks, *constants))
        return collection(name, tasks, [self._X, self._weights, *self._limits.values()])

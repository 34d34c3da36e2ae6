"""The plot of objective against time."""

from pathlib import Path
from typing import Any


def draw(points: list[dict[str, Any]], path: Path) -> None:
    """A panel for each data set and rank. Each point is a whole fit."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogLocator

    names = list(dict.fromkeys(point["data"] for point in points))
    ranks = list(dict.fromkeys(point["k"] for point in points))
    figure = Figure(figsize=(5 * len(ranks), 3.6 * len(names)), layout="constrained")
    grid = figure.subplots(len(names), len(ranks), squeeze=False)
    for name, row in zip(names, grid, strict=True):
        for rank, axes in zip(ranks, row, strict=True):
            panel = [point for point in points if (point["data"], point["k"]) == (name, rank)]
            least = min(point["objective"] for point in panel)
            for library in dict.fromkeys(point["library"] for point in panel):
                curve = [point for point in panel if point["library"] == library]
                # float32 resolves no finer, and the best point must stay on a log axis.
                gaps = [max(point["objective"] / least - 1, 1e-7) for point in curve]
                axes.loglog([point["seconds"] for point in curve], gaps, "o-", label=library)
            axes.set(title=f"{name}, k = {rank}", xlabel="seconds for the whole fit")
            axes.set(ylabel="objective / least seen − 1")
            axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
            axes.xaxis.set_major_formatter("{x:g}")
            axes.tick_params(which="minor", labelbottom=False, labelleft=False)
            axes.grid(alpha=0.3)
    grid[0, 0].legend()
    figure.savefig(path, dpi=80)

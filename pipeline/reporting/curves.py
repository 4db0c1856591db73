"""Results by round: the paper's Figures 1-3, and the numbers behind them."""

from pathlib import Path

import numpy as np

from .formats import write_csv
from .plotting import band, figure, lines, pages
from .results import Results, followers, groups
from .tables import title_of

_POINTS = 20
_SERIES = ("accuracy", "objective", "optimization_error")


def draw_accuracy(results: Results, folder: Path) -> None:
    line = next((axis for axis in ("defense", "lambda", *results.axes) if axis in results.axes), "defense")
    for name, title, panels in pages(results.runs, results.axes, line, "accuracy"):
        with figure(folder / name, title, len(panels), sharey=True) as drawn:
            for panel, (subtitle, runs) in zip(drawn, panels, strict=True):
                for own, style in lines(runs, line, results.runs):
                    band(panel, results.curves(own, "accuracy"), **style)
                panel.set(title=subtitle, xlabel="Round", ylabel=title_of("accuracy", runs))
            low, high = drawn[0].get_ylim()
            drawn[0].set_ylim(max(low, 0), min(high, 100))


def write_curves(results: Results, file: Path) -> None:
    """Means over seeds at a few rounds. The export and MLflow have every recorded round of every run."""
    rows = []
    for cell, runs in groups(results.runs, [*results.axes, *followers(results.runs, results.axes)]):
        last = int(runs["rounds"].max())
        shown = np.unique(np.ceil(np.linspace(0, last, _POINTS + 1)).clip(1).astype(int))
        names = [name for name in _SERIES if name in runs and runs[name].notna().any()]
        means = {name: results.curves(runs, name).mean(axis=1) for name in names}
        for step in shown.tolist():
            rows.append({**cell, "round": step, **{n: float(f"{m.get(step, np.nan):.6g}") for n, m in means.items()}})
    write_csv(file, rows)

"""A score for each defense against each attack."""

from pathlib import Path

import numpy as np
import pandas as pd

from .plotting import figure
from .tables import TITLES

_MOST_ROWS = 40


def draw_heat_map(scores: dict[str, dict[str, float]], metric: str, title: str, stem: Path) -> None:
    """`scores` is by defense and then attack. Each worst case is boxed, and an attack not met is blank."""
    met = [(name, own) for name, own in scores.items() if own][:_MOST_ROWS]
    table = pd.DataFrame([own for _, own in met], [name for name, _ in met]).replace(np.inf, np.nan)
    size = (3.2 + 0.06 * max(map(len, table.index)) + 0.25 * table.shape[1], 2.6 + 0.27 * len(table))
    with figure(stem, title, 1, size=size) as (panel,):
        limits = (0, 100) if metric == "accuracy" else (None, None)
        image = panel.imshow(table, "cividis" if metric == "accuracy" else "cividis_r", aspect="auto")
        image.set_clim(*limits)
        for row, (_, own) in enumerate(table.iterrows()):
            worst = own.argmax() if metric == "error" else own.argmin()
            panel.plot(worst, row, "s", markersize=16, markerfacecolor="none", markeredgecolor="#D55E00", mew=1.6)
            for column in np.flatnonzero(own.notna()).tolist():
                value = own.iloc[column]
                ink = "black" if sum(image.to_rgba(value)[:3]) > 1.45 else "white"
                text = f"{value:.0f}" if metric == "accuracy" else f"{value:.2g}"
                panel.text(column, row, text, ha="center", va="center", color=ink, fontsize=7)
        panel.set_xticks(range(table.shape[1]), table.columns, rotation=60, ha="right", rotation_mode="anchor", size=8)
        panel.set_yticks(range(len(table)), table.index, size=8)
        panel.set(xlabel="Attack", ylabel="Defense")
        panel.grid(False)
        panel.figure.colorbar(image, label=TITLES[metric], pad=0.01)

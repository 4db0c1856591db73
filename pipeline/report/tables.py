"""Tables of means over seeds. The CSV has a row of numbers for each cell; Markdown and LaTeX are for reading."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

from ..naming import show
from .formats import write_csv, write_text_tables
from .results import Cell, Results, groups, without
from .statistics import cell_spreads, interval, mean_and_std, paired_difference

TITLES = {
    "accuracy": "Test accuracy (%)",
    "worst_accuracy": "Worst client's test accuracy (%)",
    "attack_success": "Attack success rate (%)",
    "error": "Mean squared error",
}


def write_pivot(
    stem: Path,
    cells: list[Cell],
    axes: Sequence[str],
    across: str | None,
    text: Callable[[Cell], str],
    note: str,
) -> None:
    """The values of the axis `across` become the columns."""
    down = without(axes, across)
    columns = list(dict.fromkeys(show(cell[across]) if across else "value" for cell in cells))
    rows: dict[tuple[str, ...], dict[str, str]] = {}
    for cell in cells:
        row = rows.setdefault(tuple(show(cell[axis]) for axis in down), {})
        row[show(cell[across]) if across else "value"] = text(cell)
    named = across and not isinstance(cells[0][across], str)
    header = [*down, *(f"{across} {column}" if named else column for column in columns)]
    body = [[*labels, *(row.get(column, "") for column in columns)] for labels, row in rows.items()]
    write_csv(stem.with_suffix(".csv"), cells)
    write_text_tables(stem, header, body, note)


def write_spreads(stem: Path, cells: list[Cell], axes: Sequence[str], across: str | None, title: str) -> None:
    note = f"{title}: mean ± standard deviation (seeds)."
    if not all(cell["guaranteed"] for cell in cells):
        note += " † The rule's guarantee does not cover this n and f."
    if any(cell["diverged"] for cell in cells):
        note += " ‡ Includes diverged runs."
    write_pivot(stem, cells, axes, across, mean_and_std, note)


def shown_axes(results: Results) -> list[str]:
    """The axes, with the defense named even if there is only one."""
    return results.axes if "defense" in results.axes else [*results.axes, "defense"]


def write_tables(results: Results, folder: Path) -> None:
    runs, axes = results.runs, shown_axes(results)
    across = "lambda" if "lambda" in axes else "defense"
    federated = "participation" in runs
    on = f" on {runs['dataset'].iloc[0]}" if "dataset" in runs and "dataset" not in axes else ""
    for metric, title in TITLES.items():
        if runs["validation"].any():
            title = title.replace("Test", "Validation").replace("test", "validation")
        if metric in runs:
            name = f"table1_{metric}" if federated and metric == "accuracy" else metric
            write_spreads(
                folder / name, cell_spreads(runs, axes, metric), axes, across, f"{title}{on} after the last round"
            )
    if "participation" in axes:
        cells = cell_spreads(runs, axes, "accuracy")
        write_spreads(folder / "table2_participation", cells, axes, "participation", TITLES["accuracy"] + on)
    for metric in ("attackers_admitted", "honest_kept") if federated else ():
        title = f"Share of {metric.replace('_', ' ')}{on} over all rounds"
        write_spreads(folder / metric, cell_spreads(runs, axes, metric), axes, across, title)
    if gains := memory_gains(results):
        note = f"AG minus its base rule in {results.metric}{on}, paired by seed: mean (95% interval; seeds)."
        write_pivot(folder / "ag_gain", gains, axes, "defense", interval, note)


def memory_gains(results: Results) -> list[Cell]:
    gains = []
    for cell, group in groups(results.runs, without(results.axes, "defense")):
        by_defense = {own["defense"]: runs for own, runs in groups(group, ["defense"])}
        for name, runs in by_defense.items():
            base = re.sub(r"\(decay=[^()]*\)", "", name.replace("ag_", "", 1))
            if name.startswith("ag_") and base in by_defense:
                difference = paired_difference(runs, by_defense[base], results.metric)
                gains.append({**cell, "defense": name, "base": base, **difference})
    return gains

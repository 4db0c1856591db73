"""What all figures share: panels, colours that colour-blind readers can tell apart, and saving."""

import io
import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import ceil
from pathlib import Path
from typing import Any

import matplotlib
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from ..project.folder import say
from ..records.rows import describe, show
from .results import Cell, followers, groups, shared, without

MOST_FIGURES = 24
MOST_PANELS = 16
# Okabe and Ito's colours for the paper's defenses and ours, and Paul Tol's muted ones for the rest.
_FIXED = {
    "none": "#000000",
    "ideal": "#999999",
    "multikrum": "#E69F00",
    "ag_multikrum": "#D55E00",
    "auror": "#56B4E9",
    "ag_auror": "#0072B2",
    "krum": "#CC79A7",
    "ag_krum": "#661100",
    "collusion_graph": "#009E73",
    "fltrust": "#332288",
    "sign_vote": "#CC6677",
    "clipping": "#DDCC77",
    "centered_clipping": "#882255",
    "clipping+ag_auror": "#88CCEE",
}
_OTHERS = ("#332288", "#117733", "#882255", "#44AA99", "#999933", "#CC6677", "#AA4499", "#DDCC77")
_DASHES = ("-", "--", "-.", ":")
_STYLE: Any = {
    "text.parse_math": False,  # a $ in a label is a $
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "axes.grid": True,
    "grid.alpha": 0.25,
    "pdf.fonttype": 42,
}


def styles(axis: str | None, values: Sequence[Any]) -> dict[Any, dict[str, Any]]:
    """A defense has one colour in every figure. Numbers run along a colour scale."""
    values = list(dict.fromkeys(values))
    if all(isinstance(value, int | float) for value in values):
        scale = matplotlib.colormaps["viridis"]
        return {v: {"color": scale(0.85 * rank / max(1, len(values) - 1))} for rank, v in enumerate(sorted(values))}
    if axis == "defense":
        rules = [re.sub(r"\(.*?\)|, .*", "", value) for value in values]  # without options and pairings
        colours = [_FIXED.get(rule) or _OTHERS[zlib.crc32(rule.encode()) % len(_OTHERS)] for rule in rules]
    else:
        colours = [_OTHERS[rank % len(_OTHERS)] for rank in range(len(values))]
    return {
        value: {"color": colour, "linestyle": _DASHES[colours[:rank].count(colour) % len(_DASHES)]}
        for rank, (value, colour) in enumerate(zip(values, colours, strict=True))
    }


def lines(runs: pd.DataFrame, axis: str, among: pd.DataFrame) -> Iterator[tuple[pd.DataFrame, dict[str, Any]]]:
    """The runs of each value of an axis, with the style and label that it has among all the runs."""
    known = styles(axis, [cell[axis] for cell, _ in groups(among, [axis])])
    following = followers(runs, [axis])
    for cell, own in groups(runs, [axis]):
        shown = cell | shared(own, following)
        yield own, {**known[cell[axis]], "label": describe(shown, list(shown))}


def band(panel: Axes, curves: pd.DataFrame, **style: Any) -> None:
    """The mean over seeds, in a band of one standard deviation."""
    mean, std = curves.mean(axis=1), curves.std(axis=1).fillna(0)
    panel.plot(mean.index, mean, linewidth=1.3, marker="o" if len(mean) == 1 else "", **style)
    panel.fill_between(mean.index, mean - std, mean + std, color=style["color"], alpha=0.15, linewidth=0)


def layout_for_rows(rows_by_panel: Sequence[int]) -> tuple[int, tuple[float, float]]:
    """The columns and the size of a figure whose panels are lists, with a line for each of their rows."""
    columns = min(2, len(rows_by_panel))
    return columns, (6.4 * columns, 0.8 + (1 + 0.25 * max(rows_by_panel)) * ceil(len(rows_by_panel) / columns))


@contextmanager
def figure(
    stem: Path, title: str, count: int, columns: int = 4, size: tuple[float, float] | None = None, **shared: Any
) -> Iterator[list[Axes]]:
    """Gives `count` panels, and then saves them as PNG and PDF under one legend."""
    columns = ceil(count / ceil(count / columns))
    rows = ceil(count / columns)
    with matplotlib.rc_context(_STYLE):
        page = Figure(size or (max(6.4, 3.6 * columns), 2.8 * rows + 1.1), layout="constrained")
        panels = list(page.subplots(rows, columns, squeeze=False, **shared).flat)
        for spare in panels[count:]:
            spare.remove()
        yield panels[:count]
        legend = {k: v for panel in panels for v, k in zip(*panel.get_legend_handles_labels(), strict=True)}
        if legend:
            across = max(1, int(page.get_figwidth() * 12 / (8 + max(map(len, legend)))))
            page.legend(legend.values(), legend.keys(), loc="outside lower center", ncols=across, frameon=False)
        page.suptitle(title, fontsize=11, wrap=True)
        page.savefig(drawn := io.BytesIO(), format="tiff", dpi=110)
        # A palette makes the file, and the page that embeds it, a third of the size.
        Image.open(drawn).convert("RGB").quantize(method=Image.Quantize.MAXCOVERAGE).save(f"{stem}.png")
        page.set_layout_engine("none")  # laying out takes as long as drawing
        page.savefig(f"{stem}.pdf", metadata={"CreationDate": None})


def pages(
    runs: pd.DataFrame, axes: Sequence[str], line: str, name: str
) -> Iterator[tuple[str, str, list[tuple[str, pd.DataFrame]]]]:
    """Shares the axes out: one to the lines, one to the panels (attackers, if they vary), the rest to files.

    Yields each figure's file name and title, and its panels' titles and runs.
    """
    rest = without(axes, line)
    panel = "byzantine" if "byzantine" in rest else rest[-1] if rest else None
    found = [(cell, own) for cell, own in groups(runs, without(rest, panel)) if len(own)]
    if len(found) > MOST_FIGURES:
        say(f"{name}: drawing the first {MOST_FIGURES} of {len(found)} figures; the tables hold every cell.")
    taken: set[str] = set()
    for cell, own in found[:MOST_FIGURES]:
        stem = slug(name, cell)
        stem += f"_{len(taken)}" if stem in taken else ""
        taken.add(stem)
        panels = []
        for part, group in groups(own, [panel] if panel else []):
            part |= shared(group, followers(own, axes))
            panels.append((describe(part, list(part)), group))
        yield stem, heading(own, cell | shared(own, followers(runs, axes))), panels


def heading(runs: pd.DataFrame, cell: Cell) -> str:
    fixed = {name: runs[name].iloc[0] for name in ("dataset", "attack") if name in runs and runs[name].nunique() == 1}
    shown = fixed | cell
    return ", ".join(f"attack {show(v)}" if name == "attack" else describe(shown, [name]) for name, v in shown.items())


def slug(name: str, cell: Cell) -> str:
    return re.sub(r"[^a-z0-9.]+", "_", f"{name} {describe(cell, list(cell))}".lower()).strip("_")[:120]

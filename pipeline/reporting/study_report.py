"""The tables stage: everything that is reported of a study, but for its searches and its variance."""

import json
from math import isfinite
from pathlib import Path

from fl_modules.files import write_atomically

from ..records.published import without_timings
from ..records.rows import describe
from ..records.store import Record
from .curves import draw_accuracy, write_curves
from .filtering import draw_left_out
from .formats import fresh, write_csv, write_or_remove
from .interpolation import draw_convergence, draw_sweeps, write_best_lambda
from .leaderboard import write_leaderboard
from .results import Results
from .spreads import cell_spreads
from .tables import shown_axes, write_tables


def write_study(export: Path, entrants: list[Record], reports: Path) -> None:
    everything = Results.read(export)
    parts = everything.by_algorithm()
    metrics, board = {}, []
    with fresh(reports / "tables") as tables, fresh(reports / "figures") as figures:
        for algorithm, results in parts.items():
            subfolder = algorithm if len(parts) > 1 else ""
            (figures / subfolder).mkdir(exist_ok=True)
            write_tables(results, tables / subfolder)
            if entrants:
                board += write_leaderboard(results, entrants, tables / subfolder, figures / subfolder)
            else:
                _write_curves(results, tables / subfolder, figures / subfolder)
            axes = shown_axes(results)
            for cell in cell_spreads(results.runs, axes, results.metric):
                mean = round(cell["mean"], 4) if isfinite(cell["mean"]) else None  # NaN would always differ
                metrics[f"{subfolder} {describe(cell, axes)}".strip()] = {results.metric: mean}
    write_or_remove(reports / "leaderboard.csv", board)
    write_csv(reports / "runs.csv", everything.rows())
    write_csv(reports / "provenance.csv", [_provenance(record) for record in everything.records])
    write_atomically(reports / "metrics.json", json.dumps(metrics, indent=1).encode() + b"\n")


def _write_curves(results: Results, tables: Path, figures: Path) -> None:
    if "rounds" in results.runs:
        write_curves(results, tables / "curves.csv")
    if "lambda" in results.axes:
        write_best_lambda(results, tables)
        draw_sweeps(results, figures)
    elif "rounds" in results.runs:
        draw_accuracy(results, figures)
    if "honest_kept" in results.runs:
        draw_left_out(results, figures)
    if "optimization_error" in results.runs:
        draw_convergence(results, figures)


def _provenance(record: Record) -> Record:
    """Without the time taken, which would make every regeneration differ."""
    return {"key": record["key"], **record["basis"], **without_timings(record)["provenance"]}

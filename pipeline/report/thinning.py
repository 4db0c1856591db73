"""Each run's curves at a few rounds: small enough to commit, and enough for the verdicts and for browsing."""

import csv
from collections.abc import Iterable, Sequence
from math import isnan
from pathlib import Path

from ..store import Record
from .formats import write_or_remove

SERIES = (
    *("accuracy", "attack_success", "optimization_error", "attackers_present", "attackers_admitted", "honest_kept"),
    *("variance_one_round", "variance_multi_round", "rounds_attended"),
)
_ENDS = _BETWEEN = 10


def write_thinned(records: Iterable[Record], names: Sequence[str], reports: Path) -> None:
    """Keeps the first and the last ten values, and ten evenly between."""
    rows = []
    for record in records:
        for name in names:
            points = [(step, v) for step, v in enumerate(record["series"].get(name, ()), 1) if not isnan(v)]
            step = max(1, len(points) // _BETWEEN)
            kept = dict(sorted([*points[:_ENDS], *points[step - 1 :: step], *points[-_ENDS:]]))
            if kept:
                values = " ".join(f"{value:.5g}" for value in kept.values())
                rows.append(
                    {"key": record["key"], "series": name, "rounds": " ".join(map(str, kept)), "values": values}
                )
    write_or_remove(reports / "curves.csv", rows)


def read_curves(reports: Path) -> dict[str, dict[str, dict[int, float]]]:
    """By key, series and round."""
    curves: dict[str, dict[str, dict[int, float]]] = {}
    file = reports / "curves.csv"
    for row in csv.DictReader(file.read_text("utf-8-sig").splitlines() if file.exists() else []):
        values = map(float, row["values"].removeprefix("'").split())
        curves.setdefault(row["key"], {})[row["series"]] = dict(
            zip(map(int, row["rounds"].split()), values, strict=True)
        )
    return curves

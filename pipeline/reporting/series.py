"""Each run's results by round, as a study's reports hold them."""

import csv
from pathlib import Path

from ..records.published import read_published

Series = dict[str, dict[int, float]]
"""By name, and then by round."""


def read_series(reports: Path) -> dict[str, Series]:
    """By key: from the records, or else from the thinned curves."""
    found = read_thinned(reports)
    for record in read_published(reports).records:
        numeric = {name: values for name, values in record["series"].items() if "left_out" not in name}
        found[record["key"]] = {
            name: {step: value for step, value in enumerate(values, 1) if value is not None}
            for name, values in numeric.items()
        }
    return found


def read_thinned(reports: Path) -> dict[str, Series]:
    """By key, from the `curves.csv` of reports that were made before records were published."""
    curves: dict[str, Series] = {}
    file = reports / "curves.csv"
    for row in csv.DictReader(file.read_text("utf-8-sig").splitlines() if file.exists() else []):
        values = map(float, row["values"].removeprefix("'").split())
        curves.setdefault(row["key"], {})[row["series"]] = dict(
            zip(map(int, row["rounds"].split()), values, strict=True)
        )
    return curves

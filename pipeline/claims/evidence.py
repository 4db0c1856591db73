"""Runs as the committed reports record them, so that a verdict needs neither the store nor any training."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from ..report.formats import read_csv
from ..report.statistics import numbers
from ..report.thinning import read_curves

Curves = dict[str, pd.Series]


@dataclass(frozen=True)
class Evidence:
    runs: pd.DataFrame
    curves: dict[str, Curves]
    """By key, and then by name."""

    @classmethod
    def read(cls, folder: Path, full_size: Mapping[str, Any]) -> "Evidence":
        """Only the runs with the `full_size` settings count, so that a reduced study cannot stand in."""
        if not (folder / "runs.csv").exists():
            return cls(pd.DataFrame(), {})
        curves = {
            key: {name: pd.Series(points) for name, points in own.items()} for key, own in read_curves(folder).items()
        }
        return cls(read_csv(folder / "runs.csv"), curves).where(**full_size)

    def where(self, **settings: Any) -> "Evidence":
        """`None` stands for an empty value, and a tuple for any of its values."""
        runs = self.runs
        for name, value in settings.items():
            column = runs.get(name, pd.Series(None, runs.index))
            values = value if isinstance(value, tuple) else (value,)
            runs = runs[column.isin(values) | (column.isna() & (None in values))]
        return replace(self, runs=runs)

    def by_seed(self, name: str) -> pd.Series:
        return self.per_seed(lambda runs: numbers(runs[name]).mean())

    def per_seed(self, measure: Callable[[pd.DataFrame], float]) -> pd.Series:
        seeds = self.runs.groupby("seed") if len(self.runs) else ()
        return pd.Series({seed: measure(runs) for seed, runs in seeds}, dtype=float)

    def of_curves(self, measure: Callable[[Curves], float]) -> pd.Series:
        """By seed. Reports made without `curves.csv` give nothing."""
        return self.per_seed(
            lambda runs: pd.Series([measure(self.curves[k]) for k in runs["key"] if k in self.curves]).mean()
        )

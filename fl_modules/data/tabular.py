"""Tables with named columns: CSV as people save it, and Parquet."""

from abc import abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np

from ..errors import InputError, unknown
from .arrays import Files
from .columns import are_numbers, as_clients, as_labels, as_numbers, as_text, column_name, is_an_id
from .csv_rows import read_rows
from .registry import DATASETS
from .source import Dataset, Names, blaming, listed

if TYPE_CHECKING:
    from pandas import DataFrame, Series


@dataclass
class _Table(Files):
    target: str = "label"
    client: str | None = None
    drop: Names = None
    keep: Names = None

    @abstractmethod
    def read(self, file: Path) -> "DataFrame":
        """Indexed by the row numbers that a person would see."""

    def with_decimal_point(self, column: "Series") -> "Series":
        return column

    def load(self, folder: Path) -> Dataset:
        import pandas as pd

        files, target = self.files(folder), column_name(self.target)
        with blaming(files[0]):
            table = self.read(files[0])
            headers = self._feature_headers(table)
            table = _with_columns(table, [self.target, self.client, *listed(self.drop), *listed(self.keep)])
            inputs, labels = [self._inputs(table, list(headers))], [as_text(table[target])]
            self._refuse_ids(table, headers, inputs[0])
            owners = as_clients(as_text(table[column_name(self.client)])) if self.client else None
        for file in files[1:]:
            with blaming(file):
                table = _with_columns(self.read(file), [target, *headers])
                inputs.append(self._inputs(table, list(headers)))
                labels.append(as_text(table[target]))
        with blaming(*files):
            text = pd.concat(labels)
            named = as_labels(pointed if are_numbers(pointed := self.with_decimal_point(text)) else text)
            train, *test = zip(inputs, np.split(named, [len(inputs[0])]), strict=False)
            data = Dataset.of(train, test[0] if test else None, owners)
        deviations = data.inputs.std(0, dtype=np.float64)
        return data.standardise(data.inputs.mean(0, dtype=np.float64), np.where(deviations > 0, deviations, 1))

    def _feature_headers(self, table: "DataFrame") -> dict[str, object]:
        """Each feature's header as it is written, by its name."""
        special = {column_name(name) for name in (self.target, self.client, *listed(self.drop)) if name}
        return {column_name(header): header for header in table.columns if column_name(header) not in special}

    def _inputs(self, table: "DataFrame", features: list[str]) -> np.ndarray:
        if table.empty or not features:
            raise InputError(f"it needs some rows, and a column of numbers besides {self.target!r}")
        return np.stack([as_numbers(self.with_decimal_point(table[name])) for name in features], 1)

    def _refuse_ids(self, table: "DataFrame", headers: dict[str, object], inputs: np.ndarray) -> None:
        kept = {column_name(name) for name in listed(self.keep)}
        for (name, header), numbers in zip(headers.items(), inputs.T, strict=True):
            if name not in kept and is_an_id(header, table[name], numbers):
                raise InputError(
                    f"column {name!r} looks like a row number or an id, from which a model can learn the order of "
                    "the rows; list it under `drop`, or under `keep` if it is a real feature"
                )


@DATASETS.register("csv")
@dataclass
class Csv(_Table):
    """UTF-8 text with a header, split by commas, semicolons, tabs or bars. Features are standardised.

    The header is the first line that has the column `target`. `client` names a column of clients,
    `drop` any to ignore, `keep` any features that look like ids, and `test` a second file.
    Where 1,5 means one and a half, set `decimal`.
    """

    decimal: Literal[".", ","] = "."

    def read(self, file: Path) -> "DataFrame":
        import pandas as pd

        try:
            text = file.read_text("utf-8-sig")
        except UnicodeDecodeError:
            raise InputError("it is not UTF-8 text; save it as UTF-8") from None
        header, rows = read_rows(text, self.target)
        # A spreadsheet may save empty columns, and pandas its index, under no name.
        named = [place for place, name in enumerate(header) if name.strip()]
        for number, row in rows.items():
            if len(row) <= named[-1] or "".join(row[len(header) :]).strip():
                raise InputError(f"row {number} has {len(row)} values, and the header {len(header)}")
        values = [[row[place] for place in named] for row in rows.values()]
        return pd.DataFrame(values, list(rows), [header[place] for place in named], dtype=object)

    def with_decimal_point(self, column: "Series") -> "Series":
        # Swapped, so that a thousands mark is refused instead of misread.
        return column.str.translate(str.maketrans(",.", ".,")) if self.decimal == "," else column


@DATASETS.register("parquet")
@dataclass
class Parquet(_Table):
    """A Parquet file, with the same options as `csv`. Features are standardised."""

    def read(self, file: Path) -> "DataFrame":
        import pandas as pd

        try:
            table = pd.read_parquet(file)
        except (OSError, ValueError) as error:
            raise InputError(f"it is not a Parquet file: {error}") from error
        return table.set_axis(range(1, len(table) + 1))


def _with_columns(table: "DataFrame", needed: list[str | None]) -> "DataFrame":
    """With plain names, among which are the needed."""
    table = table.rename(columns=column_name)
    if len(twins := table.columns[table.columns.duplicated()]):
        raise InputError(f"it has two columns named {twins[0]!r}")
    if missing := [column_name(name) for name in needed if name and column_name(name) not in table]:
        raise unknown("column", missing[0], table.columns)
    return table

"""Tables with named columns: CSV as people save it, and Parquet."""

import csv
import io
from abc import abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal
from unicodedata import normalize

import numpy as np

from ..errors import InputError, unknown
from .arrays import Files
from .registry import DATASETS
from .source import Dataset

if TYPE_CHECKING:
    from pandas import DataFrame, Series

_MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "?")


@dataclass
class _Table(Files):
    target: str = "label"
    client: str | None = None
    drop: list[str] | str | None = None

    @abstractmethod
    def read(self, file: Path) -> "DataFrame":
        """Indexed by the row numbers that a person would see."""

    def load(self, folder: Path) -> Dataset:
        import pandas as pd

        files = self.files(folder)
        tables = [self.read(file).rename(columns=_name) for file in files]
        dropped = [self.drop] if isinstance(self.drop, str) else self.drop or []
        special = [_name(name) for name in (self.target, self.client, *dropped) if name]
        features = [name for name in tables[0].columns if name not in special]
        for file, table, needed in zip(files, tables, ([*special, *features], [special[0], *features]), strict=False):
            for name in table.columns[table.columns.duplicated()]:
                raise InputError(f"{file} has two columns named {name!r}")
            for name in (name for name in needed if name not in table):
                raise InputError(f"{file}: {unknown('column', name, table.columns)}")
            if table.empty or not features:
                raise InputError(f"{file} needs some rows, and a column of numbers besides {self.target!r}")
        inputs = [
            np.stack([self._numbers(f, t[name]) for name in features], 1) for f, t in zip(files, tables, strict=True)
        ]
        labels = _names(files[0], pd.concat([_present(f, t[special[0]]) for f, t in zip(files, tables, strict=True)]))
        train, *test = zip(inputs, np.split(labels, [len(tables[0])]), strict=False)
        owners = _names(files[0], _present(files[0], tables[0][special[1]])) if self.client else None
        data = Dataset.of(train, test[0] if test else None, owners)
        deviations = data.inputs.std(0, dtype=np.float64)
        return data.standardise(data.inputs.mean(0, dtype=np.float64), np.where(deviations > 0, deviations, 1))

    def _numbers(self, file: Path, column: "Series") -> np.ndarray:
        try:
            numbers = column.to_numpy(dtype=float)
        except (TypeError, ValueError):
            numbers = _to_numbers(_present(file, column).str.lower().replace({"true": "1", "false": "0"}))
        for row in column.index[~np.isfinite(numbers)]:
            _present(file, column)
            fix = "fix it, list the column under `drop`, or for a decimal comma set `decimal`"
            raise InputError(f"{file}: row {row}, column {column.name!r} holds {column[row]!r}, not a number; {fix}")
        return numbers


@DATASETS.register("csv")
@dataclass
class Csv(_Table):
    """UTF-8 text with a header, split by commas, semicolons, tabs or bars. Features are standardised.

    The header is the first line that has the column `target`. `client` names a column of clients,
    `drop` any to ignore, and `test` a second file. Where 1,5 means one and a half, set `decimal`.
    """

    decimal: Literal[".", ","] = "."

    def read(self, file: Path) -> "DataFrame":
        import pandas as pd

        try:
            text = file.read_text("utf-8-sig")
        except UnicodeDecodeError:
            raise InputError(f"{file} is not UTF-8 text; save it as UTF-8") from None
        start, delimiter = self._find_header(file, text)
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        rows = {number: row for number, row in enumerate(reader, 1) if number >= start and "".join(row).strip()}
        header = rows.pop(start)
        # A spreadsheet may save empty columns, and pandas its index, under no name.
        named = [place for place, name in enumerate(header) if name.strip()]
        for number, row in rows.items():
            if len(row) <= named[-1] or "".join(row[len(header) :]).strip():
                raise InputError(f"{file}: row {number} has {len(row)} values, and the header {len(header)}")
        values = [[row[place] for place in named] for row in rows.values()]
        return pd.DataFrame(values, list(rows), [header[place] for place in named], dtype=object)

    def _find_header(self, file: Path, text: str) -> tuple[int, str]:
        for number, line in enumerate(text.split("\n", 50)[:50], 1):
            for delimiter in ",;\t|":
                names = [_name(name) for name in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
                if _name(self.target) in names and sum(map(bool, names)) > 1:
                    return number, delimiter
        first = text.strip().split("\n", 1)[0]
        raise InputError(f"{file} has no column {self.target!r}; set `target`. It starts with {first:.200}")

    def _numbers(self, file: Path, column: "Series") -> np.ndarray:
        if self.decimal == ",":  # swapped, so that a thousands mark is refused instead of misread
            column = column.str.translate(str.maketrans(",.", ".,"))
        return super()._numbers(file, column)


@DATASETS.register("parquet")
@dataclass
class Parquet(_Table):
    """A Parquet file, with the same options as `csv`. Features are standardised."""

    def read(self, file: Path) -> "DataFrame":
        import pandas as pd

        try:
            table = pd.read_parquet(file)
        except ValueError as error:
            raise InputError(f"{file} is not a Parquet file: {error}") from error
        return table.set_axis(range(1, len(table) + 1))


def _name(column: object) -> str:
    return " ".join(str(column).split()).lower()


def _present(file: Path, column: "Series") -> "Series":
    text = column.astype(str).str.strip()
    for row in column.index[column.isna() | text.str.lower().isin(_MISSING)]:
        raise InputError(f"{file}: row {row}, column {column.name!r} has no value")
    return text


def _to_numbers(text: "Series") -> np.ndarray:
    import pandas as pd

    return pd.to_numeric(text, errors="coerce").to_numpy(dtype=float)


def _names(file: Path, text: "Series") -> np.ndarray:
    """As numbers if all are, so that 1.0 is 1 and 10 follows 9."""
    numbers = _to_numbers(text)
    if np.isfinite(numbers).all():
        return numbers
    spellings: dict[str, str] = {}
    for row, name in text.drop_duplicates().items():
        plain = " ".join(normalize("NFKC", name).casefold().split()).rstrip(".")
        if (first := spellings.setdefault(plain, name)) != name:
            raise InputError(f"{file}: row {row}, column {text.name!r} has {name!r} beside {first!r}; spell them alike")
    return text.to_numpy(dtype=str)

"""Splits CSV text into a header and rows, so that no quotation mark swallows a row unnoticed."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice

from ..errors import InputError
from .columns import column_name

_DELIMITERS = ",;\t|"
_MOST_TITLE_LINES = 50
_LONGEST_CELL = 2**31 - 1  # in place of the csv module's 128 kB


def read_rows(text: str, target: str) -> tuple[list[str], dict[int, list[str]]]:
    """The first row that has the column `target`, and the rows below it by the numbers that a spreadsheet shows."""
    csv.field_size_limit(_LONGEST_CELL)
    if not text.strip():
        raise InputError("it is empty")
    lines = io.StringIO(text).readlines()
    start, delimiter = _find_header(lines, target)
    numbered = islice(enumerate(_records(lines, delimiter), 1), start - 1, None)
    rows = {}
    for number, (row, first, end) in numbered:
        if end - first > 1 and not _is_one_row(lines[first:end], row, delimiter):
            raise InputError(
                f"a quotation mark on line {first + 1} runs on to line {end}, over other rows; "
                'remove it, or write it as "" inside a quoted cell'
            )
        if "".join(row).strip():
            rows[number] = row
    return rows.pop(start), rows


def _records(lines: list[str], delimiter: str) -> Iterator[tuple[list[str], int, int]]:
    """Each row, and the start and end of its slice of the lines."""
    reader, first = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 0
    for row in reader:
        yield row, first, reader.line_num
        first = reader.line_num


def _find_header(lines: list[str], target: str) -> tuple[int, str]:
    found = [
        (number, delimiter)
        for delimiter in _DELIMITERS
        for number, (row, _, _) in enumerate(_records(lines[:_MOST_TITLE_LINES], delimiter), 1)
        if column_name(target) in (names := [column_name(name) for name in row]) and sum(map(bool, names)) > 1
    ]
    if not found:
        first = next(line.strip() for line in lines if line.strip())
        raise InputError(f"it has no column {target!r}; set `target`. It starts with {first:.200}")
    return min(found, key=lambda place: place[0])


def _is_one_row(lines: list[str], row: list[str], delimiter: str) -> bool:
    """Whether a cell really spans these lines: its quotes close properly, and it holds no rows of the table."""
    unpadded = [re.sub(f'" +(?={re.escape(delimiter)}|$)', '"', line) for line in lines]
    try:
        next(csv.reader(unpadded, delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        return False
    # Two stray marks close each other, but each of the lines is then a row by itself.
    numeric = [place for place, cell in enumerate(row) if _is_number(cell)]
    alone = (line.split(delimiter) for line in lines)
    return sum(len(cells) >= len(row) and all(_is_number(cells[place]) for place in numeric) for cells in alone) < 2


def _is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[+-]?[.,]?\d[\d.,]*(e[+-]?\d+)?", cell.strip('" \t\n'), re.IGNORECASE))

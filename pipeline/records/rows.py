"""Finds the settings that tell a study's runs apart, and names the runs by them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

Row = Mapping[str, Any]
_FIRST = ("algorithm", "dataset", "attack", "byzantine", "defense")
_BARE = ("algorithm", "dataset", "defense", "attack", "model", "partition")
PAIRINGS = ("defense", "f", "client_momentum", "server_samples")
"""On a leaderboard, the settings that belong to an entrant and not to the condition that all of them meet."""
ROUND_SHARES = ("rounds_over_f", "rounds_uncovered")
"""What a study says of a run's rounds beside `guaranteed`. Older published records lack them."""


def without_pairings(row: Row) -> dict[str, Any]:
    return {name: value for name, value in row.items() if name.split(".")[0] not in PAIRINGS}


def component_names(settings: Any) -> Iterator[str]:
    """Those in a run's settings, or in one of their values, at any depth."""
    if isinstance(settings, dict) and isinstance(settings.get("name"), str):
        yield settings["name"]
    if isinstance(settings, dict | list):
        for part in settings.values() if isinstance(settings, dict) else settings:
            yield from component_names(part)


def standings_key(study: str) -> str:
    """Where a suite's entrants are among the outcomes of searches. No study's name holds a slash."""
    return f"{study}/suite"


def trials_key(study: str) -> str:
    """Where the records of its trial runs are among them."""
    return f"{study}/trials"


def axes(rows: Sequence[Row]) -> list[str]:
    """Those that vary, seed aside, without any that merely follow others, as `rounds` follows the dataset."""
    settings = dict.fromkeys([*_FIRST, *(name for row in rows for name in row if "." not in name)])
    found: list[str] = []
    cells: list[tuple[Any, ...]] = [()] * len(rows)
    for name in settings:
        finer = [(*cell, row.get(name)) for cell, row in zip(cells, rows, strict=True)]
        if name != "seed" and len(set(finer)) > len(set(cells)):
            found, cells = [*found, name], finer
    return found


def show(value: Any) -> str:
    return "null" if value is None else f"{value:.10g}" if isinstance(value, float) else str(value)


def describe(row: Row, settings: Sequence[str]) -> str:
    parts = [show(row[n]) if n in _BARE else f"{n}={show(row[n])}" for n in settings if n in row]
    return ", ".join(parts)


def names(rows: Sequence[Row]) -> list[str]:
    shown = list(dict.fromkeys(["dataset", "defense", "attack", "byzantine", *axes(rows), "seed"]))
    return [describe(row, shown) for row in rows]

"""What a study's searches and its suite have come to, and the file in which that passes between stages."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from .record import Record, SearchOutcome, Standing
from .store import read_lines, write_lines


@dataclass
class Outcomes:
    searches: dict[str, list[SearchOutcome]] = field(default_factory=dict)
    """For the study and each that it refers to, one for each cell that was searched."""
    standings: list[Standing] = field(default_factory=list)
    trial_records: list[Record] = field(default_factory=list)
    """They go with the outcomes, since DVC may restore those for a store that lacks them."""

    def write(self, file: Path, study: str) -> None:
        """The standings and records are listed beside the studies, none of whose names holds a slash."""
        others = {f"{study}/suite": self.standings, f"{study}/trials": self.trial_records}
        write_lines(file, [{**self.searches, **{name: own for name, own in others.items() if own}}])

    @classmethod
    def read(cls, file: Path, study: str) -> Self:
        written = next(read_lines(file))
        standings, trial_records = written.pop(f"{study}/suite", []), written.pop(f"{study}/trials", [])
        return cls(written, standings, trial_records)

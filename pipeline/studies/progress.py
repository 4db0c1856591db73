"""How far the store takes a study."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..execution.scheduler import stored
from ..planning.planner import Planned
from ..records.outcomes import Outcomes
from .study import Study


@dataclass(frozen=True)
class Progress:
    outcomes: Outcomes | None
    """None while a search or a screening waits for runs."""
    trials: list[Planned]
    """The runs that its searches and its screening have asked for so far."""
    runs: list[Planned]
    """Those of its tables, once they are known."""
    stored: list[Planned]
    missing: list[Planned]


class _NotStoredError(Exception):
    pass


def replay(study: Study) -> Progress:
    """Takes the searches through the store, up to the first runs that it lacks."""
    trials: dict[str, Planned] = {}
    is_stored: dict[str, bool] = {}

    def all_stored(runs: Sequence[Planned]) -> bool:
        for run in runs:
            if run.key not in is_stored:
                is_stored[run.key] = stored(study.project, run) is not None
        return all(is_stored[run.key] for run in runs)

    def look_up(title: str, runs: Sequence[Planned]) -> None:
        trials.update({run.key: run for run in runs})
        if not all_stored(runs):
            raise _NotStoredError

    runs = study.check()
    outcomes: Outcomes | None = Outcomes()
    if study.is_adaptive:
        try:
            outcomes = study.resolve(look_up, Outcomes())
            runs = study.runs(outcomes)
        except _NotStoredError:
            runs, outcomes = [], None
    all_stored(runs)
    met = (trials | {run.key: run for run in runs}).values()
    found, missing = [run for run in met if is_stored[run.key]], [run for run in met if not is_stored[run.key]]
    return Progress(outcomes, list(trials.values()), runs, found, missing)

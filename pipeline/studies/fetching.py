"""Fetches the absent datasets that runs must train on, and no others.

Runs that were planned before a fetch must be planned again, as the data may not be what their records had.
"""

from collections.abc import Iterable, Sequence

from fl_modules.settings import LearningSettings

from ..execution.scheduler import stored
from ..planning.planner import Planned, chosen
from .progress import replay
from .study import Study


def fetch_datasets(study: Study, runs: Iterable[Planned]) -> bool:
    """Returns whether any was absent."""
    absent = [run.settings for run in runs if not run.has_data]
    with study.project.document.blame("studies", study.name):
        for settings in absent:
            assert isinstance(settings, LearningSettings)
            study.planner.datasets.fetch(settings.dataset)
    return bool(absent)


def fetch_to_train(study: Study, only: Sequence[str] = ()) -> None:
    """Checks the study, and fetches what the runs that the store lacks will need."""
    absent = [run for run in chosen(study.check_with_sources(), only) if not run.has_data]
    if not study.is_adaptive:
        fetch_datasets(study, [run for run in absent if stored(study.project, run) is None])
    elif absent and replay(study).missing:  # there is no telling which runs its searches will ask for
        fetch_datasets(study, absent)

"""The pipeline: from `params.yaml` to runs, the store, MLflow and reports."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pandas import DataFrame


def run(study: str, settings: Mapping[str, Any] | None = None) -> "DataFrame":
    """Runs a study in the current folder, as `byzlab run` does, and returns a row for each run.

    The study is that of `params.yaml`, unless its `settings` are given.
    """
    from . import stages
    from .project.folder import Project
    from .reporting.results import Results

    project = Project.open({study: settings} if settings is not None else None)
    stages.run(project, [study])
    return Results.read(project.export(study)).table()

"""The partition stage: each client's example indices and class counts. It copies no examples."""

import io

import numpy as np
import torch

from fl_modules.algorithms.workbench import division
from fl_modules.data import Dataset
from fl_modules.engine.batch_norm import check_batch_size, needs_two_examples
from fl_modules.files import write_atomically
from fl_modules.settings import FederatedSettings, LearningSettings

from ..planning.planner import Planned
from ..planning.preflight import checked_model
from ..project.folder import Project
from ..project.loaded import Loaded
from ..project.reported import Snapshot, Text, as_text, identity
from ..records.rows import describe
from .formats import write_csv

_SETTINGS = ("dataset", "partition", "clients", "samples", "validation", "server_samples", "seed")


def divide(project: Project, study: str, runs: list[Planned]) -> tuple[dict[str, np.ndarray], list[dict[str, object]]]:
    """Also refuses what only the data can show to be wrong, before any training.

    An absent dataset has no indices, and keeps the class counts that were reported for it.
    """
    by_dataset: dict[str, list[tuple[LearningSettings, Planned]]] = {}
    for run in runs:
        if isinstance(run.settings, LearningSettings):
            by_dataset.setdefault(run.row["dataset"], []).append((run.settings, run))
    arrays: dict[str, np.ndarray] = {}
    summary: list[dict[str, object]] = []
    with project.document.blame("studies", study):
        for own in by_dataset.values():
            divisions = {describe(run.row, _SETTINGS): (settings, run) for settings, run in own}
            if not own[0][1].has_data:
                summary += _reported_counts(project, study, [run for _, run in divisions.values()])
                continue
            data = own[0][0].dataset.build().load(project.data)
            for settings in {(run.row["model"], run.row.get("batch_size") == 1): s for s, run in own}.values():
                _check_model(settings, data)
            for name, (settings, run) in divisions.items():
                split = division(settings).split(data)
                arrays[f"{name}/indices"] = np.concatenate(split.clients).astype(np.int32)
                arrays[f"{name}/sizes"] = np.array([len(examples) for examples in split.clients])
                shared = _shared(run)
                for client, examples in enumerate(split.clients):
                    counts = np.bincount(data.labels[examples], minlength=len(data.classes)).tolist()
                    by_class = {f"class_{label}": n for label, n in zip(data.classes, counts, strict=True)}
                    summary.append({**shared, "client": client, "size": len(examples), **by_class})
    return arrays, summary


def write_partitions(project: Project, study: str, runs: list[Planned]) -> None:
    arrays, summary = divide(project, study, runs)
    np.savez_compressed(buffer := io.BytesIO(), allow_pickle=False, **arrays)
    write_atomically(project.results(study) / "partitions.npz", buffer.getvalue())
    write_csv(project.reports(study) / "partition.csv", summary)


def _shared(run: Planned) -> dict[str, object]:
    return {setting: run.row.get(setting) for setting in _SETTINGS}


def _reported_counts(project: Project, study: str, runs: list[Planned]) -> list[dict[str, object]]:
    files = (Loaded(project).partition(study), project.reports(study) / "partition.csv")
    loaded, reported = (_by_division(Snapshot(project).table(str(file))) for file in files)
    known = loaded | reported
    return [_shared(run) | counts for run in runs for counts in known.get(identity(as_text(_shared(run))), [])]


def _by_division(rows: list[Text]) -> dict[object, list[Text]]:
    """The clients' counts, by the settings that they share."""
    found: dict[object, list[Text]] = {}
    for row in rows:
        counts = {name: value.removeprefix("'") for name, value in row.items() if value}
        shared = {name: counts.pop(name) for name in _SETTINGS if name in counts}
        found.setdefault(identity(shared), []).append(counts)
    return found


def _check_model(settings: LearningSettings, data: Dataset) -> None:
    module = checked_model(settings, data)
    if isinstance(settings, FederatedSettings) and settings.batch_size == 1:
        check_batch_size(settings.batch_size, needs_two_examples(module, torch.zeros(2, *data.inputs.shape[1:])))

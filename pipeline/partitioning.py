"""The partition stage: each client's example indices and class counts. It copies no examples."""

import io

import numpy as np

from fl_modules.algorithms.workbench import division
from fl_modules.data import Dataset
from fl_modules.errors import InputError
from fl_modules.files import write_atomically
from fl_modules.models import make_model
from fl_modules.plugins import describe_error
from fl_modules.settings import Learning

from .naming import describe
from .planning import Planned
from .project import Project
from .report.formats import write_csv

_SETTINGS = ("dataset", "partition", "clients", "samples", "validation", "server_samples", "seed")


def divide(project: Project, study: str, runs: list[Planned]) -> tuple[dict[str, np.ndarray], list[dict[str, object]]]:
    """Also refuses what only the data can show to be wrong, before any training."""
    by_dataset: dict[str, list[tuple[Learning, Planned]]] = {}
    for run in runs:
        if isinstance(run.settings, Learning):
            by_dataset.setdefault(run.row["dataset"], []).append((run.settings, run))
    arrays: dict[str, np.ndarray] = {}
    summary: list[dict[str, object]] = []
    with project.document.blame("studies", study):
        for own in by_dataset.values():
            data = own[0][0].dataset.build().load(project.data)
            for settings in {run.row["model"]: settings for settings, run in own}.values():
                _check_model(settings, data)
            for name, (settings, run) in {describe(run.row, _SETTINGS): (s, run) for s, run in own}.items():
                split = division(settings).split(data)
                arrays[f"{name}/indices"] = np.concatenate(split.clients).astype(np.int32)
                arrays[f"{name}/sizes"] = np.array([len(examples) for examples in split.clients])
                shared = {setting: run.row.get(setting) for setting in _SETTINGS}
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


def _check_model(settings: Learning, data: Dataset) -> None:
    try:
        make_model(settings.model, data.inputs.shape[1:], len(data.classes))
    except InputError as error:
        raise InputError(f"model: {error}") from None
    except Exception as error:
        shape = list(data.inputs.shape[1:])
        raise InputError(f"model: it failed on inputs of shape {shape}:\n{describe_error(error)}") from None

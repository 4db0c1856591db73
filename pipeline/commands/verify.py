"""`byzlab verify`: retrains stored runs from scratch, and compares."""

import random
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from fl_modules.errors import InputError

from ..execution.scheduler import Trainer
from ..planning.planner import Planned, Planner
from ..project.folder import Project
from ..records.store import Record
from ..studies.fetching import fetch_datasets
from ..studies.progress import replay
from ..studies.study import Study, labelled
from ..studies.suite_study import open_study

ACCURACY_POINTS, ERROR_SHARE = 2.0, 1e-6
_SET_UP = ("device", "torch", "numpy", "precision")


def has_same_bits(kept: Record, again: Record) -> bool:
    return all(kept[part] == again[part] for part in ("summary", "series"))


def has_same_set_up(kept: Record, again: Record) -> bool:
    """Whether both come from one kind of CPU with the same libraries, where a run always gives the same bits."""
    on_cpu = kept["basis"]["numerics"].startswith("cpu")
    return on_cpu and all(kept["provenance"].get(part) == again["provenance"].get(part) for part in _SET_UP)


def verdict(kept: Record, again: Record) -> str:
    """On the same CPU set-up only the same bits will do. Elsewhere rounding differs, and training amplifies it."""
    if has_same_bits(kept, again):
        return "bit-equal"
    same_cpu = has_same_set_up(kept, again) and kept["provenance"].get("path") == again["provenance"].get("path")
    old, new = kept["summary"], again["summary"]
    if same_cpu or old["status"] != new["status"]:
        return "different"
    if "accuracy" in old:
        near = abs(old["accuracy"] - new["accuracy"]) <= ACCURACY_POINTS
    else:
        near = abs(old["error"] - new["error"]) <= ERROR_SHARE * old["error"]
    return "within tolerance" if near else "different"


def verify(project: Project, studies: Sequence[str], sample: int) -> bool:
    if sample < 1:
        raise InputError("--sample must be at least 1")
    planner, verdicts = Planner(project), []
    with TemporaryDirectory() as scratch, Trainer(apart := replace(project, scratch=Path(scratch))) as trainer:
        for name in studies:
            chosen = _sample(open_study(planner, name), sample)
            again = [planner.as_here(run) for _, run in chosen]
            trainer.train(name, again)
            for (title, kept), run in zip(chosen, again, strict=True):
                verdicts.append(verdict(project.store.require(kept.key), apart.store.require(run.key)))
                print(f"{verdicts[-1]}: {name}, {title}")
    return "different" not in verdicts


def _sample(study: Study, size: int) -> list[tuple[str, Planned]]:
    """Stored runs with their names, and with their datasets in place."""
    progress = replay(study)
    stored_keys = {run.key for run in progress.stored}
    kept = [run for run in progress.runs if run.key in stored_keys]
    if not kept:
        raise InputError(f"{study.name} has no stored run to verify")
    chosen = random.sample(kept, min(size, len(kept)))
    if fetch_datasets(study, chosen):
        return _sample(study, size)
    labels = labelled(progress.runs)
    return [(labels[run.key]["name"], run) for run in chosen]

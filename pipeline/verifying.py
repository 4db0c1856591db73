"""`byzlab verify`: retrains stored runs from scratch, and compares."""

import random
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from fl_modules.errors import InputError

from .project import Project
from .stages import planned_runs
from .store import Record
from .study import labelled
from .training import Trainer, stored

ACCURACY_POINTS, ERROR_SHARE = 2.0, 1e-6
_SET_UP = ("device", "torch", "numpy", "path", "precision")


def verdict(kept: Record, again: Record) -> str:
    """On the same CPU set-up only the same bits will do. Elsewhere rounding differs, and training amplifies it."""
    if all(kept[part] == again[part] for part in ("summary", "series")):
        return "bit-equal"
    same_cpu = kept["basis"]["numerics"].startswith("cpu") and all(
        kept["provenance"].get(part) == again["provenance"].get(part) for part in _SET_UP
    )
    old, new = kept["summary"], again["summary"]
    if same_cpu or old["status"] != new["status"]:
        return "different"
    if "accuracy" in old:
        near = abs(old["accuracy"] - new["accuracy"]) <= ACCURACY_POINTS
    else:
        near = abs(old["error"] - new["error"]) <= ERROR_SHARE * old["error"]
    return "within tolerance" if near else "different"


def verify(project: Project, studies: Sequence[str], sample: int) -> bool:
    verdicts = []
    with TemporaryDirectory() as scratch, Trainer(apart := replace(project, scratch=Path(scratch))) as trainer:
        for study in studies:
            runs = planned_runs(project, study)
            labels, kept = labelled(runs), [run for run in runs if stored(project, run)]
            if not kept or sample < 1:
                raise InputError(f"{study} has no stored run to verify" if not kept else "--sample must be at least 1")
            trainer.train(study, chosen := random.sample(kept, min(sample, len(kept))))
            for run in chosen:
                verdicts.append(verdict(project.store.require(run.key), apart.store.require(run.key)))
                print(f"{verdicts[-1]}: {study}, {labels[run.key]['name']}")
    return "different" not in verdicts

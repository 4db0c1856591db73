"""`byzlab load`: puts committed reports into MLflow, so that their runs can be browsed without training."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from tqdm import tqdm

from fl_modules.errors import unknown

from .entries import Entry, run_entry, summary_entry
from .naming import names
from .project import Project, say
from .publishing import open_experiment, tolerating_outage
from .report.thinning import read_curves
from .snapshots import BASIS, Snapshot


def load(project: Project, studies: Sequence[str]) -> None:
    reported = sorted(file.parent.name for file in project.root.glob("reports/*/runs.csv"))
    for study in studies:
        if study not in reported:
            raise unknown("reported study", study, reported)
    with project.turn(), tolerating_outage(project):
        for study in studies or reported:
            experiment = open_experiment(project, study)
            # A run that is there already may have its whole curves.
            new = [entry for entry in _entries(project, study) if entry.identity not in experiment.runs]
            for entry in tqdm(new, desc=study, leave=False, disable=None):
                experiment.log(entry)
            say(f"{study}: {len(new)} runs added to MLflow")


def _entries(project: Project, study: str) -> Iterator[Entry]:
    runs, curves = Snapshot(project).runs(study), read_curves(project.reports(study))
    rows = [{name: _typed(value) for name, value in run.settings.items()} for run in runs]
    for run, row, name in zip(runs, rows, names(rows), strict=True):
        outcome, made = dict(run.outcome), {name: value for name, value in run.provenance.items() if value}
        key, guaranteed = outcome.pop("key"), outcome.pop("guaranteed")
        series = {n: list(map(own.get, range(1, max(own) + 1))) for n, own in curves.get(key, {}).items()}
        entry = run_entry(
            {
                **{"key": key, "name": name, "row": row, "guaranteed": guaranteed, "series": series},
                "summary": {name: _typed(value) for name, value in outcome.items()},
                "basis": {part: made[part] for part in BASIS if part in made},
                "provenance": {"commit": None} | {k: v for k, v in made.items() if k not in ("key", *BASIS)},
            }
        )
        # The extra param also makes the run give way to the whole one, once that is trained here.
        yield replace(entry, params={**entry.params, "curves": "thinned"})
    yield summary_entry(project.reports(study))


def _typed(text: str) -> object:
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return text

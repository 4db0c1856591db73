"""MLflow: an experiment for each study, and in it one run for each entry."""

import logging
import os
import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("MLFLOW_MODEL_CATALOG_URI", "")
os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")  # the URL may hold a password
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")  # the default waits minutes for a dead server

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, ViewType

from .views import CURRENT, IDENTITY, Entry

_PARENT = "mlflow.parentRunId"
_LONGEST_NAME = 250  # of the column in its database
_OPENS_ON_RUNS = {"mlflow.experimentKind": "custom_model_development"}  # and not on the pages for chat traces


@dataclass
class Logged:
    id: str
    name: str
    params: dict[str, str]
    started: int
    parent: str | None
    current: bool
    finished: bool


class Experiment:
    """An entry is logged once: its run carries its identity, and counts only when it is finished.

    No run is ever deleted, since it may be another's or hold someone's notes. An outdated one stops being current.
    """

    def __init__(self, uri: str, study: str, home: Path | None) -> None:
        """`home` is the project's folder, if the database is the project's own."""
        logging.getLogger("mlflow").setLevel(logging.ERROR)
        self.client = MlflowClient(uri)
        artifacts = (home / "mlruns").as_uri() if home else None
        if home and artifacts:
            _follow_moved_folder(home / "mlflow.db", artifacts)
        experiment = self.client.get_experiment_by_name(study)
        if experiment is None:
            self.id = self.client.create_experiment(study, artifacts and f"{artifacts}/{study}", _OPENS_ON_RUNS)
        else:
            self.id = experiment.experiment_id
            if experiment.lifecycle_stage == "deleted":  # its name cannot be used again
                self.client.restore_experiment(self.id)
        self._all: dict[str, list[Logged]] = defaultdict(list)
        for run in sorted(self._search(), key=lambda run: run.info.start_time):
            info, tags = run.info, run.data.tags
            if IDENTITY in tags:
                state = (tags.get(_PARENT), tags.get(CURRENT) == "true", info.status == "FINISHED")
                logged = Logged(info.run_id, info.run_name, run.data.params, info.start_time, *state)
                self._all[tags[IDENTITY]].append(logged)
        self.runs = {
            identity: max(finished, key=lambda logged: logged.current)
            for identity, own in self._all.items()
            if (finished := [logged for logged in own if logged.finished])
        }
        """By identity, the run that stands for the entry."""

    def log(self, entry: Entry) -> None:
        name, parent = entry.name[:_LONGEST_NAME], self.runs[entry.parent].id if entry.parent else None
        logged = self._find(entry) or self._start(entry, name)
        if logged.name != name:
            self.client.update_run(logged.id, name=name)
        if parent and logged.parent != parent:  # also after someone has deleted the parent
            self.client.set_tag(logged.id, _PARENT, parent)
        if not logged.finished:
            self._fill(logged, entry)
        logged.name, logged.parent, logged.finished = name, parent, True
        self.runs[entry.identity] = logged
        for other in self._all[entry.identity]:
            if other is not logged:
                self._mark(other, current=False)

    def mark_current(self, identities: set[str]) -> None:
        for identity, logged in self.runs.items():
            self._mark(logged, identity in identities)

    def _find(self, entry: Entry) -> Logged | None:
        """MLflow's params cannot change, so a new label needs a new run. An unfinished one may lack some."""
        own = self._all[entry.identity]
        whole = [logged for logged in own if logged.finished and logged.params == entry.params]
        begun = [logged for logged in own if not logged.finished and logged.params.items() <= entry.params.items()]
        return next(iter(whole + begun), None)

    def _start(self, entry: Entry, name: str) -> Logged:
        tags = {**entry.tags, IDENTITY: entry.identity, CURRENT: "true"}
        info = self.client.create_run(self.id, run_name=name, tags=tags).info
        logged = Logged(info.run_id, name, entry.params, info.start_time, None, current=True, finished=False)
        self._all[entry.identity].append(logged)
        return logged

    def _fill(self, logged: Logged, entry: Entry) -> None:
        """It can be repeated, by anyone: MLflow ignores a point that it already has with the same time."""
        metrics = [Metric(name, value, logged.started, step) for name, step, value in entry.metrics]
        self.client.log_batch(logged.id, metrics, [Param(name, value) for name, value in entry.params.items()])
        for name, text in entry.texts.items():
            self.client.log_text(logged.id, text, name)
        if entry.folder:
            self.client.log_artifacts(logged.id, str(entry.folder))
        self.client.set_terminated(logged.id)
        logged.params = entry.params

    def _mark(self, logged: Logged, current: bool) -> None:
        if logged.current != current:
            self.client.set_tag(logged.id, CURRENT, str(current).lower())
            logged.current = current

    def _search(self) -> Iterator[Run]:
        token = None
        while True:
            page = self.client.search_runs([self.id], "", ViewType.ACTIVE_ONLY, 5000, page_token=token)
            yield from page
            if not (token := page.token):
                return


def _follow_moved_folder(database: Path, artifacts: str) -> None:
    """MLflow stores artifacts' paths as absolute, and has no call to change them."""
    with closing(sqlite3.connect(database, timeout=60)) as connection, connection:
        ours = "SELECT artifact_location, name FROM experiments WHERE artifact_location LIKE 'file:%/mlruns/' || name"
        for old, study in connection.execute(ours).fetchall():
            if old != (new := f"{artifacts}/{study}"):
                connection.execute("UPDATE experiments SET artifact_location = ? WHERE name = ?", (new, study))
                connection.execute("UPDATE runs SET artifact_uri = replace(artifact_uri, ?, ?)", (f"{old}/", f"{new}/"))

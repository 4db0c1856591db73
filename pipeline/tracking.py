"""MLflow: an experiment for each study, and in it one run for each entry."""

import logging
import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("MLFLOW_MODEL_CATALOG_URI", "")
os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")  # the URL may hold a password
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")  # the default waits minutes for a dead server

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, ViewType

from .entries import CURRENT, IDENTITY, Entry

_PARENT = "mlflow.parentRunId"
_OPENS_ON_RUNS = {"mlflow.experimentKind": "custom_model_development"}  # and not on the pages for chat traces


class Logged(NamedTuple):
    id: str
    name: str
    params: dict[str, str]
    current: bool


class Experiment:
    """An entry is logged once: its run carries its identity, and counts only when it is finished."""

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
        self.runs: dict[str, Logged] = {}
        for run in list(self._search()):
            identity, info = run.data.tags.get(IDENTITY), run.info
            if identity and (info.status != "FINISHED" or identity in self.runs):
                self.client.delete_run(info.run_id)
            elif identity:
                self.runs[identity] = Logged(
                    info.run_id, info.run_name, run.data.params, run.data.tags[CURRENT] == "true"
                )

    def log(self, entry: Entry) -> None:
        if logged := self.runs.get(entry.identity):
            if logged.params == entry.params:
                if logged.name != entry.name:
                    self.client.update_run(logged.id, name=entry.name)
                return
            self.client.delete_run(logged.id)  # a label has changed, and MLflow's params cannot
        tags = {**entry.tags, IDENTITY: entry.identity, CURRENT: "true"}
        if entry.parent:
            tags[_PARENT] = self.runs[entry.parent].id
        run_id = self.client.create_run(self.id, run_name=entry.name, tags=tags).info.run_id
        now = int(time.time() * 1000)
        metrics = [Metric(name, value, now, step) for name, step, value in entry.metrics]
        self.client.log_batch(run_id, metrics, [Param(name, value) for name, value in entry.params.items()])
        for name, text in entry.texts.items():
            self.client.log_text(run_id, text, name)
        if entry.folder:
            self.client.log_artifacts(run_id, str(entry.folder))
        self.client.set_terminated(run_id)
        self.runs[entry.identity] = Logged(run_id, entry.name, entry.params, current=True)

    def mark_current(self, identities: set[str]) -> None:
        for identity, logged in self.runs.items():
            if logged.current != (identity in identities):
                self.client.set_tag(logged.id, CURRENT, "false" if logged.current else "true")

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

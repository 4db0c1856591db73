"""MLflow: an experiment for each study, and in it one run for each entry."""

import logging
import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("MLFLOW_MODEL_CATALOG_URI", "")
os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")  # the URL may hold a password
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")  # the default waits minutes for a dead server

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, ViewType

from .entries import CURRENT, IDENTITY, Entry

_PARENT = "mlflow.parentRunId"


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
            self.id = self.client.create_experiment(study, artifacts and f"{artifacts}/{study}")
        else:
            self.id = experiment.experiment_id
            if experiment.lifecycle_stage == "deleted":  # its name cannot be used again
                self.client.restore_experiment(self.id)
        self.runs: dict[str, tuple[str, str, bool]] = {}
        for run in list(self._search()):
            identity = run.data.tags.get(IDENTITY)
            if identity and (run.info.status != "FINISHED" or identity in self.runs):
                self.client.delete_run(run.info.run_id)
            elif identity:
                self.runs[identity] = (run.info.run_id, run.info.run_name, run.data.tags[CURRENT] == "true")

    def log(self, entry: Entry) -> None:
        if entry.identity in self.runs:
            run_id, name, _ = self.runs[entry.identity]
            if name != entry.name:
                self.client.update_run(run_id, name=entry.name)
            return
        tags = {**entry.tags, IDENTITY: entry.identity, CURRENT: "true"}
        if entry.parent:
            tags[_PARENT] = self.runs[entry.parent][0]
        run_id = self.client.create_run(self.id, run_name=entry.name, tags=tags).info.run_id
        now = int(time.time() * 1000)
        metrics = [Metric(name, value, now, step) for name, step, value in entry.metrics]
        self.client.log_batch(run_id, metrics, [Param(name, value) for name, value in entry.params.items()])
        for name, text in entry.texts.items():
            self.client.log_text(run_id, text, name)
        if entry.folder:
            self.client.log_artifacts(run_id, str(entry.folder))
        self.client.set_terminated(run_id)
        self.runs[entry.identity] = (run_id, entry.name, True)

    def mark_current(self, identities: set[str]) -> None:
        for identity, (run_id, _, current) in self.runs.items():
            if current != (identity in identities):
                self.client.set_tag(run_id, CURRENT, "false" if current else "true")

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

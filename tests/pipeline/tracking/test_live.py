"""Runs in MLflow while they train, a study's own loggers, and searches in Optuna's database."""

from pathlib import Path

import optuna
import pandas as pd
import pytest
from tensorboardX.proto.event_pb2 import Event

from byzlab import stages
from byzlab.cli import main
from byzlab.execution import scheduler
from byzlab.project.folder import Project
from byzlab.records.store import read_lines
from byzlab.tracking.live import LiveViews
from byzlab.tracking.syncing import show_searches
from support import TINY, mlflow_runs, train, write_params

pytestmark = pytest.mark.usefixtures("folder", "trained")
# It holds the third round until MLflow has the first two. A file that it only writes tells it so.
WAITING = """
import time
def rule(updates, context):
    while context.round == 2 and not open("seen", "a").tell():
        time.sleep(0.05)
    return updates.mean(0)
"""


def history(client, run):
    return [point.value for point in client.get_metric_history(run.info.run_id, "accuracy")]


def test_curves_are_in_mlflow_before_the_run_ends_and_it_is_there_once(monkeypatch):
    def look(views, planned, curves):
        usual(views, planned, curves)
        client, (run,) = mlflow_runs("mine")
        if len(curves["accuracy"]) == 2:
            seen.append((run.info.status, history(client, run)))
            Path("seen").write_text("yes")

    usual, seen = LiveViews.on_progress, []
    monkeypatch.setattr(LiveViews, "on_progress", look)
    monkeypatch.setattr(scheduler, "_CURVES_SECONDS", 0)
    Path("own.py").write_text(WAITING)
    write_params(mine={**TINY, "rounds": 4, "defense": "own.py:rule", "loggers": "csv"})
    stages.train(project := Project.open(), "mine")

    (record,) = read_lines(project.export("mine"))
    client, (run,) = mlflow_runs("mine")
    accuracy, tags = record["series"]["accuracy"], run.data.tags
    assert seen == [("RUNNING", accuracy[:2])]
    assert (run.info.status, history(client, run)) == ("FINISHED", accuracy)
    assert (tags["byzlab.key"], tags["byzlab.current"], tags["status"]) == (record["key"], "true", "ok")
    (table,) = Path("results/mine/logs").rglob("metrics.csv")
    assert pd.read_csv(table)["accuracy"].tolist() == pytest.approx(accuracy)


@pytest.mark.parametrize(("first_point", "runs"), [(0, 1), (1, 2)])
def test_an_interrupted_run_is_completed_unless_it_took_another_course(first_point, runs):
    (record,) = train(mine=TINY)
    project, key = Project.open(), record["key"]
    begun = [record["series"]["accuracy"][0] + first_point]
    LiveViews(project, "mine", {key: record}).on_progress(key, {"accuracy": begun})
    LiveViews(project, "mine", {key: record}).on_stored(key, record)
    client, logged = mlflow_runs("mine")
    (current,) = [run for run in logged if run.data.tags["byzlab.current"] == "true"]
    assert (len(logged), history(client, current)) == (runs, record["series"]["accuracy"])


OWN_LOGGER = """
from lightning.pytorch.loggers import Logger
class Lines(Logger):
    name = version = None
    def __init__(self, file):
        self.file = file
    def log_hyperparams(self, params):
        self.seed = params["seed"]
    def log_metrics(self, metrics, step):
        print(self.seed, step, file=open(self.file, "a"), flush=True)
"""


def scalars(file):
    """A file of events is records, each with its length and two checksums."""
    content, found = file.read_bytes(), []
    while content:
        size = int.from_bytes(content[:8], "little")
        found += Event.FromString(content[12 : 12 + size]).summary.value
        content = content[16 + size :]
    return found


def test_loggers_get_each_run_once_and_retrain_nothing(trained):
    Path("own.py").write_text(OWN_LOGGER)
    study = {**TINY, "seed": [0, 1]}
    records = train(mine=study)
    for _ in range(2):
        train(mine={**study, "loggers": ["csv", "tensorboard", {"name": "own.py:Lines", "file": "lines.txt"}]})
    assert len(trained) == 2
    assert Path("lines.txt").read_text().split("\n")[:-1] == [f"{s} {r}" for s in (0, 1) for r in (1, 2, 3)]
    logs = Path("results/mine/logs")
    tables, events = (sorted(logs.rglob(pattern)) for pattern in ("metrics.csv", "events.*"))
    for record, table, file in zip(records, tables, events, strict=True):
        losses = pytest.approx(record["series"]["loss"], rel=1e-6)
        assert pd.read_csv(table)["loss"].tolist() == losses
        assert [value.simple_value for value in scalars(file) if value.tag == "loss"] == losses


def test_an_unknown_logger_is_refused_before_training(trained, capsys):
    write_params(mine={**TINY, "loggers": ["cvs"]})
    assert (main(["run"]), trained) == (2, [])
    assert "loggers: unknown logger 'cvs'; did you mean 'csv'" in capsys.readouterr().err


MEANS = {"algorithm": "mean_estimation", "clients": 20, "byzantine": 4, "attack": "fe"}
NESTED = {"best": {"lambda": [0, 1]}, "worst": {"epsilon": [0, 9]}, "trials": 4, "batch": 3, "seeds": [7]}


def test_searches_are_optuna_studies():
    def shown():
        project = Project.open()
        (outcome,) = stages.read_searches(project, "mine").searches["mine"]
        show_searches(project, "mine", [outcome])
        storage = "sqlite:///results/optuna.db"
        return outcome, {
            n: optuna.load_study(study_name=n, storage=storage) for n in optuna.get_all_study_names(storage)
        }

    train(mine={**MEANS, "tune": NESTED})
    outcome, studies = shown()
    outer, inner = studies["mine"], studies["mine, against trial 0"]
    assert (len(studies), outer.direction.name, inner.direction.name) == (5, "MINIMIZE", "MAXIMIZE")
    assert (outer.best_params, outer.best_value) == ({"lambda": outcome["chosen"]["lambda"]}, outcome["score"])
    assert inner.best_value == outcome["trials"][0]["score"]

    train(mine={**MEANS, "tune": {"best": NESTED["best"], "trials": 3, "seeds": [7]}})
    assert [len(study.trials) for study in shown()[1].values()] == [3]


def test_each_sampler_asks_for_its_own_values_every_time():
    def tried(sampler):
        train(
            mine={**MEANS, "tune": {"best": NESTED["best"], "trials": 8, "batch": 4, "seeds": [7], "sampler": sampler}}
        )
        (outcome,) = stages.read_searches(Project.open(), "mine").searches["mine"]
        return tuple(trial["values"]["lambda"] for trial in outcome["trials"])

    first = [tried(sampler) for sampler in ("tpe", "random", "qmc", "gp")]
    assert len(set(first)) == 4
    assert [tried(sampler) for sampler in ("tpe", "random", "qmc", "gp")] == first

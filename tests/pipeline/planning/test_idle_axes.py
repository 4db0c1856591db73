"""An axis is refused if it can affect no run of its study, and only then."""

import pytest

from byzlab.planning.planner import Planner
from byzlab.project.folder import Project
from byzlab.studies import suite
from byzlab.studies.kinds import open_study
from fl_modules.errors import InputError
from support import PERSONAL, ROOT, TINY, write_params

ATTACKED = {**TINY, "byzantine": 6, "attack": "lie"}
GRADIENTS = {**TINY, "upload": "gradient"}
MEANS = {"algorithm": "mean_estimation", "clients": 20}


def check(study):
    write_params(mine=study)
    return open_study(Planner(Project.open()), "mine").check()


@pytest.mark.parametrize(
    ("study", "message"),
    [
        ({**GRADIENTS, "momentum": [0, 0.9]}, r"params.yaml:\d+: in studies.mine, momentum: .*`client_momentum`"),
        ({**GRADIENTS, "cases": [{"momentum": 0}, {"momentum": 0.9}]}, "momentum: "),
        ({**TINY, "cases": [{"lr": 0.2}, {"upload": "gradient", "local_epochs": [1, 2]}]}, "local_epochs: "),
        ({**GRADIENTS, "server_lr": 1, "lr": [0.1, 0.2]}, "lr: .*server_lr"),
        ({**TINY, "samples": 32, "momentum": [0, 0.9]}, "momentum: .*one step"),
        ({**TINY, "batch_size": [100, 200]}, "batch_size: .*72 examples"),
        ({**TINY, "attack": ["lie", "fe"], "seed": [0, 1]}, "attack: .*byzantine"),
        ({**TINY, "attack": {"name": "lie", "epsilon": [1, 2]}}, "attack: "),
        ({**ATTACKED, "attack": {"name": "none", "epsilon": [1, 2]}}, "attack: .*behave"),
        ({**ATTACKED, "attack": {"name": "scheduled", "attack": ["lie", "fe"], "start": 3}}, "attack: .*behave"),
        ({**ATTACKED, "attack": {"name": "scheduled", "attack": "lie", "active": [1, 2]}}, "attack: .*idle"),
        ({**TINY, "attack_on": ["updates", "weights"]}, "attack_on: "),
        ({**ATTACKED, "defense": ["median", "ag_auror", {"chain": ["clipping", "mean"]}], "f": [1, 2]}, "f: .*no f"),
        ({**ATTACKED, "defense": "krum", "sampling": "stratified", "f": ["expected", "actual"]}, "f: .*f = 3"),
        ({**ATTACKED, "participation": 1, "sampling": ["uniform", "stratified"]}, "sampling: "),
        ({**TINY, "participation": [0.5, 0.51]}, "participation: .*10 clients"),
        ({**TINY, "server_samples": [10, 20]}, "server_samples: .*no clean data"),
        ({**TINY, "defense": ["median", "krum"], "weighting": ["size", "equal"]}, "weighting: .*ignores"),
        ({**TINY, "samples": 32, "weighting": ["size", "equal"]}, "weighting: .*32 examples"),
        ({**PERSONAL, "lambda": 0, "defense": ["median", "mean"]}, "defense: .*lambda: 0"),
        ({**MEANS, "attack": ["lie", "fe"]}, "attack: "),
        ({**GRADIENTS, "tune": {"best": {"lr": [0.1, 1], "momentum": [0, 0.9]}}}, "momentum: "),
        ({**TINY, "attack": "lie", "tune": {"worst": {"epsilon": [0, 2]}}}, "attack: "),
        ({**ATTACKED, "attack": "suite", "defense": "median", "f": [1, 2]}, "f: "),
    ],
)
def test_an_idle_axis_is_refused(folder, study, message):
    with pytest.raises(InputError, match=message):
        check(study)


@pytest.mark.parametrize(
    ("study", "runs"),
    [
        ({**GRADIENTS, "momentum": 0.9}, 1),
        ({**TINY, "upload": ["update", "gradient"], "momentum": [0, 0.9]}, 4),
        ({**TINY, "cases": [{}, {"upload": "gradient", "momentum": 0}]}, 2),
        ({**TINY, "byzantine": [0, 6], "attack": ["lie", "fe"]}, 4),
        ({**TINY, "attack": ["none", "backdoor"]}, 2),
        ({**TINY, "batch_size": [64, 100]}, 2),
        ({**TINY, "weighting": ["size", "equal"]}, 2),
        ({**TINY, "defense": ["median", "krum"], "f": [1, 2]}, 4),
        ({**TINY, "defense": {"name": "dnc", "fraction": 0.1}, "f": [0, 10]}, 2),
        ({**ATTACKED, "defense": "krum", "f": ["expected", "actual"]}, 2),
        ({**TINY, "defense": "mine.py:first", "f": [1, 2], "server_samples": [0, 9]}, 4),
        ({**ATTACKED, "attack": "mine.py:first", "f": [1, 2]}, 2),
        ({**MEANS, "byzantine": 3, "attack": ["lie", "fe"], "tune": {"best": {"lambda": [0, 1]}, "seeds": [9]}}, 8),
    ],
)
def test_an_axis_that_affects_some_run_is_planned(folder, study, runs):
    (folder / "mine.py").write_text("def first(rows):\n    return rows[0]\n")
    assert len(check(study)) == runs


def test_no_shipped_study_has_an_idle_axis(folder, monkeypatch):
    monkeypatch.setattr(suite, "_version_1", lambda rounds: [("none", {"name": "none"})])  # far fewer runs
    (folder / "params.yaml").write_bytes((ROOT / "params.yaml").read_bytes())
    planner = Planner(Project.open())
    assert all(open_study(planner, name).check() for name in planner.project.params.studies)

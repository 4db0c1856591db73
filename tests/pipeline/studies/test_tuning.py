import json
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import optuna
import pytest

from byzlab.cli import main
from byzlab.execution import worker
from fl_modules.data.builtin import Digits
from support import PERSONAL, TINY, mlflow_runs, report, train, write_params

MEANS = {"algorithm": "mean_estimation"}
BEST_LAMBDA = {"best": {"lambda": [0, 1]}, "trials": 8, "batch": 4, "seeds": [100]}
WORST_EPSILON = {"worst": {"epsilon": [0, 4]}, "trials": 6, "batch": 3, "seeds": [100]}


def outcomes(study="mine"):
    return json.loads(Path("results", study, "searches.json").read_text())[study]


@pytest.mark.parametrize("sigma_h", [1.5, 2, 4])
def test_optuna_finds_the_closed_form_in_30_trials(folder, trained, sigma_h):
    (record,) = train(mine={**MEANS, "sigma_h": sigma_h, "tune": {"best": {"lambda": [0, 1]}}})
    assert len(outcomes()[0]["trials"]) == 30
    assert record["settings"]["lambda"] == pytest.approx(11.23 / (11.23 + sigma_h**2), abs=0.05)


def test_a_search_tries_the_usual_value_and_the_ends_and_is_scored_on_fresh_seeds(folder, trained):
    records = train(mine={**TINY, "attack": "fe", "byzantine": 6, "seed": [0, 1], "tune": WORST_EPSILON})
    (outcome,) = outcomes()
    assert [trial["values"]["attack.epsilon"] for trial in outcome["trials"][:3]] == [1, 0, 4]
    assert outcome["score"] == min(trial["score"] for trial in outcome["trials"])
    assert {(run["seed"], run["validation"]) for run in trained} == {(100, 0.1), (0, 0), (1, 0)}
    assert {record["settings"]["attack"]["epsilon"] for record in records} == {outcome["chosen"]["attack.epsilon"]}


def test_a_repeated_or_interrupted_search_gives_the_same_trials(folder, trained):
    study = {**PERSONAL, "tune": BEST_LAMBDA}
    train(mine=study)
    first = outcomes()
    trained.clear()
    train(mine=study)
    assert (outcomes(), trained) == (first, [])
    lost = [key for trial in first[0]["trials"][5:] for key in trial["runs"]]
    for key in lost:
        next(folder.glob(f".byzlab/store/*/{key}*")).unlink()
    train(mine=study)
    assert (outcomes(), len(trained)) == (first, len(lost))


@pytest.mark.parametrize(
    "study", [{**PERSONAL, "tune": BEST_LAMBDA}, {**TINY, "attack": "lie", "byzantine": 6, "tune": WORST_EPSILON}]
)
def test_the_test_labels_change_no_tuned_value(folder, trained, monkeypatch, study):
    (before,), searched = train(mine=study), outcomes()
    load = Digits.load
    monkeypatch.setattr(Digits, "load", lambda *a: replace(d := load(*a), test_labels=np.roll(d.test_labels, 1)))
    for cache in ("_benches", "_datasets"):
        monkeypatch.setattr(worker, cache, {})
    (folder / "second").mkdir()
    monkeypatch.chdir(folder / "second")
    (after,) = train(mine=study)
    assert outcomes() == searched
    assert after["summary"]["accuracy"] != before["summary"]["accuracy"]


def test_searches_set_multivariate_as_optunas_default_varies_by_version(folder, trained):
    with patch.object(optuna.samplers, "TPESampler", wraps=optuna.samplers.TPESampler) as sampler:
        train(mine={**MEANS, "clients": 20, "tune": BEST_LAMBDA})
    assert [call.kwargs["multivariate"] for call in sampler.call_args_list] == [True]


def test_a_diverged_trial_is_the_attackers_win(folder, trained):
    train(mine={**TINY, "attack": "fe", "byzantine": 6, "tune": {**WORST_EPSILON, "worst": {"epsilon": [0, 1e30]}}})
    assert (outcomes()[0]["chosen"], outcomes()[0]["score"]) == ({"attack.epsilon": 1e30}, 0)


def test_whole_numbers_and_log_ranges_can_be_searched(folder, trained):
    ranges = {"local_epochs": [1, 3], "lr": {"low": 0.001, "high": 0.3, "log": True}}
    (record,) = train(mine={**TINY, "tune": {**BEST_LAMBDA, "best": ranges}})
    assert record["settings"]["local_epochs"] in (2, 3)
    assert record["settings"]["lr"] > 0.05


def test_the_best_lambda_against_its_own_worst_epsilon(folder, trained):
    tune = {**BEST_LAMBDA, **WORST_EPSILON, "trials": 4}
    write_params(mine={**MEANS, "clients": 60, "byzantine": 20, "attack": "lie", "tune": tune})
    assert main(["run"]) == 0
    (outcome,) = outcomes()
    worst = [max(inner["score"] for inner in trial["inner"]) for trial in outcome["trials"]]
    assert outcome["score"] == min(worst)
    assert report("mine")["lambda"].item() == pytest.approx(outcome["chosen"]["lambda"])
    assert json.loads(Path("reports/mine/tuned.json").read_text())["mine"]["lambda"] == outcome["chosen"]["lambda"]
    assert len(report("mine", "tuning/trials.csv")) == 16

    _, runs = mlflow_runs("mine")
    (search,) = (run for run in runs if run.data.tags["byzlab.kind"] == "search")
    parents = [run.data.tags.get("mlflow.parentRunId") for run in runs]
    assert (parents.count(search.info.run_id), sum(map(bool, parents))) == (4, 20)


def test_another_study_takes_the_value_tuned_for_its_own_cell(folder, trained):
    write_params(
        top={"run": ["user"]},
        source={**MEANS, "sigma_h": [1, 6], "tune": BEST_LAMBDA},
        user={**MEANS, "sigma_h": [6, 1], "lambda": {"tuned": "source"}, "defense": "median"},
    )
    assert main(["run"]) == main(["run", "source"]) == 0
    chosen = [outcome["chosen"]["lambda"] for outcome in outcomes("source")]
    assert report("user")["lambda"].tolist() == pytest.approx(chosen[::-1])
    assert chosen[0] > chosen[1]
